//! Sequences of calls of the C ABI, which sequences.c makes through the real header.
#![no_main]

extern crate c_abi;

#[link(name = "sequences", kind = "static")]
unsafe extern "C" {
    fn run_sequence(bytes: *const u8, length: usize);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // SAFETY: it reads only `length` bytes, and keeps no pointer to them.
    unsafe { run_sequence(bytes.as_ptr(), bytes.len()) }
});
