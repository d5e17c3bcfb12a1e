//! Reading and writing rules, in every format.

mod hystrix;
mod round_trip;
mod sentinel;
mod size;
mod spring;
mod toml;
