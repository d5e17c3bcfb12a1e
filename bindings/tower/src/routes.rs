//! Which resources a request is a call to.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use http::Method;
use http::request::Parts;
use resilience::http::named_routes;
use resilience::{Engine, Error, Guard};

/// The resource of a request that has no route.
const DEFAULT_RESOURCE: &str = "http";
/// Past this many, a guard is made for each request, so that names cannot fill memory.
const MAX_KEPT_GUARDS: usize = 4096;

/// An engine's guards, and the routes that its rules name.
pub(crate) struct Resources {
    engine: Engine,
    guards: RwLock<HashMap<String, Guard>>,
    table: RwLock<Option<Arc<Table>>>,
}

struct Table {
    rules_version: u64,
    /// The names that rules give to each route, with a method before it or without.
    names: HashMap<String, Vec<String>>,
    /// They stand in for a router that has not run yet. Routes that conflict are in different ones.
    matchers: Vec<matchit::Router<String>>,
}

impl Resources {
    pub(crate) fn new(engine: Engine) -> Self {
        Self { engine, guards: RwLock::default(), table: RwLock::default() }
    }

    pub(crate) fn guard(&self, resource: &str) -> Result<Guard, Error> {
        if let Some(guard) =
            self.guards.read().unwrap_or_else(PoisonError::into_inner).get(resource)
        {
            return Ok(guard.clone());
        }
        let guard = self.engine.guard(resource)?;
        let mut guards = self.guards.write().unwrap_or_else(PoisonError::into_inner);
        if guards.len() < MAX_KEPT_GUARDS {
            guards.insert(resource.to_owned(), guard.clone());
        }
        Ok(guard)
    }

    /// A request's own resource, and then any other routes whose rules it must pass.
    pub(crate) fn of(&self, request: &Parts) -> Result<Vec<String>, Error> {
        let (table, matched) = (self.table()?, matched_route(request));
        let routes = matched.map_or_else(|| table.infer(request.uri.path()), |route| vec![route]);
        let own = matched.unwrap_or(DEFAULT_RESOURCE);
        let names = routes.into_iter().filter_map(|route| table.names.get(route)).flatten();
        let others = names.filter(|name| *name != own && path_for(name, &request.method).is_some());
        Ok([own.to_owned()].into_iter().chain(others.cloned()).collect())
    }

    fn table(&self) -> Result<Arc<Table>, Error> {
        let version = self.engine.version();
        let current = |kept: &Option<Arc<Table>>| {
            kept.as_ref().filter(|table| table.rules_version == version).cloned()
        };
        if let Some(table) = current(&self.table.read().unwrap_or_else(PoisonError::into_inner)) {
            return Ok(table);
        }
        let mut kept = self.table.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(table) = current(&kept) {
            return Ok(table);
        }
        let table = Table::new(version, &named_routes(&self.engine.rules(None)?));
        Ok(kept.insert(Arc::new(table)).clone())
    }
}

impl Table {
    fn new(rules_version: u64, named: &[&str]) -> Self {
        let mut table = Self { rules_version, names: HashMap::new(), matchers: Vec::new() };
        for name in named {
            let route = split(name).1;
            let names = table.names.entry(route.to_owned()).or_default();
            names.push((*name).to_owned());
            let insert =
                |matcher: &mut matchit::Router<_>| matcher.insert(route, route.into()).is_ok();
            if names.len() == 1 && !table.matchers.iter_mut().any(insert) {
                let mut another = matchit::Router::new();
                table.matchers.extend(insert(&mut another).then_some(another));
            }
        }
        table
    }

    /// The routes that a path may reach, also after a layer has taken out its spare slashes.
    fn infer(&self, path: &str) -> Vec<&str> {
        let find = |path: &str| -> Vec<&str> {
            let found = self.matchers.iter().filter_map(|matcher| matcher.at(path).ok());
            found.map(|found| found.value.as_str()).collect()
        };
        let routes = find(path);
        if !routes.is_empty() || self.matchers.is_empty() {
            return routes;
        }
        let segments: Vec<&str> = path.split('/').filter(|segment| !segment.is_empty()).collect();
        find(&format!("/{}", segments.join("/")))
    }
}

/// Whether a request is for one of these routes, or has one of them as its very path.
pub(crate) fn is_exempt(exempt: &[String], request: &Parts) -> bool {
    let mut routes = exempt.iter().filter_map(|name| path_for(name, &request.method));
    routes.any(|route| route == request.uri.path() || Some(route) == matched_route(request))
}

fn split(name: &str) -> (Option<&str>, &str) {
    match name.split_once(" /") {
        Some((method, _)) if !method.contains('/') => (Some(method), &name[method.len() + 1..]),
        _ => (None, name),
    }
}

/// The route in a name such as `GET /items/{id}`, unless the name is for another method.
fn path_for<'a>(name: &'a str, method: &Method) -> Option<&'a str> {
    let (named, route) = split(name);
    // Routers give HEAD to the handler of GET.
    let is_for = |named| named == method.as_str() || (named == "GET" && method == Method::HEAD);
    named.is_none_or(is_for).then_some(route)
}

#[cfg(feature = "axum")]
fn matched_route(request: &Parts) -> Option<&str> {
    request.extensions.get().map(axum::extract::MatchedPath::as_str)
}

#[cfg(not(feature = "axum"))]
fn matched_route(_: &Parts) -> Option<&str> {
    None
}
