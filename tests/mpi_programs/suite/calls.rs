//! What only a C or Fortran program can show of the calls. mpi4py's suite covers the rest.

use std::fs;
use std::process::Command;

use testkit::Run;

use crate::{LINKS, Program, SECONDS, all_passed, mpirun, runs_all, source};

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn an_invalid_call_gives_its_class_and_its_name() {
    let program = Program::of("errors.c");
    LINKS.iter().for_each(|link| program.passes(2, link));
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn a_fatal_error_ends_the_job_with_its_cause() {
    let program = Program::of("errors.c");
    let cases = [
        ("early", 15, "MPI_Barrier: called before MPI_Init"),
        ("rank", 6, "rank 1: MPI_Send: there is no rank 9"),
        ("self", 3, "rank 1: MPI_Type_size: the datatype"),
        (
            "abort",
            42,
            "rank 1: the program called MPI_Abort with code 42",
        ),
    ];
    for (case, status, message) in cases {
        let finished = mpirun(2, "shm", &program.path)
            .arg(case)
            .finishes_within(SECONDS);
        assert_eq!(
            finished.says(message).status.code(),
            Some(status),
            "{finished}"
        );
    }
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn different_tags_for_a_new_communicator_end_the_job_unless_a_thread_could_match_them() {
    let program = Program::of("tags.c");
    let start = |case| mpirun(2, "shm", &program.path).arg(case).background();
    let [group, inter, threads] = ["group", "inter", "threads"].map(start);
    for job in [group, inter] {
        let finished = job.finishes_within(SECONDS);
        finished.says("the ranks disagree on the tag of a new communicator");
        assert!(!finished.status.success(), "{finished}");
    }
    all_passed(&threads.finishes_within(SECONDS), 2);
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn an_operation_outlives_the_handles_that_it_was_given() {
    let program = Program::of("freed.c");
    for link in LINKS {
        let mut job = mpirun(3, link, &program.path);
        // glibc then overwrites what is freed.
        job.env("MALLOC_PERTURB_", "165");
        all_passed(&job.succeeds_within(SECONDS), 3);
    }
}

#[test]
#[ignore = "needs `cargo xtask dist` and 3 GiB of memory"]
fn a_message_can_have_more_items_than_an_int_counts() {
    let program = Program::of("huge.c");
    let (links, calls) = match runs_all() {
        true => (&LINKS[..], "all"),
        false => (&LINKS[..1], "message"),
    };
    for link in links {
        let mut job = mpirun(2, link, &program.path);
        job.arg(calls).current_dir(program.folder());
        all_passed(&job.succeeds_within(SECONDS), 2);
    }
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn large_count_calls_keep_all_64_bits() {
    Program::of("large_counts.c").passes(2, "shm");
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn a_buffered_send_uses_its_communicators_buffer_until_it_is_flushed() {
    let program = Program::of("buffers.c");
    LINKS.iter().for_each(|link| program.passes(2, link));
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn info_objects_requests_and_error_codes_answer_mpi_4s_queries() {
    Program::of("queries.c").passes(2, "shm");
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn a_callback_gets_its_object_and_keeps_its_state() {
    Program::of("callbacks.c").passes(2, "shm");
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn threads_call_at_once() {
    let program = Program::of("threads.c");
    LINKS.iter().for_each(|link| program.passes(3, link));
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn persistent_partitioned_and_combined_requests_work() {
    let program = Program::of("persistent.c");
    LINKS.iter().for_each(|link| program.passes(3, link));
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn a_profiler_sees_only_the_programs_own_calls() {
    Program::of("profiled.c").passes(2, "shm");
}

#[test]
#[ignore = "needs `cargo xtask dist` and strace"]
fn a_steady_ping_pong_makes_no_system_call_or_allocation_per_message() {
    /// In 10,000 round trips. After a pause, a thread may need waking or a queue may grow.
    const INCIDENTAL: usize = 1000;

    let program = Program::of("steady.c");
    fs::write(program.folder().join("turn"), [0; 4]).unwrap();
    let script = r#"exec strace -o "trace$PMI_RANK" -e 'trace=!/select' ./program turn"#;
    let mut job = mpirun(2, "shm", "sh");
    let finished = job
        .args(["-c", script])
        .current_dir(program.folder())
        .succeeds_within(SECONDS);
    all_passed(&finished, 2);

    let allocations = finished
        .stdout
        .lines()
        .filter_map(|line| line.split_once(" allocations"));
    let allocations: Vec<usize> = allocations
        .map(|(count, _)| count.parse().unwrap())
        .collect();
    assert!(
        matches!(allocations[..], [0..INCIDENTAL, 0..INCIDENTAL]),
        "{finished}"
    );
    for name in ["trace0", "trace1"] {
        let trace = fs::read_to_string(program.folder().join(name)).unwrap();
        let [_, steady, _] = trace.split("getppid()").collect::<Vec<_>>()[..] else {
            panic!("the trace lacks its two marks:\n{trace}");
        };
        assert!(steady.lines().count() < INCIDENTAL, "{steady}");
    }
}

#[test]
#[ignore = "needs `cargo xtask dist`, gfortran and libmpich-dev"]
fn fortran_runs_through_mpichs_bindings() {
    for name in ["classic.f90", "modern.f90"] {
        Program::build(Command::new("mpifort.mpich").arg(source(name))).passes(2, "shm");
    }
}
