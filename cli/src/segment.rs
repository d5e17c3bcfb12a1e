//! The arguments that name a shared segment.

use std::path::PathBuf;

use resilience::{Engine, Error, Options};

#[derive(clap::Args)]
pub struct Segment {
    /// The shared segment: a name, or a path with a slash in it
    #[arg(long, value_name = "NAME", env = "RESILIENCE_SHARED")]
    pub shared: PathBuf,
    /// The group, by name or id, whose users share the segment
    #[arg(long, value_parser = group_id)]
    pub group: Option<u32>,
}

fn group_id(group: &str) -> anyhow::Result<u32> {
    group.parse().or_else(|_| crate::os::group_id(group))
}

impl Segment {
    /// Options that open the segment, and create it if it is missing.
    pub fn options(&self) -> Options {
        let options = Options::new().shared(&self.shared);
        match self.group {
            Some(id) => options.group(id),
            None => options,
        }
    }

    /// Opens the segment in a way that cannot change it.
    pub fn look(&self) -> Result<Engine, Error> {
        self.options().read_only().open()
    }

    /// Opens the segment to change it, and never creates one.
    pub fn attach(&self) -> Result<Engine, Error> {
        self.options().operator().open()
    }
}
