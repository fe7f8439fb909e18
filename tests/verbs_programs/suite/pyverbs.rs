//! rdma-core's own tests of its Python binding.

use testkit::Run;

use crate::place::Place;

const SUITE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/pyverbs_suite.py");

/// The tests of librdmacm find a device's address through sysfs, where `soft0` has no entry.
const WITH_SYSFS_ENTRY: &str = r#"
    mount -t tmpfs class /sys/class
    mkdir -p /sys/class/infiniband/soft0/device/net/lo
    exec "$0" --dev soft0"#;

/// What `docs/run.md` says.
const PASSES: usize = 100;

in_places!([shm tcp]: none_fails);

fn none_fails(place: &Place) {
    let words = ["unshare", "--mount", "sh", "-ec", WITH_SYSFS_ENTRY, SUITE];
    let suite = place.run(words).succeeds_within(600);
    let passes = suite.stdout.lines().filter(|line| line.starts_with("pass"));
    assert!(passes.count() >= PASSES, "{}", suite.stdout);
}
