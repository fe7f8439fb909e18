//! `--check`: learning whether any process of the command has made a report.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use checker::REPORTS_VARIABLE;
use tempfile::TempDir;

/// A file to which each such process adds a line.
pub struct Reports {
    file: PathBuf,
    _folder: TempDir,
}

impl Reports {
    pub fn new() -> anyhow::Result<Self> {
        let make = || -> io::Result<_> {
            // A command may change its user. Any user can write there, but only those who are told the name.
            let _folder = TempDir::with_prefix("farside-check-")?;
            let file = (tempfile::Builder::new().rand_bytes(20)).tempfile_in(&_folder)?;
            let file = file.into_temp_path().keep()?;
            fs::set_permissions(&_folder, Permissions::from_mode(0o711))?;
            fs::set_permissions(&file, Permissions::from_mode(0o622))?;
            Ok(Self { file, _folder })
        };
        make().context("cannot make a file for the checker's reports (TMPDIR moves it)")
    }

    pub fn variable(&self) -> (&str, &Path) {
        (REPORTS_VARIABLE, &self.file)
    }

    /// Whether there were any. A run around this one hears of them too.
    pub fn collect(self) -> anyhow::Result<bool> {
        let lines = fs::read(&self.file).context("cannot read the checker's reports")?;
        if let Some(outer) = std::env::var_os(REPORTS_VARIABLE) {
            // That run may have ended.
            let outer = fs::File::options().append(true).open(outer);
            let _ = outer.and_then(|mut outer| outer.write_all(&lines));
        }
        Ok(!lines.is_empty())
    }
}
