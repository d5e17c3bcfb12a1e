//! Gives the shared library the name that programs load it by.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let options: &[&str] = match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        // The number is RSL_ABI_VERSION. A watcher's thread may still be running after `dlclose`.
        Ok("linux") => &["-Wl,-soname,libresilience.so.1", "-Wl,-z,nodelete"],
        Ok("macos") => &["-install_name", "@rpath/libresilience.dylib"],
        _ => &[],
    };
    for option in options {
        println!("cargo::rustc-link-arg-cdylib={option}");
    }
}
