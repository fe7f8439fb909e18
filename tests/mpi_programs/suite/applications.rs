//! Binaries that were built for MPICH or Intel MPI: NetPIPE, Intel's benchmarks and ScaLAPACK.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use testkit::{Confined, Finished, Run, pip_environment, scratch, shell};

use crate::{LINKS, SECONDS, mpirun, runs_all, source, suite_seconds};

/// Runs `job`, and checks by their counters that its `ranks` ran on Farside and on `soft0`.
pub fn run_in(folder: &Path, ranks: usize, job: &mut Command) -> Finished {
    let stats = folder.join("stats");
    let finished = job
        .env("FARSIDE_STATS", &stats)
        .current_dir(folder)
        .succeeds_within(suite_seconds());
    let files = fs::read_dir(&stats)
        .unwrap()
        .map(|entry| fs::read_to_string(entry.unwrap().path()));
    assert_eq!(
        files
            .filter(|text| text.as_ref().unwrap().contains("soft0"))
            .count(),
        ranks
    );
    fs::remove_dir_all(stats).unwrap();
    finished
}

fn netpipe_is_intact(folder: &Path, job: &mut Command) {
    let finished = run_in(folder, 2, job.args(["-i", "-u", "8388608"]));
    let sizes: Vec<_> = finished
        .stderr
        .lines()
        .filter(|line| line.contains(" bytes "))
        .collect();
    assert!(
        sizes
            .iter()
            .all(|line| line.ends_with("Integrity check passed")),
        "{finished}"
    );
    finished.says(" 6291457 bytes");
}

#[test]
#[ignore = "needs `cargo xtask dist` and netpipe-mpich2"]
fn netpipe_passes_its_integrity_check() {
    for link in LINKS {
        netpipe_is_intact(scratch().path(), &mut mpirun(2, link, "NPmpich2"));
    }
}

#[test]
#[ignore = "needs root, `cargo xtask dist` and netpipe-mpich2"]
fn netpipe_passes_its_integrity_check_when_confined() {
    let container = Confined::start();
    for link in LINKS {
        let mut job = container.farside();
        netpipe_is_intact(
            container.home(),
            job.args(["mpirun", "-n", "2", "--link", link, "NPmpich2"]),
        );
    }
}

fn imb_runs(name: &str, benchmarks: usize) {
    let imb = pip_environment(&["impi-rt==2021.19.3"])
        .join("bin")
        .join(name);
    for (link, ranks) in LINKS.into_iter().flat_map(|link| [(link, 2), (link, 4)]) {
        let folder = scratch();
        let mut job = mpirun(ranks, link, &imb);
        if runs_all() {
            job.args(["-iter", "20"]);
        } else {
            fs::write(folder.path().join("sizes"), "0\n8\n4096\n262144\n").unwrap();
            job.args([
                "-iter",
                "2",
                "-msglen",
                "sizes",
                "-npmin",
                &ranks.to_string(),
            ]);
        }
        let finished = run_in(folder.path(), ranks, &mut job);
        finished.says("All processes entering MPI_Finalize");
        let names = finished
            .stdout
            .lines()
            .filter(|line| line.starts_with("# Benchmarking"));
        assert_eq!(
            names.collect::<BTreeSet<_>>().len(),
            benchmarks,
            "{finished}"
        );
    }
}

#[test]
#[ignore = "needs `cargo xtask dist` and PyPI"]
fn imb_mpi1_runs_every_default_benchmark() {
    imb_runs("IMB-MPI1", 19);
}

#[test]
#[ignore = "needs `cargo xtask dist` and PyPI"]
fn imb_nbc_runs_every_default_benchmark() {
    imb_runs("IMB-NBC", 13);
}

#[test]
#[ignore = "needs `cargo xtask dist` and scalapack-mpi-test"]
fn scalapack_factors_and_solves() {
    let found = shell("echo /usr/lib/*/scalapack/mpich-tests").succeeds_within(SECONDS);
    let tests = Path::new(found.stdout.trim());
    for link in LINKS {
        let folder = scratch();
        let (problems, count) = match runs_all() {
            true => (tests.join("LU.dat"), 240),
            false => (source("LU.dat"), 1),
        };
        fs::copy(problems, folder.path().join("LU.dat")).unwrap();
        let mut job = mpirun(4, link, tests.join("xdlu"));
        run_in(folder.path(), 4, job.env("OPENBLAS_NUM_THREADS", "1"))
            .says(&format!(" {count} tests completed and passed"))
            .says(" 0 tests completed and failed");
    }
}
