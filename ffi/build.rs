//! Gives the shared library its soname.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // The number is RSL_ABI_VERSION.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libresilience.so.1");
        // A watcher's thread may still be running the library's code after `dlclose`.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
}
