//! The C programs in `c/`, which are built against the system's headers and libraries.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use testkit::{Finished, Run};

use crate::DEADLINE;
use crate::place::Place;

pub static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let sources = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("c")).unwrap();
    let sources = sources.map(|entry| entry.unwrap().path());
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("verbs-scenarios");
    Command::new("cc")
        .args(["-g", "-Wall", "-Wextra", "-Werror", "-pthread"])
        .args(sources.filter(|path| path.extension() == Some("c".as_ref())))
        .args(["-libverbs", "-lrdmacm", "-o"])
        .arg(&program)
        .succeeds_within(DEADLINE);
    program
});

fn run(place: &Place, program: &Path, scenario: &str) -> Finished {
    let words = [program.as_os_str(), scenario.as_ref()];
    place.run(words).finishes_within(DEADLINE)
}

in_places!([shm tcp confined confined_tcp]: every_scenario);

fn every_scenario(place: &Place) {
    let program = place.share(&PROGRAM);
    let names = place.run([&program]).succeeds_within(DEADLINE).stdout;
    assert!(names.lines().count() > 25, "{names}");
    let runs = names.lines().map(|name| run(place, &program, name));
    let failures = runs.filter(|run| !run.status.success());
    let report: String = failures.map(|run| format!("{run}\n")).collect();
    assert!(report.is_empty(), "{report}");
}

#[test]
#[ignore = "needs root, target/dist and Debian's RDMA packages"]
fn the_log_explains_every_failure() {
    run(&Place::shm(), &PROGRAM, "mistakes_are_refused")
        .says("ibv_dealloc_pd failed: ")
        .says("ibv_reg_mr failed: ")
        .says("ibv_create_cq failed: comp_vector is 99, and there are 16")
        .says("ibv_import_pd failed: soft0 has no objects shared between processes")
        .says("ibv_destroy_qp failed: queue pair is null")
        .says("covers 4096 bytes at 0x")
        .says("the WRITE ends 8 bytes past it");
}

#[test]
#[ignore = "needs root, target/dist and Debian's RDMA packages"]
fn names_and_rates_are_those_of_rdma_core() {
    const SCENARIO: &str = "print_names_and_rates";
    let theirs = Command::new(&*PROGRAM)
        .arg(SCENARIO)
        .succeeds_within(DEADLINE);
    assert_eq!(run(&Place::shm(), &PROGRAM, SCENARIO).stdout, theirs.stdout);
}
