//! The arguments of a command that works on one segment, or on a whole fleet.

use anyhow::{Context, ensure};

use crate::fleet::{RedisArgs, Server};
use crate::segment::Segment;

pub enum Place<'a> {
    Segment(&'a Segment),
    Fleet(Box<Server>),
}

impl<'a> Place<'a> {
    pub fn of(segment: Option<&'a Segment>, redis: &RedisArgs) -> anyhow::Result<Self> {
        let Some(server) = redis.server()? else {
            return segment.map(Self::Segment).context("give --shared or --redis");
        };
        // A segment that only the environment names is no part of this request.
        let usual = std::env::var_os("RESILIENCE_SHARED");
        let is_named = |segment: &Segment| Some(segment.shared.as_os_str()) != usual.as_deref();
        ensure!(!segment.is_some_and(is_named), "give --shared or --redis, not both");
        Ok(Self::Fleet(Box::new(server)))
    }
}
