//! MPI-IO from C. `mpi-shim` tests views against a model, and mpi4py's suite makes every call.

use std::fs;

use testkit::{Finished, Run, scratch};

use crate::{LINKS, Program, SECONDS, all_passed, mpirun};

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn calls_on_files_give_the_standards_results_and_leave_no_other_files() {
    let program = Program::of("files.c");
    for (ranks, link) in [3, 2].into_iter().zip(LINKS) {
        let (folder, mut job) = (scratch(), mpirun(ranks, link, &program.path));
        job.env("FARSIDE_RANKS_PER_HOST", (ranks - 1).to_string());
        all_passed(&job.current_dir(&folder).succeeds_within(SECONDS), ranks);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }
    let mut fatal = mpirun(1, "shm", &program.path);
    let finished = fatal.arg("/no/such").finishes_within(SECONDS);
    finished.says(r#"cannot open "/no/such": No such file or directory"#);
    assert_eq!(finished.status.code(), Some(37), "{finished}");
}

/// Runs `program` on two ranks under strace with `flags`, and returns both ranks' calls on its file.
fn traced(program: &Program, flags: &str) -> (Finished, String) {
    let folder = program.folder();
    fs::write(folder.join("data"), []).unwrap();
    let script = format!(r#"exec strace -o "trace$PMI_RANK" -P "$PWD/data" {flags} ./program"#);
    let mut job = mpirun(2, "shm", "sh");
    job.args(["-c", &script]).current_dir(folder);
    let finished = job.finishes_within(SECONDS);
    let traces = ["trace0", "trace1"].map(|name| fs::read_to_string(folder.join(name)).unwrap());
    (finished, traces.concat())
}

#[test]
#[ignore = "needs `cargo xtask dist` and strace"]
fn interleaved_pieces_take_few_system_calls_and_every_rank_syncs() {
    let (finished, trace) = traced(&Program::of("file_calls.c"), "");
    all_passed(&finished, 2);
    let calls = ["pwrite64(", "pread64(", "fsync("].map(|call| trace.matches(call).count());
    assert!(matches!(calls, [1..=2, 3..=6, 2]), "{trace}");
}

#[test]
#[ignore = "needs `cargo xtask dist` and strace"]
fn a_failure_that_the_system_reports_late_is_an_error() {
    let program = Program::of("file_calls.c");
    for (call, verb) in [
        ("fsync", "sync"),
        ("sync_file_range", "close"),
        ("close", "close"),
    ] {
        let (finished, _) = traced(&program, &format!("-e inject={call}:error=EDQUOT"));
        finished.says(&format!("MPI_File_{verb}: rank 0 cannot {verb}"));
        finished.says("(MPI_ERR_QUOTA)");
    }
}

#[test]
#[ignore = "needs `cargo xtask dist` and strace"]
fn on_nfs_ranks_on_several_hosts_lock_the_file_to_read_write_or_measure_it() {
    let as_nfs = "-E FARSIDE_RANKS_PER_HOST=1 -e inject=fstatfs:poke_exit=@arg2=6969000000000000";
    let (finished, trace) = traced(&Program::of("file_calls.c"), as_nfs);
    all_passed(&finished, 2);
    for own in trace.split_terminator("+++ exited with 0 +++\n") {
        let (_, once_open) = own.split_once("fstatfs(").expect(&trace);
        let mut is_locked = false;
        for line in once_open.lines() {
            match line.split('(').next().unwrap() {
                "fcntl" if line.contains("F_OFD_SETLKW") => is_locked = !line.contains("F_UNLCK"),
                "pread64" | "pwrite64" | "statx" => assert!(is_locked, "{line} in {trace}"),
                _ => {}
            }
        }
    }
}
