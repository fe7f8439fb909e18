//! Passes on the flags with which `cargo xtask dist` links the command against an older glibc.
//! `RUSTFLAGS` would have every dependency built again.

fn main() {
    println!("cargo::rerun-if-env-changed=DIST_LINK_FLAGS");
    for flag in std::env::var("DIST_LINK_FLAGS").unwrap_or_default().lines() {
        println!("cargo::rustc-link-arg-bins={flag}");
    }
}
