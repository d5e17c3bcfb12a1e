//! How routes are spelled: a path, with a method before it or without.

/// The methods that a route without one is spelled with. Clients can make up any number of others.
pub(super) const METHODS: [&str; 9] =
    ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"];

/// Parts `GET /items/{id}` into its method and its path.
pub(super) fn split(name: &str) -> (Option<&str>, &str) {
    let (method, rest) = name.split_at(name.bytes().take_while(u8::is_ascii_uppercase).count());
    match rest.trim_ascii_start() {
        path if !method.is_empty() && path.len() < rest.len() => (Some(method), path),
        _ => (None, name),
    }
}

/// Whether a name has this method, or has none.
pub(super) fn is_for(name: &str, method: &str) -> bool {
    // Routers give HEAD to the handler of GET.
    split(name).0.is_none_or(|named| named == method || (named == "GET" && method == "HEAD"))
}

/// Whether a resource may be a route. Go lets a host stand before the path.
pub(super) fn is_route(name: &str) -> bool {
    split(name).1.split_once('/').is_some_and(|(host, _)| host.is_empty() || host.contains('.'))
}

/// Whether a pattern may be meant for routes, as `upstream/.+` is not.
pub(super) fn is_route_pattern(pattern: &str) -> bool {
    !pattern.starts_with(char::is_alphanumeric)
        || METHODS.iter().any(|method| pattern.starts_with(method))
}

/// Widens a pattern that spells out a parameter, as `/items/\{id\}` does, to match paths too.
pub(super) fn widened(pattern: &str) -> String {
    let (mut wide, mut rest) = (String::new(), pattern);
    while let Some((before, after)) = rest.split_once(r"\{")
        && let Some((parameter, after)) = after.split_once('}')
    {
        let any =
            if parameter.contains(r"\.") || parameter.starts_with(r"\*") { ".*" } else { "[^/]+" };
        wide.extend([before, r"(?:\{", parameter, "}|", any, ")"]);
        rest = after;
    }
    wide + rest
}
