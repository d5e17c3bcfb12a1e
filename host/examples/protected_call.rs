//! Calls a dependency that works, fails, hangs and recovers: `cargo run --example protected_call`.

use std::io;
use std::time::Duration;

use resilience::{Engine, RuleSet};

const RULES: &str = r#"
[[bulkhead]]
resource = "quotes"
max = 2
isolation = "thread"

[[timeout]]
resource = "quotes"
after = "100ms"

[[retry]]
resource = "quotes"
attempts = 2
backoff = "10ms"

[[breaker]]
resource = "quotes"
consecutive_errors = 3
open_for = "300ms"
"#;

fn fetch_quote(health: &str) -> io::Result<String> {
    match health {
        "down" => return Err(io::ErrorKind::ConnectionRefused.into()),
        "hung" => std::thread::sleep(Duration::from_secs(60)),
        _ => {}
    }
    Ok("a fresh quote".to_owned())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let engine = Engine::new(RuleSet::from_text(RULES)?)?;
    let quotes = engine.guard("quotes")?;
    let call = quotes
        .call()
        .retry_on(|error: &io::Error| error.kind() == io::ErrorKind::ConnectionRefused)
        .fallback(|cause| Ok(format!("a cached quote ({cause})")));

    for health in ["up", "down", "hung", "up", "up"] {
        println!("{health:>4}: {}", call.run_pooled(move |_| fetch_quote(health))?);
        engine.sleep(Duration::from_millis(200));
    }
    Ok(())
}
