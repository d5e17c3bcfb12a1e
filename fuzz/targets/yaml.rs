//! Hystrix's settings in Spring's YAML.
#![no_main]

mod rules;

use resilience::rules::Format;

// A first line of `---` makes any text YAML.
libfuzzer_sys::fuzz_target!(|text: &str| {
    let documents = text.split('\0').map(|text| format!("---\n{text}"));
    rules::load_in_turn(&documents.collect::<Vec<_>>().join("\0"), Format::Hystrix);
});
