//! This project's own C and Fortran programs, which check their results themselves.

use std::path::{Path, PathBuf};
use std::process::Command;

use testkit::{Confined, Run, dist, farside, guest, scratch};

use crate::{LINKS, SECONDS, mappings, mpirun, runs_all, source};

fn compile(name: &str, folder: &Path) -> PathBuf {
    let program = folder.join(name.replace('.', "-"));
    Command::new(dist().join("bin/mpicc"))
        .args(["-std=c11", "-O1", "-Wall", "-Wextra", "-Werror", "-o"])
        .args([&program, &source(name)])
        .succeeds_within(SECONDS);
    program
}

fn passes(farside: Command, ranks: usize, flags: &str, program: &Path) {
    let finished = mpirun(farside, ranks, flags)
        .arg(program)
        .succeeds_within(SECONDS);
    finished.says(&format!("passed on {ranks} ranks"));
}

fn passes_under_every_mapping(name: &str) {
    let folder = scratch();
    let program = compile(name, folder.path());
    passes(farside(), 1, "", &program);
    for flags in mappings().iter().map(String::as_str).chain(LINKS) {
        passes(farside(), 3, flags, &program);
    }
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn c_windows_work_under_every_mapping() {
    passes_under_every_mapping("windows.c");
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn the_checker_reports_nothing_of_windows() {
    let folder = scratch();
    let program = compile("windows.c", folder.path());
    for rma in ["native", "message", "server"] {
        passes(farside(), 2, &format!("--check --rma {rma}"), &program);
    }
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn c_active_messages_work_under_every_mapping() {
    passes_under_every_mapping("active.c");
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn many_blocks_regions_and_long_accumulates_take_little_memory() {
    let folder = scratch();
    passes(farside(), 6, "", &compile("memory.c", folder.path()));
}

#[test]
#[ignore = "needs `cargo xtask dist` and user namespaces"]
fn ranks_share_windows_across_user_and_pid_namespaces() {
    let folder = scratch();
    let program = compile("windows.c", folder.path());
    for flags in ["--rma shared", "--rma server"] {
        let finished = mpirun(farside(), 2, flags)
            .env("FARSIDE_LOG", "warn")
            .args([
                "unshare",
                "--map-root-user",
                "--pid",
                "--fork",
                "--kill-child",
            ])
            .arg(&program)
            .succeeds_within(SECONDS);
        finished.says("passed on 2 ranks");
        // The program makes one window that is too large on purpose.
        assert!(
            finished.stderr.matches("a window will be").count() <= 2,
            "{finished}"
        );
    }
}

#[test]
#[ignore = "needs `cargo xtask dist`, gfortran and libmpich-dev"]
fn fortran_sends_active_messages() {
    let folder = scratch();
    let program = folder.path().join("active");
    Command::new("mpif77.mpich")
        .arg("-o")
        .args([
            &program,
            &source("active.f"),
            &dist().join("lib/farside/mpi/libmpi.so"),
        ])
        .succeeds_within(SECONDS);
    passes(farside(), 3, "", &program);
}

#[test]
#[ignore = "needs `cargo xtask dist` and root"]
fn shared_windows_and_servers_work_confined() {
    let confined = Confined::start();
    let program = compile("windows.c", confined.home());
    passes(confined.farside(), 2, "--rma server", &program);
}

#[test]
#[ignore = "needs `cargo xtask dist` and QEMU"]
fn c_programs_pass_on_rxe_and_siw_in_the_guest() {
    let script = r#"
        for device in rxe0 siw0; do for rma in $4; do
            "$1" mpirun -n 2 --device $device --rma $rma "$2"
        done; "$1" mpirun -n 2 --device $device "$3"; done
        for program in "$2" "$3"; do "$1" mpirun -n 4 --ranks-per-host 2 "$program"; done"#;
    let mappings = if runs_all() {
        "native message server"
    } else {
        "native"
    };
    // The guest cannot see the temporary folder.
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let finished = guest(script)
        .arg(farside().get_program())
        .args(["windows.c", "active.c"].map(|name| compile(name, folder)))
        .arg(mappings)
        .succeeds_within(SECONDS);
    let jobs = 2 * (mappings.split(' ').count() + 1);
    assert_eq!(
        finished.stdout.matches("passed on 2 ranks").count(),
        jobs,
        "{finished}"
    );
    let mixed = finished.stdout.matches("passed on 4 ranks").count();
    assert_eq!(mixed, 2, "{finished}");
}
