//! One request's way through a table of routes.

use std::borrow::Cow;

use super::name::{is_for, split};
use super::table::{Spelling, Table};
use super::tree::{Fit, decoded, has_literal, tidied};
use super::{Finding, Mark, Routed, UNROUTED};

pub(super) struct Search<'a> {
    table: &'a Table,
    request: &'a Routed<'a>,
    pub(super) is_exempt: bool,
    own: &'a str,
    /// Further names of the routes that the framework gave, and after those the guesses.
    others: Vec<&'a str>,
    certain_count: usize,
    /// The patterns that a resource so far answers for.
    covered: Vec<usize>,
    /// The longest prefix that a guess has taken to be stripped.
    prefix_segments: usize,
}

impl<'a> Search<'a> {
    /// Gives `None` if the table lacks a route that the framework gave.
    pub(super) fn run(table: &'a Table, request: &'a Routed<'a>) -> Option<Self> {
        let own = request.routes.first().copied().unwrap_or(UNROUTED);
        let mut search = Self {
            table,
            request,
            is_exempt: false,
            own,
            others: Vec::new(),
            certain_count: 0,
            covered: Vec::new(),
            prefix_segments: 0,
        };
        search.is_exempt = search.spellings(request.path).is_some_and(has_exempt);
        for route in [own].iter().chain(request.routes.iter().skip(1)) {
            let path = split(route).1;
            let spellings = search.spellings(path)?;
            // An exempt `/` is a home page, and not everything that is mounted there.
            search.is_exempt |= (*route == own || path != "/") && has_exempt(spellings.clone());
            if search.add(spellings) && *route == own {
                search.own = UNROUTED;
            }
        }
        if !request.may_go_on {
            search.add_subtrees(split(own).1);
        }
        search.certain_count = search.others.len();
        if request.may_go_on {
            search.guess();
        }
        Some(search)
    }

    fn spellings(
        &self,
        path: &str,
    ) -> Option<impl Iterator<Item = &'a Spelling> + Clone + use<'a>> {
        let (route, method) = (self.table.routes.get(path)?, self.request.method);
        Some(route.0.iter().filter(move |spelling| is_for(&spelling.name, method)))
    }

    /// Adds the names of a route that have rules of their own, unless it is guarded inside. Says
    /// whether it is.
    fn add(&mut self, spellings: impl Iterator<Item = &'a Spelling> + Clone) -> bool {
        let is_inside = spellings.clone().any(|it| it.mark == Some(Mark::GuardedInside));
        for spelling in spellings.clone() {
            self.covered.extend(&spelling.excepted_from);
            if is_inside || spelling.is_named || spelling.name == self.own {
                self.covered.extend(&spelling.patterns);
            }
        }
        for spelling in spellings.filter(|it| !is_inside && !it.is_exempt) {
            let has_new_pattern = spelling.patterns.iter().any(|at| !self.covered.contains(at));
            if has_new_pattern {
                self.covered.extend(&spelling.patterns);
            }
            if spelling.is_named || has_new_pattern {
                self.push(&spelling.name);
            }
        }
        is_inside
    }

    /// Adds the subtrees that a route lies in. Most routers do not say where they have mounted it.
    fn add_subtrees(&mut self, route: &str) {
        let (table, path) = (self.table, self.request.path);
        let depth = |text: &str| text.matches('/').count();
        if route.ends_with('/') && path.ends_with('/') && depth(path) <= depth(route) {
            self.add_written(&format!("{route}{{$}}"));
        }
        if table.subtrees.is_empty() {
            return;
        }
        let stems = route.rmatch_indices('/').map(|(at, _)| &route[..at]);
        for subtree in [route].into_iter().chain(stems).filter_map(|stem| table.subtrees.get(stem))
        {
            self.add_written(subtree);
        }
    }

    /// Adds the names of a path that rules or exemptions have, unless it is some other route.
    fn add_written(&mut self, path: &str) {
        let Some(spellings) = self.spellings(path) else { return };
        if spellings.clone().all(|it| it.mark.is_none()) {
            self.is_exempt |= has_exempt(spellings.clone());
            spellings.filter(|it| it.is_named).for_each(|it| self.push(&it.name));
        }
    }

    fn push(&mut self, name: &'a str) {
        if name != self.own && !self.others.contains(&name) {
            self.others.push(name);
        }
    }

    fn guess(&mut self) {
        if self.table.tree.is_empty() && self.table.for_paths.is_none() {
            return;
        }
        let sent = self.request.path;
        let mut readings = vec![Cow::from(sent)];
        if sent.contains('%') {
            readings.extend([true, false].map(|keeps_slashes| decoded(sent, keeps_slashes).into()));
            readings.dedup();
        }
        // Hidden code may decode the path, tidy it, and strip a prefix from it.
        let last = readings.last().map_or(sent, |last| last);
        let tidy = tidied(last);
        let is_tidy = tidy == last || last.strip_suffix('/') == Some(&tidy);
        // Routers differ on what an odd path means, so it may not be the exempt one.
        let is_plain = is_tidy && readings.len() == 1;
        let mut paths = Vec::from_iter(readings.iter().map(|reading| &**reading));
        let mut is_found = false;
        for path in &paths {
            is_found |= self.guess_route(path, true, is_plain);
        }
        if tidy != last && !(is_tidy && is_found) {
            is_found |= self.guess_route(&tidy, true, false);
            paths.push(&tidy);
        }
        let mut rests = Vec::new();
        for path in paths.iter().filter(|_| !is_found) {
            let starts = path.match_indices('/').skip(1).take(self.request.prefix_segments);
            for (segments, (at, _)) in (1..).zip(starts) {
                rests.push((segments, &path[at..]));
                if self.without_prefix(segments, |it| it.guess_route(&path[at..], false, false)) {
                    break;
                }
            }
        }
        // Patterns come last, since a route may answer for them.
        paths.into_iter().for_each(|path| self.guess_patterns(path));
        for (segments, rest) in rests {
            self.without_prefix(segments, |it| it.guess_patterns(rest));
        }
    }

    /// Notes the prefix, if a guess about the rest of the path changes anything.
    fn without_prefix<T>(&mut self, segments: usize, guess: impl FnOnce(&mut Self) -> T) -> T {
        let before = (self.others.len(), self.covered.len());
        let result = guess(self);
        if (self.others.len(), self.covered.len()) != before {
            self.prefix_segments = self.prefix_segments.max(segments);
        }
        result
    }

    /// Adds the routes that match a path, and says whether one does so exactly.
    fn guess_route(&mut self, path: &str, is_whole: bool, may_exempt: bool) -> bool {
        let (table, host) = (self.table, self.request.host);
        let mut take = |route: &str| {
            let Some(spellings) = self.spellings(route) else { return false };
            let is_visible = spellings.clone().any(|it| it.mark == Some(Mark::Visible));
            let is_written = spellings.clone().any(Spelling::is_written);
            if is_visible || !is_written || !(is_whole || has_literal(route)) {
                return false;
            }
            self.is_exempt |= may_exempt && has_exempt(spellings.clone());
            self.add(spellings);
            true
        };
        let host = host.split(':').next().filter(|host| !host.is_empty());
        host.into_iter()
            .chain([""])
            .any(|host| table.tree.find(host, path, &mut take) == Fit::Exact)
    }

    fn guess_patterns(&mut self, path: &str) {
        let table = self.table;
        let Some(patterns) = &table.for_paths else { return };
        let method = self.request.method;
        let methods = [method].into_iter().chain((method == "HEAD").then_some("GET"));
        for name in methods.map(|method| format!("{method} {path}")).chain([path.to_owned()]) {
            for at in patterns.matching(&name) {
                if !self.covered.contains(&at) {
                    self.push(&table.pattern_resources[at]);
                }
            }
        }
    }

    pub(super) fn report(&self, charge: impl FnMut(&str)) -> Finding {
        if self.is_exempt {
            return Finding::Exempt;
        }
        let (certain, guesses) = self.others.split_at(self.certain_count);
        let certain = certain.iter().filter(|name| **name != self.own);
        let names = guesses.iter().chain([&self.own]).chain(certain).copied();
        // Guesses must stay in front.
        let movable = if guesses.is_empty() { usize::MAX } else { guesses.len() };
        // A name with a method also passes the rules for that name without one.
        let entrances = names.clone().take(movable).filter(|it| self.table.entrances.contains(*it));
        let entrance = entrances.min_by_key(|name| name.starts_with('/'));
        entrance.into_iter().chain(names.filter(|name| Some(*name) != entrance)).for_each(charge);
        let is_lost = self.request.may_go_on && self.request.routes.is_empty();
        if !guesses.is_empty()
            || self.prefix_segments != 0
            || (is_lost && self.table.has_route_rules)
        {
            Finding::Guessed { count: guesses.len(), prefix_segments: self.prefix_segments }
        } else {
            Finding::Certain
        }
    }
}

fn has_exempt<'a>(mut spellings: impl Iterator<Item = &'a Spelling>) -> bool {
    spellings.any(|spelling| spelling.is_exempt)
}
