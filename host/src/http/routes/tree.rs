//! Matches a path against routes, in the place of a router that cannot be asked.

use std::borrow::Cow;
use std::collections::BTreeMap;

/// Routes by their segments, in the spelling of Go's `ServeMux`, chi, gin or axum. Each list holds
/// routes that differ only in the names of their parameters.
#[derive(Default)]
pub(super) struct Tree {
    literals: BTreeMap<String, Self>,
    parameter: Option<Box<Self>>,
    ends: Vec<String>,
    /// Such as `/files/{path...}`, which a more exact route outranks.
    catch_alls: Vec<String>,
    /// Such as `/api/`, which may be the way to a more exact route.
    subtrees: Vec<String>,
}

/// How closely the best route fits a path.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    None,
    CatchAll,
    Exact,
}

fn is_parameter(segment: &str) -> bool {
    segment.contains(['{', '*']) || segment.starts_with(':')
}

/// Whether a route has a word of its own, as `/` and `/{page}` have not.
pub(super) fn has_literal(route: &str) -> bool {
    route.split('/').any(|segment| !segment.is_empty() && !is_parameter(segment))
}

impl Tree {
    /// Adds a route. What stands before its first slash is its host.
    pub(super) fn insert(&mut self, route: &str) {
        let Some((start, last)) = route.rsplit_once('/') else { return };
        let node = start.split('/').fold(self, Self::child);
        let list = match last {
            // As a subtree, `/` would claim every route that no rule names.
            "" if route == "/" => &mut node.child("").ends,
            "{$}" => &mut node.child("").ends,
            "" | "*" => &mut node.subtrees,
            _ if last.starts_with('*') || last.starts_with("{*") || last.ends_with("...}") => {
                &mut node.catch_alls
            }
            _ => &mut node.child(last).ends,
        };
        if !list.iter().any(|known| known == route) {
            list.push(route.to_owned());
        }
    }

    fn child(&mut self, segment: &str) -> &mut Self {
        if is_parameter(segment) {
            self.parameter.get_or_insert_default()
        } else {
            self.literals.entry(segment.to_owned()).or_default()
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.literals.is_empty() && self.parameter.is_none()
    }

    /// Offers `take` the routes that match, best first, until it takes one, and then the subtrees on
    /// the way there. From left to right, a word outranks a parameter.
    pub(super) fn find<'t>(
        &'t self,
        host: &str,
        path: &str,
        take: &mut impl FnMut(&'t str) -> bool,
    ) -> Fit {
        self.literals.get(host).map_or(Fit::None, |root| root.walk(path.strip_prefix('/'), take))
    }

    fn walk<'t>(&'t self, rest: Option<&str>, take: &mut impl FnMut(&'t str) -> bool) -> Fit {
        fn offer<'t>(routes: &'t [String], take: &mut impl FnMut(&'t str) -> bool) -> bool {
            routes.iter().filter(|route| take(route)).count() != 0
        }
        let Some(rest) = rest else {
            // chi serves the root of a subtree without its slash too.
            let is_taken = offer(&self.ends, take) || offer(&self.subtrees, take);
            return if is_taken { Fit::Exact } else { Fit::None };
        };
        let (segment, after) = rest.split_once('/').map_or((rest, None), |(s, a)| (s, Some(a)));
        // axum and chi let any segment but the last be empty.
        let parameter = self.parameter.as_deref().filter(|_| !rest.is_empty());
        let children = self.literals.get(segment).into_iter().chain(parameter);
        let fit = children.map(|child| child.walk(after, take)).find(|fit| *fit != Fit::None);
        let fit = fit.or_else(|| offer(&self.catch_alls, take).then_some(Fit::CatchAll));
        let is_root = offer(&self.subtrees, take) && rest.is_empty();
        if is_root { Fit::Exact } else { fit.unwrap_or(Fit::None) }
    }
}

/// Decodes a path's escapes. Routers differ on whether an escaped slash parts two segments.
pub(super) fn decoded(path: &str, keeps_slashes: bool) -> String {
    let mut parts = path.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let byte = part.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        match byte.filter(|byte| *byte != b'/' || !keeps_slashes) {
            Some(byte) => bytes.extend([byte].iter().chain(&part.as_bytes()[2..])),
            None => bytes.extend(b"%".iter().chain(part.as_bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A path without its dot segments and its spare slashes.
pub(super) fn tidied(path: &str) -> Cow<'_, str> {
    let is_spare = |segment: &str| matches!(segment, "" | "." | "..");
    if path == "/" || !path.split('/').skip(1).any(is_spare) {
        return path.into();
    }
    let mut segments = Vec::new();
    for segment in path.split('/') {
        if segment == ".." {
            segments.pop();
        } else if !is_spare(segment) {
            segments.push(segment);
        }
    }
    format!("/{}", segments.join("/")).into()
}
