//! Jobs on the kernel's devices, set up in the ways that trip a first run on a cluster.

use std::path::Path;

use testkit::{Run, farside, guest};

use crate::{Program, SECONDS, source};

#[test]
#[ignore = "needs `cargo xtask dist` and QEMU"]
fn jobs_find_their_way_among_awkward_cards_in_the_guest() {
    // The guest cannot see the temporary folder.
    let programs = ["job", "late"].map(|name| {
        let copy = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("awkward-{name}"));
        std::fs::copy(&Program::of(&format!("{name}.c")).path, &copy).unwrap();
        copy
    });
    let mut guest = guest(r#""$@""#);
    guest.env("RXE_VM_CABLE", "1").arg(source("awkward-cards"));
    guest.arg(farside().get_program()).args(programs);
    let finished = guest.succeeds_within(2 * SECONDS);
    assert_eq!(finished.stdout.matches("done: ").count(), 7, "{finished}");
}
