//! Reads a small text file as an editor on any system saves it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Room for a long command line for each rank of the largest job.
const MAX_BYTES: u64 = 16 << 20;

/// Each line that is neither blank nor a `#` comment, trimmed, with its number.
pub fn lines(path: &Path) -> Result<Vec<(usize, String)>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "{} is larger than {} MiB",
        path.display(),
        MAX_BYTES >> 20
    );
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let lines = text
        .lines()
        .flat_map(|line| line.split('\r'))
        .map(str::trim);
    let lines = (1..)
        .zip(lines)
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    Ok(lines.map(|(number, line)| (number, line.into())).collect())
}
