//! One name for each server, however a URL spells it.

use std::net::{IpAddr, Ipv6Addr};

/// The default resource of an outgoing request: the URL's host in lower case, with no user, no
/// final dot, and a port only if that is not the scheme's own.
pub fn host_name(scheme: &str, authority: &str) -> String {
    let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
    if authority.bytes().all(is_plain) && !authority.ends_with('.') {
        return authority.to_owned();
    }
    let authority = authority.rsplit('@').next().unwrap_or_default().to_lowercase();
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, port),
        _ => (&*authority, ""),
    };
    let unbracketed = host.trim_start_matches('[').trim_end_matches(']');
    let host = match unbracketed.parse::<Ipv6Addr>().map(|address| address.to_canonical()) {
        Ok(IpAddr::V4(address)) => address.to_string(),
        Ok(IpAddr::V6(address)) => format!("[{address}]"),
        Err(_) => host.strip_suffix('.').unwrap_or(host).to_owned(),
    };
    match (scheme.to_ascii_lowercase().as_str(), port.trim_start_matches('0')) {
        (_, "") | ("http" | "ws", "80") | ("https" | "wss", "443") => host,
        (_, port) => format!("{host}:{port}"),
    }
}
