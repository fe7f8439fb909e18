//! `cargo xtask bench`: measures Farside, other MPI libraries and the machine's floor in
//! interleaved rounds, and prints Markdown tables.

mod applications;
mod files;
mod groups;
mod libraries;
mod parse;
mod prediction;
mod table;
mod targets;

use std::path::PathBuf;
use std::process::Command;

use crate::shell::root;
use crate::{Result, dist, packages};
use groups::GROUPS;
use libraries::{Library, PEERS};

const USAGE: &str = "\
usage: cargo xtask bench [GROUP...] [OPTION...]

groups (all by default):
  yardstick   latency, rate, bandwidth, matching, progress and one-sided calls
  patterns    what applications do: exchanges, datatypes, collectives, windows and atomics
  mappings    `--eager send` against the default, and the default against `--progress poll`
  imb         Intel's PingPong, Allreduce and Alltoall over all sizes
  perftest    ib_send_lat and its kin on soft0
  nwchem      NWChem by wall clock, on 2 and 8 ranks
  lammps      LAMMPS, the same way
  files       MPI-IO: a block-cyclic matrix written and read by 4 ranks, against MPICH
  confined    the yardstick in a locked-down container, against outside it (needs root)
  io          io_uring against plain sockets, with 1 peer and with 32
  instructions  the instructions in an 8 B send, receive, and put with its flush
  idle        the CPU time of a connected rank that sleeps
  prediction  predicted against measured times, and what recording adds (rows: 'PROGRAM MAPPING', 'recording')

options:
  --link shm|tcp   only this link
  --rows TEXT,...  only the rows whose names contain one of these
  --peers NAME,... only these of ucx, ob1, intel and mpich; or none
  --against FOLDER also against the Farside in another build's target/dist
  --rounds N       how many times to run everything (7)
  --no-build       use target/dist as it is

FARSIDE_* variables reach Farside's runs. Installing the peers needs micromamba and pip.

example: cargo xtask bench yardstick --link shm --rows latency,rate --peers ucx --rounds 3";

/// What the user asked for.
struct Selection<'a> {
    groups: Vec<&'a str>,
    links: Vec<&'a str>,
    rows: Vec<&'a str>,
    peers: Vec<&'static Library>,
    rounds: usize,
    build: bool,
}

impl<'a> Selection<'a> {
    fn parse(mut words: &[&'a str]) -> Result<Self> {
        let mut chosen = Self {
            groups: Vec::new(),
            links: vec!["shm", "tcp"],
            rows: Vec::new(),
            peers: PEERS.iter().collect(),
            rounds: 7,
            build: true,
        };
        let mut earlier = None;
        while let Some(&word) = words.split_off_first() {
            let mut value = || {
                words
                    .split_off_first()
                    .copied()
                    .ok_or(format!("{word} needs a value"))
            };
            match word {
                "--link" => match value()? {
                    link @ ("shm" | "tcp") => chosen.links = vec![link],
                    _ => return Err("--link takes shm or tcp".into()),
                },
                "--rows" => chosen.rows = value()?.split(',').collect(),
                "--peers" => {
                    let names = value()?.split(',').filter(|name| *name != "none");
                    chosen.peers = names.map(Library::called).collect::<Result<_>>()?;
                }
                "--against" => earlier = Some(Library::earlier(value()?)?),
                "--rounds" => {
                    let rounds = value()?.parse().ok().filter(|&rounds| rounds > 0);
                    chosen.rounds = rounds.ok_or("--rounds takes a number from 1 up")?;
                }
                "--no-build" => chosen.build = false,
                prediction::NAME => chosen.groups.push(word),
                _ if GROUPS.iter().any(|(name, _)| *name == word) => chosen.groups.push(word),
                _ => return Err(format!("{word:?} is no group or option\n{USAGE}").into()),
            }
        }
        chosen.peers.extend(earlier);
        Ok(chosen)
    }

    fn has_group(&self, name: &str) -> bool {
        self.groups.is_empty() || self.groups.contains(&name)
    }

    fn wants(&self, row: &str) -> bool {
        self.rows.is_empty() || self.rows.iter().any(|text| row.contains(text))
    }
}

/// One figure from one run.
struct Figure {
    row: String,
    value: f64,
    unit: String,
}

/// Makes figures of a run's output and its seconds.
type Reader = Box<dyn Fn(&str, f64) -> Vec<Figure>>;

/// A command that is run once in each round, and fills one column.
struct Trial {
    column: &'static str,
    command: Command,
    read: Reader,
}

/// Runs the groups that `words` choose.
pub fn run(words: &[&str]) -> Result {
    if words.contains(&"--help") {
        println!("{USAGE}");
        return Ok(());
    }
    let selection = Selection::parse(words)?;
    packages::install(&[
        "iproute2",
        "libmpich-dev",
        "mpich",
        "nwchem-mpich",
        "perftest",
        "python3-venv",
        "valgrind",
    ])?;
    if selection.build {
        dist::run(&[])?;
    }
    std::fs::create_dir_all(workshop())?;
    // Everything is installed and compiled before anything is timed.
    let mut tables = Vec::new();
    for (name, group) in GROUPS {
        if selection.has_group(name) {
            tables.extend(group(&selection)?);
        }
    }
    println!(
        "`cargo xtask bench {}`: medians of {} interleaved rounds on {}.",
        words.join(" "),
        selection.rounds,
        machine()?
    );
    let mut complete = true;
    for mut table in tables {
        table.measure(&selection)?;
        println!("\n{table}");
        complete &= table.subject_ran();
    }
    if selection.has_group(prediction::NAME) {
        prediction::run(&selection)?;
    }
    if complete {
        Ok(())
    } else {
        Err("some of Farside's runs gave no figure".into())
    }
}

/// Where programs are built and run.
fn workshop() -> PathBuf {
    root().join("target/bench")
}

fn machine() -> Result<String> {
    let read = std::fs::read_to_string;
    let (processors, kernel, load) = (
        read("/proc/cpuinfo")?,
        read("/proc/sys/kernel/osrelease")?,
        read("/proc/loadavg")?,
    );
    let model = processors
        .lines()
        .find_map(|line| line.strip_prefix("model name\t: "));
    let (model, cores) = (
        model.unwrap_or(std::env::consts::ARCH),
        std::thread::available_parallelism()?,
    );
    let load = load.split(' ').next().unwrap_or_default();
    Ok(format!(
        "{model}, {cores} cores, Linux {}, load {load}",
        kernel.trim()
    ))
}
