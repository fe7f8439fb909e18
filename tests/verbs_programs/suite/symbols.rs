//! The exported symbols, held against the system's libraries.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use testkit::{Run, dist, shell};

use crate::DEADLINE;

/// The symbols that `wanted` takes, each with its version.
fn exports(library: impl AsRef<Path>, wanted: fn(&&str) -> bool) -> BTreeSet<String> {
    let mut nm = Command::new("nm");
    nm.args(["--dynamic", "--defined-only", "--just-symbols"]);
    let symbols = nm.arg(library.as_ref()).succeeds_within(DEADLINE).stdout;
    let symbols = symbols.lines().filter(wanted);
    symbols.map(|symbol| symbol.replace("@@", "@")).collect()
}

#[test]
#[ignore = "needs target/dist and Debian's RDMA packages"]
fn every_current_symbol_of_rdma_core_is_exported_at_its_version() {
    for name in ["libibverbs.so.1", "librdmacm.so.1"] {
        let mut locate = shell(r#"cc -print-file-name="$1""#);
        let system = locate.arg(name).succeeds_within(DEADLINE).stdout;
        let current = |symbol: &&str| symbol.contains("@@") || symbol.contains("@IBVERBS_PRIVATE");
        let theirs = exports(system.trim(), current);
        let ours = exports(dist().join("lib/farside/verbs").join(name), |_| true);
        assert!(theirs.len() > 50, "{theirs:?}");
        assert_eq!(&theirs - &ours, BTreeSet::new());
    }
}
