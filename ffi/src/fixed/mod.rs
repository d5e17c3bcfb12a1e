//! The engine with rules from C structs, in the caller's memory. It needs no operating system.

mod rules;

mod engine;
