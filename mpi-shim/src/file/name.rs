//! A file's name, and the errors that speak of it.
#![forbid(unsafe_code)]

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::error::{Class, Error, Result};

/// What may stand before a colon to choose one of ROMIO's drivers. All these are POSIX file systems.
const PREFIXES: [&str; 7] = ["ufs", "nfs", "lustre", "gpfs", "xfs", "panfs", "beegfs"];

/// A path that stays right when the program changes its working directory.
pub(super) struct Name(PathBuf);

impl Name {
    pub fn new(given: &[u8]) -> Self {
        let after = |prefix: &&str| {
            let (start, rest) = given.split_at_checked(prefix.len())?;
            let rest = rest.strip_prefix(b":")?;
            start
                .eq_ignore_ascii_case(prefix.as_bytes())
                .then_some(rest)
        };
        let path = OsStr::from_bytes(PREFIXES.iter().find_map(after).unwrap_or(given));
        // A name that has no absolute form fails when it is used.
        Self(std::path::absolute(path).unwrap_or_else(|_| path.into()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The error of an attempt to `verb` the file.
    #[cold]
    pub fn error(&self, verb: &str, cause: &io::Error) -> Error {
        let errno = cause.raw_os_error().unwrap_or(libc::EIO);
        let class = match errno {
            libc::EACCES | libc::EPERM => Class::Access,
            libc::EBUSY | libc::ETXTBSY => Class::FileInUse,
            libc::EDQUOT => Class::Quota,
            libc::EEXIST => Class::FileExists,
            libc::EISDIR | libc::ELOOP | libc::ENAMETOOLONG | libc::ENOTDIR => Class::BadFile,
            libc::ENOENT => Class::NoSuchFile,
            libc::ENOSPC => Class::NoSpace,
            libc::EROFS => Class::ReadOnly,
            _ => Class::Io,
        };
        let (path, advice) = (&self.0, runtime::limit_advice(errno));
        Error::new(class, format!("cannot {verb} {path:?}: {cause}{advice}"))
    }

    /// Fails if any rank did. Each gives an [`errno_of`] its attempt to `verb` the file.
    pub fn check_ranks(&self, verb: &str, errnos: impl IntoIterator<Item = i32>) -> Result<()> {
        let Some((rank, errno)) = (0..).zip(errnos).find(|&(_, errno)| errno != 0) else {
            return Ok(());
        };
        let error = self.error(verb, &io::Error::from_raw_os_error(errno));
        Err(Error::new(error.class(), format!("rank {rank} {error}")))
    }
}

/// `outcome` as a number that can be sent to another rank: 0 for success.
pub(super) fn errno_of<T>(outcome: &io::Result<T>) -> i32 {
    let errno = |error: &io::Error| error.raw_os_error().unwrap_or(libc::EIO);
    outcome.as_ref().err().map_or(0, errno)
}

/// `MPI_File_delete`.
pub fn delete(name: &[u8]) -> Result<()> {
    let name = Name::new(name);
    std::fs::remove_file(name.path()).map_err(|cause| name.error("delete", &cause))
}
