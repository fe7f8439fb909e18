//! Debian's NWChem, which reaches MPI through Global Arrays and ARMCI-MPI.

use std::path::Path;
use std::process::Command;

use testkit::{Confined, Finished, Run, farside, guest, scratch};

use crate::{LINKS, SECONDS, mappings, mpirun, runs_all, source};

const NWCHEM: &str = "/usr/bin/nwchem.mpich";
const TOLERANCE: f64 = 1e-8;

/// An input file, and the energy in hartrees that NWChem gives for it on MPICH.
struct Molecule {
    input: &'static str,
    energy: f64,
}

const WATER: Molecule = Molecule {
    input: "water.nw",
    energy: -76.010_504_991_042,
};

/// Takes a third of water's time under emulation.
const HYDROGEN: Molecule = Molecule {
    input: "hydrogen.nw",
    energy: -1.116_759_310_192,
};

/// The values of `ARMCI_USE_WIN_ALLOCATE`: `MPI_Win_allocate`, and `MPI_Win_create`.
const WINDOW_MODES: [&str; 2] = ["1", "0"];

#[track_caller]
fn assert_energies(finished: &Finished, molecule: &Molecule, count: usize) {
    let energy = |line: &str| {
        line.trim()
            .strip_prefix("Total SCF energy =")?
            .trim()
            .parse()
            .ok()
    };
    let energies: Vec<f64> = finished.stdout.lines().filter_map(energy).collect();
    let are_right = energies
        .iter()
        .all(|energy| (energy - molecule.energy).abs() < TOLERANCE);
    assert!(
        are_right && energies.len() == count,
        "{energies:?}\n{finished}"
    );
}

fn run_water(farside: Command, folder: &Path, ranks: usize, flags: &str, window_mode: &str) {
    std::fs::copy(source(WATER.input), folder.join(WATER.input)).unwrap();
    let finished = mpirun(farside, ranks, flags)
        .args(["--stats", "stats", "env"])
        .arg(format!("ARMCI_USE_WIN_ALLOCATE={window_mode}"))
        .args([NWCHEM, WATER.input])
        .current_dir(folder)
        .succeeds_within(SECONDS);
    assert_energies(&finished, &WATER, 1);
    // Only this project's library leaves counters, so the system's MPICH did not run the job.
    assert!(folder.join("stats").read_dir().unwrap().count() >= ranks);
}

#[test]
#[ignore = "needs `cargo xtask dist` and nwchem-mpich"]
fn water_has_its_energy_on_one_two_and_four_ranks_in_both_window_modes() {
    for (row, ranks) in [1, 2, 4].into_iter().enumerate() {
        for (column, mode) in WINDOW_MODES.into_iter().enumerate() {
            let sample = LINKS[(row + column) % LINKS.len()];
            for link in LINKS
                .into_iter()
                .filter(|&link| runs_all() || link == sample)
            {
                run_water(farside(), scratch().path(), ranks, link, mode);
            }
        }
    }
}

#[test]
#[ignore = "needs `cargo xtask dist` and nwchem-mpich"]
fn water_has_its_energy_on_four_ranks_by_default() {
    run_water(farside(), scratch().path(), 4, "", WINDOW_MODES[0]);
}

#[test]
#[ignore = "needs `cargo xtask dist` and nwchem-mpich"]
fn water_has_its_energy_under_a_model() {
    testkit::passes_under_model("chelsio-t6", 2, "--ignored water_has_its_energy_on_four");
}

#[test]
#[ignore = "needs `cargo xtask dist` and nwchem-mpich"]
fn water_has_its_energy_under_every_mapping() {
    for flags in mappings() {
        for mode in &WINDOW_MODES[..if runs_all() { 2 } else { 1 }] {
            run_water(farside(), scratch().path(), 2, &flags, mode);
        }
    }
}

#[test]
#[ignore = "needs `cargo xtask dist`, nwchem-mpich and root"]
fn water_has_its_energy_confined() {
    let confined = Confined::start();
    run_water(confined.farside(), confined.home(), 4, "", WINDOW_MODES[0]);
}

#[test]
#[ignore = "needs `cargo xtask dist`, nwchem-mpich and QEMU"]
fn water_has_its_energy_on_rxe_and_siw_in_the_guest() {
    run_in_guest(&WATER);
}

#[test]
#[ignore = "needs `cargo xtask dist`, nwchem-mpich and QEMU"]
fn hydrogen_has_its_energy_on_rxe_and_siw_in_the_guest() {
    run_in_guest(&HYDROGEN);
}

fn run_in_guest(molecule: &Molecule) {
    let script = r#"
        for device in rxe0 siw0; do for mode in $4; do
            cd "$(mktemp -d)"
            ARMCI_USE_WIN_ALLOCATE=$mode "$1" mpirun -n 2 --device $device --stats stats "$2" "$3"
            ls stats/*
        done; done"#;
    let modes = &WINDOW_MODES[..if runs_all() { 2 } else { 1 }];
    let finished = guest(script)
        .env("RXE_VM_MEMORY", "2G")
        .args([
            farside().get_program(),
            NWCHEM.as_ref(),
            source(molecule.input).as_os_str(),
        ])
        .arg(modes.join(" "))
        .succeeds_within(SECONDS);
    assert_energies(&finished, molecule, 2 * modes.len());
}
