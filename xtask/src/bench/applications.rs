//! The groups that time whole applications, on the libraries that have MPICH's ABI.

use std::fs;
use std::path::{Path, PathBuf};

use super::groups::{libraries, mpi_trial};
use super::libraries::Library;
use super::table::Table;
use super::{Figure, Selection, Trial, targets, workshop};
use crate::Result;
use crate::shell::{Run, command, root};

/// The energy of `benches/benzene.nw`, in hartrees.
const BENZENE: f64 = -230.623_675_908;

/// The last line of `benches/salt.lammps`.
const SALT: &str = "energy -4.3235 temperature 0.7909";

pub fn nwchem(chosen: &Selection) -> Result<Vec<Table>> {
    let title = "benzene, RHF/6-31G";
    table(chosen, "NWChem", title, |job| {
        let mut trial = job.trial("/usr/bin/nwchem.mpich".as_ref(), has_benzenes_energy)?;
        trial.command.arg(root().join("benches/benzene.nw"));
        Ok(trial)
    })
}

fn has_benzenes_energy(output: &str) -> bool {
    let mut lines = output.lines();
    let energy = lines.find_map(|line| line.trim().strip_prefix("Total SCF energy ="));
    let energy = energy.and_then(|text| text.trim().parse::<f64>().ok());
    energy.is_some_and(|energy| (energy - BENZENE).abs() < 1e-6)
}

pub fn lammps(chosen: &Selection) -> Result<Vec<Table>> {
    let lmp = install_lammps()?;
    table(chosen, "LAMMPS", "250 ions, 6,000 steps", |job| {
        let version = format!("MPI version: {}", job.library.version_text());
        let mut trial = job.trial("env".as_ref(), move |output| {
            output.contains(SALT) && output.contains(&version)
        })?;
        if !job.library.is_farside() {
            trial.command.arg(preloads(job.library)?);
        }
        trial.command.arg(&lmp).args(["-log", "none", "-in"]);
        trial.command.arg(root().join("benches/salt.lammps"));
        Ok(trial)
    })
}

pub fn install_lammps() -> Result<PathBuf> {
    let prefix = workshop().join("lammps");
    let lmp = prefix.join("bin/lmp");
    if !lmp.exists() {
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        command(root().join("tools/install-lammps"))
            .arg(prefix)
            .run()?;
    }
    Ok(lmp)
}

/// The assignment that puts `peer` before the MPICH on a program's `RPATH`. Its bindings come too,
/// since each library's need its own insides.
fn preloads(peer: &Library) -> Result<String> {
    let (lib, handles) = (peer.prefix()?.join("lib"), workshop().join("handles.so"));
    command("cc")
        .args(["-shared", "-fPIC", "benches/handles.c", "-o"])
        .arg(&handles)
        .run()?;
    let own = ["mpi", "mpicxx", "mpifort"].map(|name| lib.join(format!("lib{name}.so.12")));
    let list = std::env::join_paths(own.into_iter().chain([handles]))?;
    Ok(format!("LD_PRELOAD={}", list.display()))
}

/// One cell of an application's table.
struct Job<'a> {
    library: &'static Library,
    link: &'a str,
    ranks: usize,
    row: String,
}

impl Job<'_> {
    /// A run of `program`, whose wall time counts if its output `is_right`.
    fn trial(&self, program: &Path, is_right: impl Fn(&str) -> bool + 'static) -> Result<Trial> {
        let row = self.row.clone();
        let read = Box::new(move |output: &str, value| {
            let (row, unit) = (row.clone(), "s".into());
            Vec::from_iter(is_right(output).then_some(Figure { row, value, unit }))
        });
        mpi_trial(self.library, self.link, self.ranks, program, read)
    }
}

/// Runs an application on 2 ranks and on 8, over `shm` unless `tcp` alone was asked for.
fn table(
    chosen: &Selection,
    application: &str,
    case: &str,
    trial: impl Fn(&Job) -> Result<Trial>,
) -> Result<Vec<Table>> {
    let (link, mut trials) = (chosen.links[0], Vec::new());
    for ranks in [2, 8] {
        let row = format!("{}_{ranks}_ranks", application.to_lowercase());
        for library in libraries(chosen).filter(|it| it.has_mpich_abi() && chosen.wants(&row)) {
            let row = row.clone();
            trials.push(trial(&Job {
                library,
                link,
                ranks,
                row,
            })?);
        }
    }
    let title = format!("{application}, {link}: {case}");
    Ok(vec![Table::new(title, trials, targets::application)])
}
