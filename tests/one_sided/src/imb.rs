//! Intel's one-sided benchmarks, as built for Intel MPI.

use testkit::{Run, farside, pip_environment};

use crate::{LINKS, SECONDS, mappings, mpirun, runs_all};

/// How many benchmarks IMB-RMA runs by default.
const BENCHMARKS: usize = 17;

fn run_every_benchmark(ranks: usize, flags: &str) {
    let imb = pip_environment(&["impi-rt==2021.19.3"]).join("bin/IMB-RMA");
    let sizes = if runs_all() { "0:22" } else { "14:15" };
    let finished = mpirun(farside(), ranks, flags)
        .arg(imb)
        .args(["-iter", "3", "-msglog", sizes])
        .succeeds_within(SECONDS);
    finished.says("All processes entering MPI_Finalize");
    let names = finished
        .stdout
        .lines()
        .filter(|line| line.starts_with("# Benchmarking"));
    let names: std::collections::BTreeSet<_> = names.collect();
    assert_eq!(names.len(), BENCHMARKS, "{finished}");
}

#[test]
#[ignore = "needs `cargo xtask dist` and PyPI"]
fn imb_rma_runs_on_two_and_four_ranks() {
    for link in LINKS {
        run_every_benchmark(2, link);
        run_every_benchmark(4, link);
    }
    for flags in mappings().iter().filter(|_| runs_all()) {
        run_every_benchmark(2, flags);
    }
}
