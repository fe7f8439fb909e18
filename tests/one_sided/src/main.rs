//! One-sided programs on `libmpi`. Each test runs a sample of its cases, or every case if
//! `ONE_SIDED_ALL` is set.

mod imb;
mod nwchem;
mod programs;

use std::path::{Path, PathBuf};
use std::process::Command;

const SECONDS: u64 = 600;

testkit::under_every_card!("--ignored c_windows c_active many_blocks water_has_its_energy_on_four");

/// Every value of every mapping axis but the defaults, as flags of `farside mpirun`.
const MAPPINGS: [&str; 12] = [
    "--eager send",
    "--eager write",
    "--eager datagram",
    "--rendezvous read",
    "--rendezvous write",
    "--rendezvous copy",
    "--rma shared",
    "--rma native",
    "--rma message",
    "--rma server",
    "--progress poll",
    "--progress thread",
];

/// The same values in few jobs.
const MIXED_MAPPINGS: [&str; 4] = [
    "--eager send --rendezvous write --rma native --progress poll",
    "--eager write --rendezvous read --rma server --progress thread",
    "--eager datagram --rendezvous copy --rma message",
    "--eager send --rendezvous read --rma message --progress poll",
];

const LINKS: [&str; 2] = ["--link shm", "--link tcp"];

fn runs_all() -> bool {
    std::env::var_os("ONE_SIDED_ALL").is_some()
}

/// Flags that cover every mapping: on alternate links, or on both if all cases are run.
fn mappings() -> Vec<String> {
    let join = |(mapping, link): (&&str, &&str)| format!("{link} {mapping}");
    let mixed = MIXED_MAPPINGS.iter().zip(LINKS.iter().cycle()).map(join);
    let single = MAPPINGS
        .iter()
        .flat_map(|mapping| LINKS.iter().map(move |link| (mapping, link)));
    mixed
        .chain(single.map(join).filter(|_| runs_all()))
        .collect()
}

/// Makes `farside` an `mpirun` with `flags`, to which the program is still to be added.
fn mpirun(mut farside: Command, ranks: usize, flags: &str) -> Command {
    farside
        .args(["mpirun", "-n", &ranks.to_string()])
        .args(testkit::possible_flags(flags).split_whitespace());
    farside
}

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("programs")
        .join(name)
}
