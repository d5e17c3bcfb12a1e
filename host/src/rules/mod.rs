//! Rules: the one model, and the file formats that load into it.

mod model;

pub use model::*;
