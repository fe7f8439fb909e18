//! The programs whose time is predicted, and running one of them.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use crate::Result;
use crate::bench::applications::install_lammps;
use crate::bench::libraries::isolated;
use crate::bench::workshop;
use crate::shell::{Run, command, root};

pub struct Program {
    pub name: &'static str,
    /// Installs it if need be, and gives its command line.
    pub command: fn() -> Result<Vec<String>>,
    /// What its output contains if the result is right. One that checks itself has nothing here.
    pub expected: &'static str,
    /// The settings that it is tried under, beside the defaults.
    pub mappings: &'static [&'static str],
}

pub const WATER: Program = Program {
    name: "NWChem",
    command: || Ok(nwchem("tests/one_sided/programs/water.nw")),
    expected: "Total SCF energy =    -76.010504",
    mappings: &["rma=message", "progress=poll"],
};

pub const BENZENE: Program = Program {
    name: "NWChem on benzene",
    command: || Ok(nwchem("benches/benzene.nw")),
    expected: "Total SCF energy =   -230.62367",
    mappings: &[],
};

pub const PROGRAMS: &[Program] = &[
    WATER,
    Program {
        name: "LAMMPS",
        command: || {
            let files = [
                install_lammps()?,
                "-in".into(),
                root().join("benches/salt.lammps"),
            ];
            Ok(words(files, "-log none -var steps 2000"))
        },
        expected: "energy -4.3038 temperature 0.7949",
        mappings: &["eager=datagram", "eager-limit=1024"],
    },
    Program {
        name: "PETSc",
        command: || {
            let script = root().join("tests/mpi_programs/applications/poisson.py");
            Ok(words(
                [install_petsc()?, script],
                "-solves 50 -pc_type jacobi",
            ))
        },
        expected: "its 93 norm 11329.209",
        mappings: &["eager=send", "eager-limit=64"],
    },
    Program {
        name: "Halo by messages",
        command: || Ok(halo("HaloByMessages")),
        expected: "",
        mappings: &["eager-limit=1024", "progress=thread"],
    },
    Program {
        name: "Halo by puts",
        command: || Ok(halo("HaloByWindows")),
        expected: "",
        mappings: &["rma=message"],
    },
];

pub fn farside() -> PathBuf {
    root().join("target/dist/bin/farside")
}

fn words<const N: usize>(files: [PathBuf; N], rest: &str) -> Vec<String> {
    let files = files.into_iter().map(|file| file.display().to_string());
    files
        .chain(rest.split_whitespace().map(Into::into))
        .collect()
}

fn nwchem(input: &str) -> Vec<String> {
    words(["nwchem.mpich".into(), root().join(input)], "")
}

fn halo(workload: &str) -> Vec<String> {
    let order = format!(r#"eval-rank {{"workload":"{workload}","ranks":2,"quick":false}}"#);
    words([farside()], &order)
}

/// Returns a Python that has `petsc4py`.
fn install_petsc() -> Result<PathBuf> {
    let prefix = workshop().join("petsc");
    let python = prefix.join("bin/python");
    if !python.exists() {
        command("micromamba")
            .args("create --quiet --yes --override-channels --channel conda-forge".split(' '))
            .args(["mpich=4.3", "petsc4py=3.24", "petsc=3.24=real*", "--prefix"])
            .arg(prefix)
            .read()?;
    }
    Ok(python)
}

impl Program {
    /// Runs it on 2 ranks under `settings`, each `name=value`, and returns the seconds from
    /// `MPI_Init` to `MPI_Finalize` of the slower rank.
    pub fn time(&self, settings: &[&str]) -> Result<f64> {
        let (stats, log) = (workshop().join("stats"), workshop().join("output.txt"));
        let mut job = isolated()?;
        job.arg(farside())
            .args(["mpirun", "-n", "2", "--stats"])
            .arg(&stats);
        job.args(settings.iter().map(|setting| format!("--{setting}")));
        job.args((self.command)()?).env("OPENBLAS_NUM_THREADS", "1");
        // A file, since a pipe would have this process compete for a core.
        let status = job
            .stdin(Stdio::null())
            .stdout(fs::File::create(&log)?)
            .status()?;
        if !status.success() || !String::from_utf8_lossy(&fs::read(&log)?).contains(self.expected) {
            return Err(
                format!("{job:?} failed ({status}), or gave a wrong result; see {log:?}").into(),
            );
        }
        let seconds = |rank: u32| -> Result<f64> {
            let counters = fs::read_to_string(stats.join(format!("rank-{rank}.json")))?;
            let (_, rest) = counters
                .split_once(r#""application_nanoseconds":"#)
                .ok_or("a counter is missing")?;
            let digits = rest.split([',', '}']).next().unwrap_or_default();
            Ok(digits.parse::<f64>()? / 1e9)
        };
        Ok(seconds(0)?.max(seconds(1)?))
    }
}
