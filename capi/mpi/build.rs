//! Turns the integer constants of `mpi.h` into Rust, so that each is written once.

use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

const HEADER: &str = "include/mpi.h";

/// The name and value in a line such as `#define MPI_INT ((MPI_Datatype)0x4c000405)`.
fn constant(line: &str) -> Option<(&str, i32)> {
    let (name, rest) = line.strip_prefix("#define ")?.split_once(' ')?;
    let value = rest.split("/*").next()?.trim().trim_end_matches(')');
    if value.contains('*') {
        return None;
    }
    let digits = value.rsplit(['(', ')']).next()?;
    let number = match digits.strip_prefix("0x") {
        Some(hexadecimal) => u32::from_str_radix(hexadecimal, 16).ok()?.cast_signed(),
        None => digits.parse().ok()?,
    };
    Some((name, number))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={HEADER}");
    let header = fs::read_to_string(HEADER)?;
    let (mut constants, mut rows) = (String::new(), String::new());
    for line in header.lines() {
        if let Some((name, value)) = constant(line) {
            let comment = line.split_once("/*").map_or("", |(_, comment)| comment);
            let meaning = comment.trim_end_matches("*/").trim();
            writeln!(constants, "pub const {name}: c_int = {value};")?;
            writeln!(
                rows,
                "Constant {{ name: {name:?}, value: {name}, meaning: {meaning:?} }},"
            )?;
        }
    }
    let source = format!("{constants}pub const CONSTANTS: &[Constant] = &[{rows}];");
    fs::write(
        PathBuf::from(env::var("OUT_DIR")?).join("constants.rs"),
        source,
    )?;
    Ok(())
}
