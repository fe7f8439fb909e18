//! Preloading: programs with an `RPATH` to MPICH run on Farside, and nothing else is disturbed.

use std::path::{Path, PathBuf};
use std::process::Command;

use testkit::{Finished, Run, dist, scratch, shell};

use crate::building::copy_dist;
use crate::{Program, SECONDS, all_passed, mpirun, source};

const PROFILED: &str = "the profiler saw MPI_Finalize";

/// `job.c`, linked to Debian's MPICH under the name `libmpich.so.12`, with an `RPATH` to it.
pub fn tied_to_mpich() -> Program {
    let build = r#"mpicc.mpich "$@" -Wl,--disable-new-dtags,-rpath,/usr/lib/$(cc -dumpmachine)"#;
    Program::build(shell(build).arg(source("job.c")))
}

/// The `LD_PRELOAD` that the manual gives for other launchers.
pub fn documented_preloads() -> String {
    let folder = dist().join("lib/farside/mpi");
    let folder = folder.display();
    format!("{folder}/libfarside-mpi.so:{folder}/libfarside-mpich.so")
}

/// Builds `profiler.c` as `libprofiler.so` in `folder`.
fn profiler(folder: &Path) -> PathBuf {
    let library = folder.join("libprofiler.so");
    Command::new(dist().join("bin/mpicc"))
        .args(["-shared", "-fPIC", "-o"])
        .args([&library, &source("profiler.c")])
        .succeeds_within(SECONDS);
    library
}

/// Runs `script` as each of two ranks, with `program` as its `$0`.
fn under_script(script: &str, program: &Program) -> Finished {
    let mut job = mpirun(2, "shm", "sh");
    job.args(["-ec", script]).arg(&program.path);
    job.finishes_within(SECONDS)
}

#[test]
#[ignore = "needs `cargo xtask dist` and libmpich-dev"]
fn a_program_with_an_rpath_to_mpich_runs_on_farside_from_any_folder() {
    let (program, folder) = (tied_to_mpich(), scratch());
    program.passes(2, "shm");
    let mut job = Command::new(copy_dist(folder.path(), "my tools").join("bin/mpiexec"));
    let finished = job.arg(&program.path).succeeds_within(SECONDS);
    all_passed(&finished, 1);
    assert_eq!(finished.stderr, "");
}

#[test]
#[ignore = "needs `cargo xtask dist` and libmpich-dev"]
fn a_script_may_replace_the_library_path_but_not_the_preloads() {
    let program = tied_to_mpich();
    all_passed(&under_script(r#"LD_LIBRARY_PATH=/none "$0""#, &program), 2);
    let refused = under_script(r#"LD_PRELOAD= "$0""#, &program);
    refused.says("not Farside's MPI").says("LD_PRELOAD");
    assert!(!refused.status.success(), "{refused}");
}

#[test]
#[ignore = "needs `cargo xtask dist`, libmpich-dev and mpich"]
fn hydra_runs_it_on_farside_with_the_documented_preloads() {
    let program = tied_to_mpich();
    let mut hydra = Command::new("mpiexec.hydra");
    hydra.args(["-genv", "LD_PRELOAD", &documented_preloads(), "-n", "2"]);
    all_passed(&hydra.arg(&program.path).succeeds_within(SECONDS), 2);
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn a_program_that_never_uses_mpi_gets_no_thread_descriptor_or_signal_handler() {
    let script = "grep -E '^(Threads|SigCgt|SigBlk)' /proc/self/status; ls /proc/self/fd | wc -l";
    let [preloaded, plain] = ["--no-pin", "--system-mpi"].map(|flag| {
        let finished = mpirun(1, "shm", flag)
            .args(["sh", "-c", script])
            .succeeds_within(SECONDS);
        finished.says("Threads:\t1");
        (finished.stdout, finished.stderr)
    });
    assert_eq!(preloaded, plain);
}

#[test]
#[ignore = "needs `cargo xtask dist` and libmpich-dev"]
fn a_preloaded_profiler_comes_first() {
    let program = tied_to_mpich();
    let finished = mpirun(2, "shm", &program.path)
        .env("LD_PRELOAD", profiler(program.folder()))
        .succeeds_within(SECONDS);
    all_passed(finished.says(PROFILED), 2);
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn a_linked_profiler_comes_first() {
    let folder = scratch();
    profiler(folder.path());
    let mut mpicc = Command::new(dist().join("bin/mpicc"));
    mpicc.args(["-profile=profiler", "-L"]).arg(folder.path());
    let program = Program::build(mpicc.arg(source("job.c")));
    let finished = mpirun(2, "shm", &program.path)
        .env("LD_LIBRARY_PATH", folder.path())
        .succeeds_within(SECONDS);
    all_passed(finished.says(PROFILED), 2);
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn address_sanitizer_starts_wherever_its_options_come_from() {
    let own_options = r#"const char *__asan_default_options(void) { return "detect_leaks=0"; }"#;
    for (definition, variable) in [(own_options, ""), ("", "ASAN_OPTIONS=detect_leaks=0")] {
        let mut build = shell(r#"echo "$1" >options.c; "${@:2}" -fsanitize=address options.c"#);
        build.arg(definition).arg(dist().join("bin/mpicc"));
        let program = Program::build(build.arg(source("job.c")));
        let script = format!(r#"{variable} setarch -R "$0""#);
        all_passed(&under_script(&script, &program), 2);
    }
}

#[test]
#[ignore = "needs `cargo xtask dist` and libopenmpi3"]
fn open_mpi_is_still_refused_whether_linked_or_opened() {
    let linked = "int MPI_Init(void *, void *); int main(void) { return MPI_Init(0, 0); }";
    let opened = r#"#include <dlfcn.h>
        int main(void) {
            dlopen("libmpi.so.40", RTLD_NOW | RTLD_GLOBAL);
            return ((int (*)(void *, void *))dlsym(0, "MPI_Init"))(0, 0);
        }"#;
    for (text, library) in [(linked, "-l:libmpi.so.40"), (opened, "-ldl")] {
        let mut build = shell(r#"echo "$1" | cc -xc - "${@:2}""#);
        let program = Program::build(build.args([text, library]));
        let direct = mpirun(2, "shm", &program.path).finishes_within(SECONDS);
        for refused in [direct, under_script(r#""$0""#, &program)] {
            refused.says("not Farside's MPI");
            assert!(!refused.status.success(), "{refused}");
        }
    }
}
