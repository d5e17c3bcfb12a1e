//! Every decision that libresilience makes.
#![no_std]
