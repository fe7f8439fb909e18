//! Sessions, alone and around `MPI_Init`. The letters of each life are explained in `sessions.c`.

use std::process::Command;

use testkit::Run;

use crate::{Program, SECONDS, all_passed, mpirun};

const LIVES: [&str; 6] = [
    "(cd)f(c)",
    "(c)I(c)F(c)",
    "(IcFc)(c)",
    // Rank 0's session keeps the job running for all.
    "I[F(c)]",
    "(ec)",
    "IeF",
];

fn hydra(program: &Program) -> Command {
    let mut hydra = Command::new("mpiexec.hydra");
    hydra.args(["-n", "2"]).arg(&program.path);
    hydra
}

#[test]
#[ignore = "needs `cargo xtask dist` and mpich"]
fn sessions_work_before_beside_and_after_the_world() {
    let program = Program::of("sessions.c");
    for life in LIVES {
        for mut job in [mpirun(2, "tcp", &program.path), hydra(&program)] {
            all_passed(&job.arg(life).succeeds_within(SECONDS), 2);
        }
    }
}

#[test]
#[ignore = "needs `cargo xtask dist` and mpich"]
fn a_rank_that_has_finalized_needs_no_exit_handler() {
    let program = Program::of("sessions.c");
    for mut job in [mpirun(2, "shm", &program.path), hydra(&program)] {
        all_passed(&job.arg("IFx").succeeds_within(SECONDS), 2);
    }
}

#[test]
#[ignore = "needs `cargo xtask dist` and mpich"]
fn a_first_session_after_the_world_works_or_says_that_the_launcher_forbids_it() {
    let program = Program::of("sessions.c");
    for life in ["IF(c)", "I[]Ff"] {
        let mut job = mpirun(2, "tcp", &program.path);
        all_passed(&job.arg(life).succeeds_within(SECONDS), 2);
    }
    let refused = hydra(&program).arg("IF(").finishes_within(SECONDS);
    refused.says("open a session before that call");
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn a_rank_that_leaves_a_session_open_fails_the_job() {
    let program = Program::of("sessions.c");
    let mut job = mpirun(2, "shm", &program.path);
    let finished = job.arg("(c").finishes_within(SECONDS);
    assert!(!finished.says("exited without").status.success());
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn hidden_servers_stay_for_an_open_session_and_do_not_come_back() {
    let program = Program::of("sessions.c");
    let run = |life| {
        let mut job = mpirun(2, "shm", &program.path);
        job.env("FARSIDE_RMA", "server");
        job.arg(life).finishes_within(SECONDS)
    };
    let served = run("I(Fc)");
    assert!(served.status.success(), "{served}");
    run("IF(").says("open a session before that call");
}
