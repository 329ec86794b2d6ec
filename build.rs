//! How the program is linked with glibc. `docs/performance.md` has what each choice saves.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=packaging/hot-code.ld");
    let is = |name, value: &str| var(name).unwrap_or_default() == value;
    if !is("CARGO_CFG_TARGET_ENV", "gnu") {
        return;
    }
    // At a fixed address, or each start would patch 70,000 pointers, such as those in the tables of time zones.
    println!("cargo::rustc-link-arg-bins=-no-pie");
    // Flags of the user's own may name a linker that reads no such script.
    if is("PROFILE", "release") && is("CARGO_ENCODED_RUSTFLAGS", "") && is("RUSTC_LINKER", "") {
        println!("cargo::rustc-link-arg-bins=-Tpackaging/hot-code.ld");
    }
}
