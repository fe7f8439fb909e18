//! Ranks that fork, have limits or closed streams, or run under a debugging tool.

use std::process::Command;

use testkit::{Run, dist};

use crate::{LINKS, Program, SECONDS, all_passed, mpirun, source};

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn a_forked_child_and_a_core_dump_have_the_memory_that_mpi_allocated() {
    Program::of("forked.c").passes(2, "shm");
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn a_job_runs_under_limits_on_file_size_and_address_space() {
    let program = Program::of("limited.c");
    for limit in ["file 102400", "file 100", "file 20", "file 0", "memory 700"] {
        let mut job = mpirun(2, "auto", &program.path);
        all_passed(&job.args(limit.split(' ')).succeeds_within(SECONDS), 2);
    }
    let refused = mpirun(2, "shm", &program.path)
        .args(["file", "1"])
        .finishes_within(SECONDS);
    assert!(!refused.says("ulimit -f").status.success());
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn closed_standard_streams_stay_closed() {
    let program = Program::of("limited.c");
    for link in LINKS {
        all_passed(
            &mpirun(2, link, &program.path)
                .arg("streams")
                .succeeds_within(SECONDS),
            2,
        );
    }
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn a_rank_with_few_descriptors_left_succeeds_or_names_the_limit() {
    let program = Program::of("limited.c");
    for (link, rank) in LINKS
        .into_iter()
        .flat_map(|link| [(link, "0"), (link, "1")])
    {
        let jobs = ["0", "1", "2", "3", "4", "12"].map(|spare| {
            mpirun(2, link, &program.path)
                .args(["descriptors", rank, spare])
                .background()
        });
        let ends = jobs.map(|job| job.finishes_within(60));
        for end in &ends {
            match end.status.success() {
                true => all_passed(end, 2),
                false => _ = end.says("ulimit -n"),
            }
        }
        all_passed(&ends[ends.len() - 1], 2);
    }
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn thread_sanitizer_reports_only_the_programs_own_races() {
    let mut mpicc = Command::new(dist().join("bin/mpicc"));
    let program = Program::build(
        mpicc
            .args(["-g", "-fsanitize=thread"])
            .arg(source("sanitized.c")),
    );
    let run = |link, case| {
        mpirun(2, link, &program.path)
            .arg(case)
            .finishes_within(SECONDS)
    };
    for (link, case) in LINKS
        .into_iter()
        .flat_map(|link| [(link, "single"), (link, "multiple")])
    {
        let end = run(link, case);
        assert!(end.status.success() && end.stderr.is_empty(), "{end}");
    }
    run("shm", "race")
        .says("data race")
        .says("global 'unguarded'");
    let aborted = run("shm", "abort");
    assert!(
        aborted.status.code() == Some(42) && !aborted.stderr.contains("Sanitizer"),
        "{aborted}"
    );
}

#[test]
#[ignore = "needs `cargo xtask dist` and valgrind"]
fn valgrind_takes_what_io_uring_received_as_initialised() {
    let program = Program::of("defined.c");
    let mut job = mpirun(2, "tcp", "valgrind");
    job.args(["-q", "--error-exitcode=9"])
        .arg(&program.path)
        .env("FARSIDE_IO", "uring");
    all_passed(&job.succeeds_within(SECONDS), 2);
}

#[test]
#[ignore = "needs `cargo xtask dist` and valgrind"]
fn the_doctor_runs_under_valgrind() {
    Command::new("valgrind")
        .args(["-q", "--error-exitcode=9"])
        .arg(dist().join("bin/farside"))
        .args(["doctor", "--device", "soft0", "--io", "sockets"])
        .succeeds_within(SECONDS);
}
