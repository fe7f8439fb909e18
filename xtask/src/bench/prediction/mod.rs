//! The group `prediction`: calibrates the fabrics that every machine has, predicts programs on them
//! from records taken on shared memory, and then runs the programs there.

mod programs;
mod scores;

use std::path::{Path, PathBuf};
use std::process::Stdio;

use self::programs::{BENZENE, PROGRAMS, WATER, farside};
use self::scores::{Cell, Row};
use super::libraries::isolated;
use super::table::{digits, median};
use super::{Selection, workshop};
use crate::Result;
use crate::shell::{Run, cargo, command};

pub const NAME: &str = "prediction";
const DEFAULTS: &str = "defaults";

/// Each one's link, and the setting that makes it.
const FABRICS: [(&str, &str); 3] = [
    ("tcp", "link=tcp"),
    ("shm", "faults=delay=5us,rate=10Gbit"),
    ("shm", "faults=delay=20us,rate=1Gbit"),
];

/// Prints its tables.
pub fn run(chosen: &Selection) -> Result {
    let fabrics = FABRICS
        .iter()
        .filter(|(link, _)| chosen.links.contains(link));
    let fabrics = Vec::from_iter(fabrics.map(|(_, setting)| *setting));
    let mut rows = Vec::new();
    for program in PROGRAMS {
        let mappings = [DEFAULTS].iter().chain(program.mappings);
        for &mapping in mappings.filter(|it| chosen.wants(&format!("{} {it}", program.name))) {
            (program.command)()?;
            let cells = vec![Cell::default(); fabrics.len()];
            rows.push((
                program,
                Row {
                    program: program.name,
                    mapping,
                    cells,
                },
            ));
        }
    }
    if !rows.is_empty() {
        let predictor = build_predictor()?;
        for (index, fabric) in fabrics.iter().enumerate() {
            // A fabric's own costs move as a host moves its guest's cores, which depends on what ran last.
            for round in 1..=chosen.rounds {
                eprintln!(
                    "xtask: {NAME}: {fabric}: round {round} of {}",
                    chosen.rounds
                );
                let card = calibrate(fabric)?;
                for (program, row) in &mut rows {
                    let mapping = Vec::from_iter((row.mapping != DEFAULTS).then_some(row.mapping));
                    let time =
                        |settings: [&str; 2]| program.time(&[&settings, &mapping[..]].concat());
                    time([&format!("card={card}"), "record=record"])?;
                    let cell = &mut row.cells[index];
                    cell.predicted.push(predict(&predictor, &card)?);
                    cell.measured.push(time([fabric, "ranks-per-host=1"])?);
                }
            }
        }
        let rows = Vec::from_iter(rows.into_iter().map(|(_, row)| row));
        println!("\n### Seconds on 2 ranks: measured, predicted, and the error\n");
        println!("{}", scores::report(&fabrics, &rows));
    }
    if chosen.wants("recording") {
        recording_overhead(chosen.rounds)?;
    }
    Ok(())
}

fn build_predictor() -> Result<PathBuf> {
    cargo("build --release --package farside-replay --example predict").run()?;
    // This program is `debug/xtask` in whichever target folder cargo uses.
    let xtask = std::env::current_exe()?;
    let target = xtask.ancestors().nth(2).ok_or("not run by cargo")?;
    Ok(target.join("release/examples/predict"))
}

/// The seconds of the last record on `card`.
fn predict(predictor: &Path, card: &str) -> Result<f64> {
    let mut predict = command(predictor);
    predict.arg(workshop().join("record")).arg(card);
    let times = String::from_utf8(predict.stderr(Stdio::null()).output()?.stdout)?;
    let predicted = times.lines().nth(1);
    Ok(predicted.ok_or(format!("{predict:?} failed"))?.parse()?)
}

/// Returns the card file's path.
fn calibrate(fabric: &str) -> Result<String> {
    let file = workshop().join(format!("{}.toml", fabric.replace(['=', ','], "-")));
    let mut calibrate = isolated()?;
    calibrate
        .arg(farside())
        .args(["calibrate", &format!("--{fabric}"), "--out"])
        .arg(&file)
        .read()?;
    Ok(file.display().to_string())
}

/// The runs alternate, and each recorded one is set against its neighbour.
fn recording_overhead(rounds: usize) -> Result {
    println!(
        "\n### What recording adds, on `shm`\n\n| Program | Plain, s | Added |\n|---|---|---|"
    );
    for (program, pairs) in [(WATER, 5 * rounds), (BENZENE, rounds)] {
        let (mut plain, mut ratios) = (Vec::new(), Vec::new());
        for _ in 0..pairs {
            let seconds = program.time(&[])?;
            plain.push(seconds);
            ratios.push(program.time(&["record=record"])? / seconds);
        }
        let added = (median(&ratios) - 1.0) * 100.0;
        println!(
            "| {} | {} | {added:+.1}% |",
            program.name,
            digits(median(&plain))
        );
    }
    Ok(())
}
