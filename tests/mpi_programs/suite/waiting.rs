//! What waiting and cancelling cost a rank.

use testkit::Run;

use crate::{LINKS, Program, SECONDS, all_passed, mpirun};

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn a_rank_that_waits_for_seconds_sleeps() {
    let program = Program::of("idle.c");
    let jobs = LINKS.map(|link| {
        let fifo = program.folder().join(link);
        mpirun(2, link, &program.path).arg(fifo).background()
    });
    for job in jobs {
        all_passed(&job.finishes_within(SECONDS), 2);
    }
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn cancelling_does_not_search() {
    let program = Program::of("cancelled.c");
    all_passed(&mpirun(2, "shm", &program.path).succeeds_within(120), 2);
}
