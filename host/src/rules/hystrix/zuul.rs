//! What Spring Cloud's Zuul sets in code for the command of each route. That outranks Hystrix's
//! `default`, and only a command's own properties outrank it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::settings::{DEFAULT, Settings, after, key_of};
use super::{is_thread, size};
use crate::rules::document::Node;
use crate::rules::error::Fault;

const STRATEGY: &str = "ribbonIsolationStrategy";
const SEMAPHORE_SIZE: &str = "semaphore.maxSemaphores";
const SEPARATE_POOLS: &str = "threadPool.useSeparateThreadPools";
const POOL_PREFIX: &str = "threadPool.threadPoolKeyPrefix";
/// With their built-in values.
const RIBBON: [(&str, u32); 4] = [
    ("ribbon.ReadTimeout", 1000),
    ("ribbon.ConnectTimeout", 1000),
    ("ribbon.MaxAutoRetries", 0),
    ("ribbon.MaxAutoRetriesNextServer", 1),
];
const ROUTE: [&str; 3] = ["serviceId", "url", "path"];

/// The pool that all routes share, unless each is given its own.
pub(super) const SHARED_POOL: &str = "RibbonCommand";

#[derive(Default)]
pub(super) struct Zuul<'a> {
    /// By service, and those for all services under `default`.
    pub services: Settings<'a>,
    routes: Settings<'a>,
}

impl<'a> Zuul<'a> {
    /// Files a property of Zuul's or Ribbon's, and says whether it is one that counts.
    pub fn take(&mut self, property: &'a Node) -> bool {
        let is = |path, name| after(path, name) == Some("");
        let mut set = |key, name| {
            self.services.set(key, name, property);
            true
        };
        let Some(path) = after(&property.key, "zuul") else {
            return RIBBON.iter().any(|(name, _)| {
                let for_all = is(&property.key, name).then_some(DEFAULT);
                for_all.or_else(|| key_of(&property.key, name)).is_some_and(|key| set(key, name))
            });
        };
        let names = [STRATEGY, SEMAPHORE_SIZE, SEPARATE_POOLS, POOL_PREFIX];
        if let Some(name) = names.into_iter().find(|name| is(path, name)) {
            return set(DEFAULT, name);
        }
        if let Some(service) = after(path, "eureka").and_then(|path| key_of(path, SEMAPHORE_SIZE)) {
            return set(service, SEMAPHORE_SIZE);
        }
        let Some(path) = after(path, "routes") else { return false };
        let field = ROUTE.iter().find_map(|name| Some((key_of(path, name)?, *name)));
        let short_form = (!path.contains('.')).then_some((path, "path"));
        field.or(short_form).map(|(route, name)| self.routes.set(route, name, property)).is_some()
    }

    /// Ribbon's properties then count for nothing.
    pub fn forget_timeouts(&mut self) {
        RIBBON.iter().for_each(|(name, _)| self.services.remove(name));
    }

    /// The services that routes lead to. A route to a URL does not go through Hystrix.
    pub fn routed_services(&self) -> BTreeSet<&'a str> {
        let service = |route| {
            let text = |name| self.routes.own(route, name).and_then(Node::scalar);
            let location = text("url").or(text("serviceId")).unwrap_or(route);
            (!location.contains(':')).then_some(location)
        };
        self.routes.keys().filter_map(service).collect()
    }

    pub fn uses_threads(&self) -> Result<bool, Fault> {
        self.services.value(DEFAULT, STRATEGY, is_thread, false)
    }

    pub fn semaphore(&self, service: &str) -> Result<u32, Fault> {
        self.services.value(service, SEMAPHORE_SIZE, size, 100)
    }

    /// What comes before a service's name in that of its pool, if each has a pool of its own.
    pub fn pool_prefix(&self) -> Result<Option<String>, Fault> {
        let are_separate = self.uses_threads()?
            && self.services.value(DEFAULT, SEPARATE_POOLS, Node::flag, false)?;
        let prefix = || self.services.value(DEFAULT, POOL_PREFIX, Node::text, String::new());
        are_separate.then(prefix).transpose()
    }

    /// The time of all Ribbon's attempts.
    pub fn timeout(&self, service: &str) -> Result<Duration, Fault> {
        let [read, connect, retries, servers] = RIBBON.map(|(name, built_in)| {
            self.services.value(service, name, Node::whole, built_in).map(u64::from)
        });
        let attempts = (retries? + 1).saturating_mul(servers? + 1);
        Ok(Duration::from_millis((read? + connect?).saturating_mul(attempts)))
    }
}
