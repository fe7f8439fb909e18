//! `farside run` and `farside doctor` as commands.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use testkit::{Finished, Run, dist, farside};

use crate::DEADLINE;
use crate::place::Place;

fn run(words: &[&str]) -> Finished {
    farside().arg("run").args(words).finishes_within(DEADLINE)
}

#[test]
#[ignore = "needs target/dist"]
fn run_keeps_the_status_of_its_command() {
    assert_eq!(run(&["sh", "-c", "exit 42"]).status.code(), Some(42));
    let killed = run(&["--", "sh", "-c", "kill -PIPE $$"]);
    assert_eq!(killed.status.signal(), Some(libc::SIGPIPE));
    let missing = run(&["no-such-program"]);
    missing.says("cannot run no-such-program");
    assert_eq!(missing.status.code(), Some(127));
    assert_eq!(run(&["/"]).status.code(), Some(126));
}

#[test]
#[ignore = "needs target/dist"]
fn a_signal_for_run_reaches_its_command() {
    let script = "trap 'exit 7' TERM; echo ready; while :; do sleep 0.01; done";
    let mut command = farside().args(["run", "sh", "-c", script]).background();
    command.wait_for_output("ready", DEADLINE);
    command.signal(libc::SIGTERM);
    assert_eq!(command.finishes_within(DEADLINE).status.code(), Some(7));
}

#[test]
#[ignore = "needs target/dist"]
fn run_passes_on_its_flags_and_adds_only_the_verbs_to_the_library_path() {
    let printed = farside()
        .args("run --link tcp printenv FARSIDE_LINK LD_LIBRARY_PATH".split(' '))
        .env("LD_LIBRARY_PATH", "/mine")
        .succeeds_within(DEADLINE);
    let folder = dist().canonicalize().unwrap().join("lib/farside/verbs");
    assert_eq!(printed.stdout, format!("tcp\n{}:/mine\n", folder.display()));
}

#[test]
#[ignore = "needs target/dist and Debian's RDMA packages"]
fn the_library_path_alone_is_enough_and_a_bad_setting_is_named() {
    let mut command = Command::new("ibv_devices");
    command.env("LD_LIBRARY_PATH", dist().join("lib/farside/verbs"));
    command.succeeds_within(DEADLINE).says("soft0");
    command.env("FARSIDE_LINK", "pigeon");
    let refused = command.finishes_within(DEADLINE);
    assert!(!refused.says("FARSIDE_LINK cannot be").status.success());
}

#[test]
#[ignore = "needs root and target/dist"]
fn doctor_finds_working_links_and_no_io_uring_in_a_container() {
    let place = Place::confined();
    let report = place.farside().arg("doctor").succeeds_within(DEADLINE);
    report
        .says("ok    shm link")
        .says("ok    tcp link")
        .says("plain sockets and epoll")
        .says("note  io_uring        Operation not permitted")
        .says("ok    farside run");
}

#[test]
#[ignore = "needs root and target/dist"]
fn doctor_fails_on_settings_that_cannot_work() {
    let place = Place::confined();
    for (flag, value, cause) in [
        ("--io", "uring", "FARSIDE_IO"),
        ("--addr", "nowhere0", "nowhere0"),
        ("--device", "mlx9_9", "mlx9_9"),
    ] {
        let mut doctor = place.farside();
        let report = doctor
            .args(["doctor", flag, value])
            .finishes_within(DEADLINE);
        assert_eq!(report.says("FAIL").says(cause).status.code(), Some(1));
    }
}
