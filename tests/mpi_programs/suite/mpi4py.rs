//! The tests in mpi4py's source package, on its wheel.

use std::path::PathBuf;

use testkit::{Run, pip_environment, pip_source, scratch};

use crate::{LINKS, SECONDS, mpirun, runs_all, suite_seconds};

const VERSION: &str = "4.1.2";

/// What needs dynamic processes. `TestProcessPool` would wait for ever for its workers. In
/// `testIAgree`, mpi4py's stand-in for that call has the ranks start collectives in different orders.
const LEFT_OUT: &str = "-e test_(dynproc|spawn) -x TestProcessPool -x testIAgree";

/// The quick form leaves out most modules that repeat each call for every kind of array.
const QUICK: &str = "--no-numpy -i test_(attr|comm|datatype|err|file|gr|info|mpia|op|req|session|\
    stat|sub|win|cco_obj|cco_pr_buf|p2p_obj|p2p_buf_part)";

/// Both forms must run these.
const MODULES: [&str; 5] = ["file", "session", "p2p_buf_part", "cco_pr_buf", "mpiapi"];

/// How the reasons begin that the suite gives for skipping what a library lacks.
const LACKS: [&str; 9] = [
    "File",
    "MPI(<",
    "mpi-coll-persist",
    "mpi-comm-",
    "mpi-file",
    "mpi-io",
    "mpi-isendrecv",
    "mpi-p2p-part",
    "mpi-session",
];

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
fn the_wheel_calls_farsides_mpi_4_functions_and_not_its_own_fallbacks() {
    // An error names the function that raised it.
    let script = r#"
from mpi4py import MPI
world, data = MPI.COMM_WORLD, bytearray(1)
for call in (
    lambda: world.Send(data, 9),
    lambda: world.Isendrecv_replace(data, 9),
    lambda: world.Bcast_init(data, 9),
    lambda: world.Psend_init(data, 1, 9),
    lambda: MPI.BYTE.Create_contiguous(-1),
    lambda: MPI.SESSION_NULL.Get_info(),
):
    try:
        call()
    except MPI.Exception as error:
        print(str(error).split(":")[0], end=" ")
"#;
    let mut job = mpirun(1, "shm", python());
    job.args(["-c", script]).succeeds_within(SECONDS).says(
        "MPI_Send_c MPI_Isendrecv_replace_c MPI_Bcast_init_c MPI_Psend_init MPI_Type_contiguous_c \
         MPI_Session_get_info",
    );
}

#[test]
#[ignore = "needs `cargo xtask dist` and PyPI"]
fn the_suite_passes() {
    let main = pip_source("mpi4py", VERSION).join("test/main.py");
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
            .arg("--verbose")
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
        for module in MODULES {
            finished.says(&format!("(test_{module}."));
        }
        for lack in LACKS {
            let skip = format!("skipped '{lack}");
            assert!(!finished.stderr.contains(&skip), "{skip}: {finished}");
        }
        let is_summary = |line: &&str| line.starts_with("Ran ") || line.starts_with("OK");
        let summary: Vec<_> = finished.stderr.lines().filter(is_summary).collect();
        println!("{ranks} ranks on {link}: {summary:?}");
    }
}
