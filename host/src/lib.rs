//! Fault tolerance for calls between services.

pub mod rules;
