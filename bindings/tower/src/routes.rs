//! Which resources a request is a call to.

use std::collections::HashMap;
use std::sync::{Once, PoisonError, RwLock};

use http::header::HOST;
use http::request::Parts;
use resilience::http::{Finding, Routed, Routes, warn};
use resilience::{Engine, Error, Guard};

/// Past this many, a guard is made for each request, so that names cannot fill memory.
const MAX_KEPT_GUARDS: usize = 4096;

/// An engine's guards, and the way from a request to those that it must pass.
pub(crate) struct Resources {
    pub(crate) engine: Engine,
    routes: Routes,
    guards: RwLock<HashMap<String, Guard>>,
    guess_warning: Once,
    peer_warning: Once,
    order_warning: Once,
}

impl Resources {
    pub(crate) fn new(engine: &Engine, exempt: Vec<String>) -> Self {
        let routes = Routes::new(engine, exempt);
        Self {
            engine: engine.clone(),
            routes,
            guards: RwLock::default(),
            guess_warning: Once::new(),
            peer_warning: Once::new(),
            order_warning: Once::new(),
        }
    }

    fn guard(&self, resource: &str) -> Result<Guard, Error> {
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

    /// A request's guards, of which it has none if it is exempt. `name` may replace its route.
    pub(crate) fn of(
        &self,
        request: &Parts,
        name: impl FnOnce() -> Option<String>,
    ) -> Result<Vec<Guard>, Error> {
        let route = matched_route(request);
        let host = request.headers.get(HOST).and_then(|host| host.to_str().ok());
        let routed = Routed {
            method: request.method.as_str(),
            host: host.or(request.uri.host()).unwrap_or_default(),
            path: request.uri.path(),
            routes: route.as_slice(),
            may_go_on: route.is_none(),
            // A nested router's routes are named with their prefix.
            prefix_segments: 0,
        };
        let mut names = Vec::new();
        let finding = self.routes.find(&routed, |name| names.push(name.to_owned()))?;
        if finding != Finding::Exempt
            && let Some(name) = name()
        {
            names = vec![name];
        } else if let Finding::Guessed { count, .. } = finding {
            self.warn_of_guesses(request, &names[..count]);
        }
        names.iter().map(|name| self.guard(name)).collect()
    }

    fn warn_of_guesses(&self, request: &Parts, guesses: &[String]) {
        let message = if !is_in_router(request) {
            "GuardLayer is not told the route of some requests, so it guesses their rules from their \
             paths; give the Router that has the routes to GuardLayer::wrap, or set the layer's \
             `resource`"
        } else if guesses.iter().all(|name| name.ends_with('/')) {
            // The path alone settles whether a request is in a subtree.
            return;
        } else {
            "axum gives GuardLayer no route under nest_service or a fallback, so it matches rules \
             against the paths there; mount a Router with Router::nest, or set the layer's `resource`"
        };
        self.guess_warning.call_once(|| warn(message));
    }

    /// Says once that a layer inside a router sees only some routes, as soon as a rule names one.
    pub(crate) fn warn_of_later_routes(&self, request: &Parts) {
        if !self.order_warning.is_completed()
            && is_in_router(request)
            && self.routes.has_route_rules()
        {
            self.order_warning.call_once(|| {
                warn(
                    "Router::layer gives GuardLayer only the routes that were added before it, so \
                     rules on any other route do not apply; GuardLayer::wrap guards every route",
                );
            });
        }
    }

    /// Says once that a request has no peer, as soon as there is a rule that needs a key.
    pub(crate) fn warn_of_no_peer(&self) {
        if self.routes.needs_keys() {
            self.peer_warning.call_once(|| {
                warn(
                    "GuardLayer is not told who sends a request, so rules with per = \"key\" limit \
                     nobody; serve the router through GuardLayer::wrap, or set the layer's `peer` or `key`",
                );
            });
        }
    }
}

#[cfg(feature = "axum")]
fn matched_route(request: &Parts) -> Option<&str> {
    request.extensions.get().map(axum::extract::MatchedPath::as_str)
}

/// Whether a router has seen the request, so that one with no route is most likely a 404.
#[cfg(feature = "axum")]
fn is_in_router(request: &Parts) -> bool {
    request.extensions.get::<axum::extract::OriginalUri>().is_some()
}

#[cfg(not(feature = "axum"))]
fn matched_route(_: &Parts) -> Option<&str> {
    None
}

#[cfg(not(feature = "axum"))]
fn is_in_router(_: &Parts) -> bool {
    false
}
