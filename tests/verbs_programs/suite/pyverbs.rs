//! rdma-core's own tests of its Python binding.

use std::path::Path;

use testkit::Run;

use crate::place::Place;

const SUITE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/pyverbs_suite.py");

/// What `docs/run.md` says.
const PASSES: usize = 100;
/// Those of librdmacm, which skip unless they find the device's interface in `/sys`.
const RDMACM_PASSES: usize = 10;

in_places!([confined tcp]: none_fails);

fn none_fails(place: &Place) {
    let suite = (place
        .farside()
        .args(["run", "--log", "info", "--require-traffic"]))
    .arg(place.share(Path::new(SUITE)))
    .args(["--dev", "soft0"])
    .succeeds_within(600);
    let passes = |start| {
        suite
            .stdout
            .lines()
            .filter(|line| line.starts_with(start))
            .count()
    };
    assert!(passes("pass") >= PASSES, "{}", suite.stdout);
    assert_eq!(
        passes("pass tests.test_rdmacm"),
        RDMACM_PASSES,
        "{}",
        suite.stdout
    );
}
