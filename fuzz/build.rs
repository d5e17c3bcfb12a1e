//! Compiles the C program that drives the ABI.

fn main() {
    println!("cargo::rerun-if-changed=targets/sequences.c");
    println!("cargo::rerun-if-changed=../include/resilience.h");
    cc::Build::new()
        .file("targets/sequences.c")
        .include("../include")
        .warnings_into_errors(true)
        .compile("sequences");
}
