//! Has cargo compile again when a file is added to the dashboard's folder, which `src/web/mod.rs` embeds whole.

fn main() {
    println!("cargo::rerun-if-changed=src/web/assets");
}
