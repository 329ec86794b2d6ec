//! Links the program at a fixed address. Otherwise every start, and so every command, patches some 70,000 pointers,
//! most of them in the tables of time zones. `docs/performance.md` has what that costs.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|library| library == "gnu") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
