//! What `farside doctor` finds on cards, by their models.

use std::fs;

use testkit::{Finished, Run, scratch};

use crate::{SECONDS, farside};

/// Runs it with `flags` on a built-in card that has `changes` in its file.
fn doctor(base: &str, changes: &str, flags: &str) -> Finished {
    let folder = scratch();
    let text = format!("format = 1\nextends = {base:?}\n{changes}");
    fs::write(folder.path().join("my.toml"), text).unwrap();
    let mut doctor = farside(&format!("doctor --card my.toml {flags}"));
    doctor.current_dir(&folder).finishes_within(SECONDS)
}

#[test]
fn a_card_without_ipoib_runs_mpi_and_is_told_what_else_needs_it() {
    let report = doctor("connectx6-ib", "port.ipoib = false", "");
    report
        .says("note  address")
        .says("set up IPoIB")
        .says("ok    MPI");
    assert!(report.status.success(), "{report}");
}

#[test]
fn a_drivers_faults_are_noted() {
    doctor("chelsio-t6", "behaviour.gathers_inline = false", "")
        .says("max_sge 4, max_sge_rd 1")
        .says("note  memory windows")
        .says("note  inline data");
}

#[test]
fn what_would_stop_a_first_job_is_a_failure() {
    for (card, changes, flags, subject, cause) in [
        ("connectx6-ib", "", "--pkey 0x8001", "port", "FARSIDE_PKEY"),
        ("e810-iwarp", "", "--eager datagram", "MPI", "datagram"),
        (
            "connectx6-roce",
            "memlock = \"64 KiB\"",
            "",
            "verbs",
            "memlock",
        ),
    ] {
        let report = doctor(card, changes, flags);
        let is_it = |line: &str| line.contains(&format!("FAIL  {subject}")) && line.contains(cause);
        assert!(report.stdout.lines().any(is_it), "{report}");
        assert_eq!(report.status.code(), Some(1));
    }
}

#[test]
fn a_launcher_that_speaks_only_pmix_stops_a_rank_and_fails_the_check() {
    for command in ["doctor", "doctor --as-rank"] {
        let finished = farside(command)
            .env("PMIX_RANK", "0")
            .finishes_within(SECONDS);
        assert!(!finished.says("--mpi=pmi2").status.success());
    }
}

#[test]
fn a_large_job_is_measured_against_the_cards_limits() {
    let large = "--hosts 16 --ranks-per-host 128";
    let report = doctor("e810-iwarp", "", large);
    report
        .says("FAIL  queue pairs")
        .says("max_qp is 4092")
        .says("note  shared queues");
    assert_eq!(report.status.code(), Some(1));

    let report = doctor("connectx6-ib", "memlock = \"8 MiB\"", large);
    report
        .says("ok    queue pairs")
        .says("eager mapping is datagram");
    report
        .says("note  locked memory")
        .says("8192 KiB")
        .says(" userfaultfd ");
    assert!(report.status.success(), "{report}");
}
