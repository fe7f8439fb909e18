//! Counts of what a process has moved, in a file that outlives it however it ends.
//!
//! The file has a count of requests and one of bytes for each [`Role`] and [`Operation`], in the
//! machine's byte order, and then the program's name. Its own name starts with the process's id.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, fs, process};

use provider::Result;
use provider::abi::WcOpcode;

use crate::os::{Doing, Mapping, check_file_size};
use crate::wire::Traits;

/// The variable that names the folder for the files. It is no setting, so that it also holds in a
/// program that makes its own settings.
pub const FOLDER_VARIABLE: &str = "SOFT0_TRAFFIC_FOLDER";

/// A process's part in a request.
#[derive(Clone, Copy, Debug)]
pub enum Role {
    /// It posted the request, which succeeded.
    Requester,
    /// It executed a peer's request.
    Responder,
}

/// What a request does.
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    /// A SEND, on any service.
    Send,
    /// An RDMA WRITE.
    Write,
    /// An RDMA READ.
    Read,
    /// A fetch-and-add or compare-and-swap.
    Atomic,
}

/// Requests and bytes, by operation, by role.
type Table<T> = [[[T; 2]; 4]; 2];

const TABLE_LEN: usize = size_of::<Table<u64>>();

/// One device's file, which is made at its first request.
pub(crate) struct Meter {
    folder: PathBuf,
    file: OnceLock<Option<Mapping>>,
}

impl Meter {
    pub fn from_env() -> Option<Self> {
        let folder = env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty())?;
        Some(Self {
            folder: folder.into(),
            file: OnceLock::new(),
        })
    }

    /// Counts a request of this process's that has succeeded.
    #[cold]
    pub fn count_request(&self, kind: WcOpcode, len: u32) {
        let operation = match kind {
            WcOpcode::SEND => Operation::Send,
            WcOpcode::RDMA_WRITE => Operation::Write,
            WcOpcode::RDMA_READ => Operation::Read,
            WcOpcode::COMP_SWAP | WcOpcode::FETCH_ADD => Operation::Atomic,
            _ => return,
        };
        self.count(Role::Requester, operation, len, true);
    }

    /// Counts a peer's packet that has been executed, and that carried or asked for `len` bytes.
    #[cold]
    pub fn count_packet(&self, traits: Traits, len: u32) {
        let (operation, len) = match traits {
            _ if traits.contains(Traits::SEND) => (Operation::Send, len),
            _ if traits.contains(Traits::WRITE) => (Operation::Write, len),
            _ if traits.contains(Traits::READ) => (Operation::Read, len),
            _ => (Operation::Atomic, 8),
        };
        self.count(
            Role::Responder,
            operation,
            len,
            traits.contains(Traits::LAST),
        );
    }

    fn count(&self, role: Role, operation: Operation, len: u32, ends_request: bool) {
        let complain = |error: &_| log::warn!("this process's traffic is not counted: {error}");
        let Some(file) = self
            .file
            .get_or_init(|| self.create().inspect_err(complain).ok())
        else {
            return;
        };
        // SAFETY: the mapping is page-aligned and as long as the table, which only this one changes.
        let table = unsafe { file.start().cast::<Table<AtomicU64>>().as_ref() };
        let [requests, bytes] = &table[role as usize][operation as usize];
        requests.fetch_add(ends_request.into(), Relaxed);
        bytes.fetch_add(len.into(), Relaxed);
    }

    fn create(&self) -> Result<Mapping> {
        let mut content = vec![0; TABLE_LEN];
        content.extend(fs::read("/proc/self/comm").unwrap_or_default());
        let write = || -> io::Result<_> {
            check_file_size(content.len() as u64)?;
            let mut file = tempfile::NamedTempFile::with_prefix_in(
                format!("{}-", process::id()),
                &self.folder,
            )?;
            file.write_all(&content)?;
            // Whoever reads it may be another user.
            (file.as_file()).set_permissions(fs::Permissions::from_mode(0o644))?;
            Ok(file.keep()?.0)
        };
        let file = write().doing(&format!("write to {}", self.folder.display()))?;
        Mapping::new(file, 0, TABLE_LEN)
    }
}

/// What one program moved in one process.
#[derive(Debug, Default)]
pub struct Totals(Table<u64>);

impl Totals {
    /// How many such requests there were, and their bytes.
    pub fn get(&self, role: Role, operation: Operation) -> [u64; 2] {
        self.0[role as usize][operation as usize]
    }

    fn add(&mut self, table: &[u8]) {
        let totals = self.0.as_flattened_mut().as_flattened_mut();
        for (total, count) in totals.iter_mut().zip(table.as_chunks().0) {
            *total += u64::from_ne_bytes(*count);
        }
    }
}

/// The totals of each process that has moved anything, by its id and its program's name.
pub type Report = BTreeMap<(u32, String), Totals>;

/// Adds the files in `folder`, and in the folders within it, to `report`.
pub fn read(folder: &Path, report: &mut Report) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            read(&entry.path(), report)?;
            continue;
        }
        let (name, content) = (entry.file_name(), fs::read(entry.path())?);
        let id = name
            .to_str()
            .and_then(|name| name.split('-').next()?.parse().ok());
        // A process may have ended before it wrote its file.
        if let (Some(id), Some((table, program))) = (id, content.split_at_checked(TABLE_LEN)) {
            let program = String::from_utf8_lossy(program.trim_ascii_end()).into_owned();
            report.entry((id, program)).or_default().add(table);
        }
    }
    Ok(())
}
