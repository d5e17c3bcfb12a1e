//! What the library asks of the operating system.

pub(crate) mod fork;
pub(crate) mod machine;
pub(crate) mod mapping;
pub(crate) mod sys;

pub(crate) use fork::fork_depth;
pub(crate) use sys::{random, warn};
