//! `--require-traffic` and `--show-traffic`: where processes leave their counts, and the report.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use soft_rdma::traffic::{self, FOLDER_VARIABLE, Operation, Report, Role};
use tempfile::TempDir;

/// A folder for one run's counts.
pub struct Counts {
    folder: PathBuf,
    /// What holds `folder`, unless that is the folder of a run around this one, which counts the same traffic.
    _owned: Option<TempDir>,
}

impl Counts {
    pub fn new() -> anyhow::Result<Self> {
        let outer = std::env::var_os(FOLDER_VARIABLE).map(PathBuf::from);
        let make = || -> io::Result<_> {
            if let Some(outer) = outer.filter(|outer| outer.is_dir()) {
                return Ok((subfolder(&outer)?, None));
            }
            // A command may change its user. Any user can write there, but only those who are told the name.
            let owned = TempDir::with_prefix("farside-traffic-")?;
            fs::set_permissions(&owned, Permissions::from_mode(0o711))?;
            Ok((subfolder(owned.path())?, Some(owned)))
        };
        let (folder, _owned) =
            make().context("cannot make a folder for the counts of traffic (TMPDIR moves it)")?;
        Ok(Self { folder, _owned })
    }

    /// The variable that makes `soft0` count here.
    pub fn variable(&self) -> (&str, &Path) {
        (FOLDER_VARIABLE, &self.folder)
    }

    pub fn collect(self) -> anyhow::Result<Report> {
        let mut report = Report::new();
        traffic::read(&self.folder, &mut report).context("cannot read the counts of traffic")?;
        Ok(report)
    }
}

fn subfolder(parent: &Path) -> io::Result<PathBuf> {
    let folder = tempfile::Builder::new()
        .rand_bytes(20)
        .tempdir_in(parent)?
        .keep();
    fs::set_permissions(&folder, Permissions::from_mode(0o777))?;
    Ok(folder)
}

const ROWS: [(Role, Operation, &str); 8] = [
    (Role::Requester, Operation::Send, "SEND"),
    (Role::Requester, Operation::Write, "WRITE"),
    (Role::Requester, Operation::Read, "READ"),
    (Role::Requester, Operation::Atomic, "atomic"),
    (Role::Responder, Operation::Send, "peer's SEND"),
    (Role::Responder, Operation::Write, "peer's WRITE"),
    (Role::Responder, Operation::Read, "peer's READ"),
    (Role::Responder, Operation::Atomic, "peer's atomic"),
];

/// Writes a table, with a row for each kind of request that each process took part in.
pub fn show(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let mut row = |cells: [&dyn std::fmt::Display; 5]| {
        let [id, program, kind, requests, bytes] = cells;
        writeln!(
            out,
            "farside: {id:>7}  {program:15}  {kind:13} {requests:>11} {bytes:>15}"
        )
    };
    row([&"process", &"program", &"operation", &"requests", &"bytes"])?;
    for ((id, program), totals) in report {
        let program = program.escape_debug().to_string();
        for (role, operation, kind) in ROWS {
            let [requests, bytes] = totals.get(role, operation);
            if requests > 0 || bytes > 0 {
                row([id, &program, &kind, &requests, &bytes])?;
            }
        }
    }
    Ok(())
}
