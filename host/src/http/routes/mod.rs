//! Which resources a request is a call to.
//!
//! An adapter asks its framework for the route. A rule may have another name for that route, and the
//! framework may be hidden behind other middleware. Then the rules are matched against the path.

mod name;
mod search;
mod table;
mod tree;

use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

use name::{METHODS, split};
use search::Search;
use table::Table;

use crate::{Engine, Error};

/// The resource of a request whose route is not known.
pub const UNROUTED: &str = "http";

/// What an adapter knows of a request.
#[derive(Clone, Copy, Debug)]
pub struct Routed<'a> {
    /// Such as `GET`.
    pub method: &'a str,
    /// Its `Host` header.
    pub host: &'a str,
    /// Its path as the client wrote it, without the query.
    pub path: &'a str,
    /// The route that the framework gave, and then those that lead to it, such as `/api/`. None may
    /// be text that a client chose.
    pub routes: &'a [&'a str],
    /// Whether a router that cannot be asked may lie behind those.
    pub may_go_on: bool,
    /// The most segments that are stripped from the path on its way there. It is zero unless the
    /// framework's routes leave out the prefix that they are mounted at.
    pub prefix_segments: usize,
}

/// How a request's resources were found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    /// It has none, and is not to be guarded.
    Exempt,
    /// They follow from what the framework said.
    Certain,
    /// The framework gave no route although rules need one, and the program should be told.
    Guessed {
        /// How many of the first resources are guesses from the path.
        count: usize,
        /// The most segments that any of those takes to be stripped.
        prefix_segments: usize,
    },
}

/// What an adapter has found out about a route. A later kind replaces an earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    /// The router that can be asked has it, so it is never a guess, nor a subtree of other routes.
    Visible,
    /// Another middleware guards it, nearer to its handler, so this one must not.
    GuardedInside,
}

/// Finds the resources of one middleware's requests. It follows every reload.
pub struct Routes {
    engine: Engine,
    exempt: Vec<String>,
    state: RwLock<State>,
}

struct State {
    rules_version: Option<u64>,
    table: Table,
    marks: BTreeMap<String, Mark>,
}

impl Routes {
    /// `exempt` lists the routes that are never guarded, such as `/health` or `GET /metrics`.
    pub fn new(engine: &Engine, exempt: Vec<String>) -> Self {
        let table = Table::new(&[], &exempt);
        let state = RwLock::new(State { rules_version: None, table, marks: BTreeMap::new() });
        Self { engine: engine.clone(), exempt, state }
    }

    /// Gives `charge` each resource of a request once. The first is its entrance: one that a rule has
    /// as that, or else the likeliest to be its route. An exempt request gets no error, even from a
    /// closed engine.
    pub fn find(&self, request: &Routed<'_>, charge: impl FnMut(&str)) -> Result<Finding, Error> {
        let version = Some(self.engine.version());
        let state = self.state.read().unwrap_or_else(PoisonError::into_inner);
        if state.rules_version == version
            && let Some(search) = Search::run(&state.table, request)
        {
            return Ok(search.report(charge));
        }
        drop(state);

        let mut state = self.state.write().unwrap_or_else(PoisonError::into_inner);
        let renewed = if state.rules_version == version { Ok(()) } else { self.renew(&mut state) };
        for route in request.routes.iter().chain(&[UNROUTED]) {
            state.table.keep(split(route).1);
        }
        let search = Search::run(&state.table, request).expect("its routes have just been kept");
        if !search.is_exempt {
            renewed?;
        }
        Ok(search.report(charge))
    }

    fn renew(&self, state: &mut State) -> Result<(), Error> {
        // Read first, so that the rules are never older than their version says.
        let version = self.engine.version();
        state.table = Table::new(&self.engine.rules(None)?, &self.exempt);
        state.rules_version = Some(version);
        for (name, mark) in &state.marks {
            state.table.write(name).mark = Some(*mark);
        }
        Ok(())
    }

    /// Whether a rule is divided by key, as of the latest request.
    pub fn needs_keys(&self) -> bool {
        self.state.read().unwrap_or_else(PoisonError::into_inner).table.needs_keys
    }

    /// Whether a rule names routes, as of the latest request.
    pub fn has_route_rules(&self) -> bool {
        self.state.read().unwrap_or_else(PoisonError::into_inner).table.has_route_rules
    }

    /// Marks a route, for the requests that have this method.
    pub fn mark(&self, method: &str, route: &str, mark: Mark) {
        let name = match split(route).0 {
            Some(_) => route.to_owned(),
            None if METHODS.contains(&method) => format!("{method} {route}"),
            None => return,
        };
        let is_news = |state: &State| state.marks.get(&name).is_none_or(|known| *known < mark);
        if !is_news(&self.state.read().unwrap_or_else(PoisonError::into_inner)) {
            return;
        }
        let mut state = self.state.write().unwrap_or_else(PoisonError::into_inner);
        if is_news(&state) {
            state.table.write(&name).mark = Some(mark);
            state.marks.insert(name, mark);
        }
    }
}

impl std::fmt::Debug for Routes {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Routes").field("exempt", &self.exempt).finish_non_exhaustive()
    }
}
