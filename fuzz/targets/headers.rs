//! What the HTTP adapters read from other hosts, and the text that they send back. Each of three
//! lines is tried as every kind of value.
#![no_main]

use std::time::{Duration, SystemTime};

use resilience::Reason;
use resilience::http::{Problem, TrustedProxies, host_name, retry_after};

/// Whatever a client writes in the forwarded header, its key is the address that it came from.
fn no_client_chooses_its_key(claim: &[u8]) {
    let proxies = TrustedProxies::parse("10.0.0.0/8").unwrap();
    let key = |peer: &str, header: &[u8]| proxies.client_key(peer.as_bytes(), header).unwrap();
    assert_eq!(key("192.0.2.7:443", claim).as_bytes(), b"192.0.2.7");
    for appended in [", 192.0.2.7", ",for=\"192.0.2.7:443\";proto=https, for=10.0.0.2"] {
        for proxy in ["10.0.0.1", "unix:"] {
            assert_eq!(key(proxy, &[claim, appended.as_bytes()].concat()).as_bytes(), b"192.0.2.7");
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut lines = bytes.split(|byte| *byte == b'\n');
    let lines = [(); 3].map(|()| lines.next().unwrap_or_default());
    let [first, second, third] = lines.map(String::from_utf8_lossy);

    no_client_chooses_its_key(lines[0]);
    if let Ok(proxies) = TrustedProxies::parse(&third) {
        let key = proxies.client_key(lines[1], lines[0]);
        assert!(key.is_none_or(|key| !key.as_bytes().is_empty()));
    }

    let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);
    let pause = retry_after(&first, &second, now);
    assert_ne!(pause, Some(Duration::ZERO));

    assert_eq!(host_name(&second, &first), host_name(&second, &first.to_ascii_uppercase()));

    let problem = Problem::refused(Reason::Limit, pause, &first);
    let document: serde_json::Value = serde_json::from_str(&problem.body).unwrap();
    assert_eq!(document["detail"].as_str().unwrap_or_default(), first);
});
