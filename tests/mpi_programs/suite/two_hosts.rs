//! Four ranks as two hosts, with SoftRoCE between them and shared memory within each.

use std::path::Path;

use testkit::{Run, farside, guest};

use crate::{Program, SECONDS, all_passed};

#[test]
#[ignore = "needs `cargo xtask dist`, and boots a guest"]
fn only_ranks_on_different_hosts_have_queue_pairs_on_the_card_in_the_guest() {
    // The guest cannot see the temporary folder.
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let programs = ["two_hosts", "freed"].map(|name| {
        let path = folder.join(format!("mixed-{name}"));
        std::fs::copy(&Program::of(&format!("{name}.c")).path, &path).unwrap();
        path
    });
    let script = r#"
        count='echo "$(rdma resource show qp link rxe0/1 | grep -c "type RC") ends on rxe0"'
        "$1" mpirun -n 4 --ranks-per-host 2 "$2" "$count"
        "$1" mpirun -n 4 --ranks-per-host 2 "$3""#;
    let mut job = guest(script);
    let finished = job
        .arg(farside().get_program())
        .args(programs)
        .succeeds_within(SECONDS);
    // Each of the four ranks has a queue pair there for each of the two on the other host.
    all_passed(finished.says("8 ends on rxe0"), 4);
    assert_eq!(
        finished.stdout.matches("of 4 passed").count(),
        8,
        "{finished}"
    );
}
