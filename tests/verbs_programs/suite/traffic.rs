//! `--require-traffic` and `--show-traffic`.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use testkit::{Finished, Run, dist, farside, scratch, until};

use crate::DEADLINE;
use crate::place::Place;
use crate::scenarios::PROGRAM;

const NOTHING: &str = "the command moved nothing over soft0";
const ONE_REQUEST: &str = "a_child_makes_one_request_and_vanishes";

fn requiring() -> Command {
    let mut command = farside();
    command.args(["run", "--require-traffic", "--"]);
    command
}

/// The report's rows, without the process and the program, in alphabetical order.
fn rows(run: &Finished) -> Vec<String> {
    let lines = run
        .stderr
        .lines()
        .filter(|line| line.starts_with("farside: "));
    let row = |line: &str| Vec::from_iter(line.split_whitespace().skip(3)).join(" ");
    let mut rows = Vec::from_iter(lines.skip(1).map(row));
    rows.sort();
    rows
}

in_places!([shm tcp confined]: both_sides_of_each_request_are_shown);

fn both_sides_of_each_request_are_shown(place: &Place) {
    let run = (place.farside().args(["run", "--show-traffic"]))
        .arg(place.share(&PROGRAM))
        .arg("one_process_makes_each_kind_of_request_of_another")
        .succeeds_within(DEADLINE);
    let own = ["READ 1 3000", "SEND 1 16", "WRITE 2 200001", "atomic 1 8"];
    let expected = [
        own.map(String::from),
        own.map(|row| format!("peer's {row}")),
    ];
    assert_eq!(
        rows(run.says("verbs-scenarios")),
        expected.concat(),
        "{run}"
    );
}

#[test]
#[ignore = "needs target/dist and Debian's RDMA packages"]
fn a_command_that_moves_nothing_fails() {
    let refused = [
        PROGRAM.to_str().unwrap(),
        "a_write_that_is_refused_moves_nothing",
    ];
    for words in [&["true"][..], &["ibv_devinfo"], &refused] {
        let run = requiring().args(words).finishes_within(DEADLINE);
        assert_eq!(run.says(NOTHING).status.code(), Some(1), "{run}");
    }
    let mut shown = farside();
    shown
        .args(["run", "--show-traffic", "true"])
        .succeeds_within(DEADLINE)
        .says(NOTHING);
}

#[test]
#[ignore = "needs target/dist and Debian's RDMA packages"]
fn traffic_counts_however_its_process_ends_and_leaves_no_file() {
    let temporary = scratch();
    for ending in ["_exit", "exec", "signal"] {
        let run = (requiring().arg(&*PROGRAM).arg(ONE_REQUEST))
            .env("ENDING", ending)
            .env("TMPDIR", temporary.path())
            .succeeds_within(DEADLINE);
        assert_eq!(run.stderr, "");
    }
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "needs target/dist and Debian's RDMA packages"]
fn a_run_counts_the_runs_within_it_but_not_those_beside_it() {
    let script = r#""$0" run --require-traffic "$@" && ! "$0" run --require-traffic true"#;
    (requiring().args(["sh", "-c", script]))
        .args([&dist().join("bin/farside"), &PROGRAM])
        .arg(ONE_REQUEST)
        .succeeds_within(DEADLINE);
}

#[test]
#[ignore = "needs target/dist"]
fn the_command_keeps_its_status_and_its_signals() {
    let run = |words: &[&str]| requiring().args(words).finishes_within(DEADLINE).status;
    assert_eq!(run(&["sh", "-c", "exit 42"]).code(), Some(42));
    assert_eq!(
        run(&["sh", "-c", "kill -PIPE $$"]).signal(),
        Some(libc::SIGPIPE)
    );
    assert_eq!(run(&["no-such-program"]).code(), Some(127));

    let script = "trap 'exit 7' TERM; echo $$ ready; while :; do sleep 0.01; done";
    for (signal, code) in [(libc::SIGTERM, Some(7)), (libc::SIGKILL, None)] {
        let temporary = scratch();
        let mut command = requiring()
            .args(["sh", "-c", script])
            .env("TMPDIR", temporary.path())
            .background();
        command.wait_for_output("ready", DEADLINE);
        let shell = format!("/proc/{}/exe", command.stdout().split(' ').next().unwrap());
        command.signal(signal);
        assert_eq!(command.finishes_within(DEADLINE).status.code(), code);
        until(DEADLINE, "the shell's end", || {
            std::fs::read_link(&shell).err()
        });
    }
}

#[test]
#[ignore = "needs target/dist"]
fn rust_programs_and_farsides_mpi_run_and_are_counted() {
    let (folder, bin) = (scratch(), dist().join("bin"));
    requiring()
        .arg(bin.join("farside"))
        .arg("doctor")
        .succeeds_within(DEADLINE);
    let program = folder.path().join("exchange");
    (Command::new(bin.join("mpicc")).args([crate::stacks::MPI_EXCHANGE, "-o"]))
        .arg(&program)
        .succeeds_within(DEADLINE);
    (requiring()
        .arg(bin.join("farside"))
        .args(["mpirun", "-n", "2"]))
    .arg(&program)
    .succeeds_within(DEADLINE)
    .says("rank 1 of 2 is right on Farside");
}
