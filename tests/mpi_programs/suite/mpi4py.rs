//! The tests in mpi4py's source package, on its wheel.

use std::path::PathBuf;

use testkit::{Run, pip_environment, pip_source, scratch, shell};

use crate::{LINKS, SECONDS, mpirun, runs_all, suite_seconds};

const VERSION: &str = "4.1.2";

/// What needs file I/O or dynamic processes. `TestProcessPool` would wait for ever for its workers.
const LEFT_OUT: &str = "-e test_(file|io|dynproc|spawn) \
    -x TestErrhandlerFile -x testSafeFreeCreated -x TestProcessPool";

/// The quick form leaves out the modules that repeat each call for every kind of array.
const QUICK: &str =
    "--no-numpy -i test_(attr|comm|datatype|err|gr|info|op|req|stat|sub|win|cco_obj|p2p_obj)";

fn python() -> PathBuf {
    pip_environment(&[&format!("mpi4py=={VERSION}"), "numpy==2.2.*"]).join("bin/python")
}

#[test]
#[ignore = "needs `cargo xtask dist` and PyPI"]
fn the_wheel_loads_farside() {
    let script = "from mpi4py import MPI; print(MPI.Get_library_version(), MPI.COMM_WORLD.size)";
    let finished = mpirun(2, "shm", python())
        .args(["-c", script])
        .succeeds_within(SECONDS);
    assert!(
        finished.stdout.starts_with("Farside") && finished.stdout.ends_with(" 2\n"),
        "{finished}"
    );
}

#[test]
#[ignore = "needs `cargo xtask dist` and PyPI"]
fn the_suite_passes() {
    // The end of `test_subclass` opens a file when it is imported.
    let copy = scratch();
    shell(r#"cp -r "$1"/. .; sed -i '/^class MyFile/,$d' test/test_subclass.py"#)
        .arg(pip_source("mpi4py", VERSION))
        .current_dir(&copy)
        .succeeds_within(SECONDS);
    let main = copy.path().join("test/main.py");
    let every_job = LINKS
        .iter()
        .flat_map(|&link| [1, 2, 3].map(|ranks| (ranks, link)));
    let (jobs, selection) = match runs_all() {
        true => (every_job.collect(), ""),
        false => (vec![(3, "shm"), (2, "tcp")], QUICK),
    };
    for (ranks, link) in jobs {
        let (folder, mut job) = (scratch(), mpirun(ranks, link, python()));
        job.arg(&main)
            .args(LEFT_OUT.split(' '))
            .args(selection.split_whitespace());
        let finished = job.current_dir(&folder).succeeds_within(suite_seconds());
        let totals = finished
            .stderr
            .lines()
            .filter_map(|line| line.strip_prefix("Ran "));
        let totals = totals.map(|line| line.split(' ').next().unwrap().parse::<usize>().unwrap());
        assert_eq!(
            totals.filter(|&total| total > 300).count(),
            ranks,
            "{finished}"
        );
        let is_summary = |line: &&str| line.starts_with("Ran ") || line.starts_with("OK");
        let summary: Vec<_> = finished.stderr.lines().filter(is_summary).collect();
        println!("{ranks} ranks on {link}: {summary:?}");
    }
}
