//! Hystrix's properties.
#![no_main]

mod rules;

use resilience::rules::Format;

libfuzzer_sys::fuzz_target!(|text: &str| rules::load_in_turn(text, Format::Hystrix));
