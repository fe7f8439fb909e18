//! The folder of ordinary files that the library in `preload/` shows as `soft0`'s entries in `/sys`
//! and `/dev`.
//!
//! A process fills it when it first looks there, so it follows that process's settings. Nobody is
//! left to remove it, so its name is a hash of its content, and every run that agrees shares it.

mod layout;

use std::ffi::{CString, c_char};
use std::fs::{self, DirBuilder, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, ptr};

use provider::{Error, Result};
use settings::{Io, Link, Settings};
use soft_rdma::Device;

use self::layout::{Entry, Layout};
use crate::call::guarded;
use crate::instance::PerProcess;

/// The folder that stands for `/`, or null if it cannot be made.
#[unsafe(no_mangle)]
extern "C" fn farside_device_files() -> *const c_char {
    static ROOT: PerProcess<Option<CString>> = PerProcess::new(|_| false);
    let root = ROOT.get_or_make(|| {
        let report = |error: &Error| runtime::error!("cannot show soft0 in /sys: {error}");
        let root = guarded(make).inspect_err(report).ok();
        Ok(root.and_then(|root| CString::new(root.into_os_string().into_vec()).ok()))
    });
    (root.ok().and_then(Option::as_ref)).map_or(ptr::null(), |root| root.as_ptr())
}

fn make() -> Result<PathBuf> {
    let layout = Layout::of(&*open_quietly()?.context()?)?;
    let mut hasher = DefaultHasher::new();
    layout.hash(&mut hasher);
    // SAFETY: the call has no conditions.
    let user = unsafe { libc::geteuid() };
    let folder = env::temp_dir().join(format!("farside-sysfs-{user}"));
    let fill = || {
        let root = own_folder(&folder, user)?.join(format!("{:016x}", hasher.finish()));
        for (path, entry) in layout.entries() {
            add(&root.join(path), entry)?;
        }
        Ok(root)
    };
    let doing = format!("write to {} (TMPDIR moves it)", folder.display());
    fill().map_err(|error| Error::os(doing, error))
}

/// A device with the process's identity, which takes no port and records nothing.
fn open_quietly() -> Result<Device> {
    let given = Settings::from_env().map_err(|error| Error::invalid(error.to_string()))?;
    // Closing an io_uring would interrupt one of the program's later system calls.
    let mut settings = Settings::default()
        .with_link(Link::Shm)
        .with_io(Io::Sockets);
    (settings.addr, settings.card) = (given.addr, given.card);
    Device::open(&settings)
}

/// Makes sure that `folder` exists and that only `user` can change it, and returns its real path.
fn own_folder(folder: &Path, user: u32) -> io::Result<PathBuf> {
    unless_present(DirBuilder::new().mode(0o755).create(folder))?;
    let found = folder.symlink_metadata()?;
    if !found.is_dir() || found.uid() != user || found.mode() & 0o022 != 0 {
        return Err(io::Error::other("it is not this user's own folder"));
    }
    folder.canonicalize()
}

/// Each entry appears whole, and comes back if a cleaner of old files has removed it.
fn add(path: &Path, entry: &Entry) -> io::Result<()> {
    if path.symlink_metadata().is_ok() {
        return Ok(());
    }
    let mut folders = DirBuilder::new();
    let folder = path.parent().ok_or(ErrorKind::NotFound)?;
    folders.recursive(true).mode(0o755).create(folder)?;
    match entry {
        Entry::Link(target) => unless_present(symlink(target, path)),
        Entry::Line(text) => {
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            writeln!(draft, "{text}")?;
            (draft.as_file()).set_permissions(Permissions::from_mode(0o444))?;
            fs::rename(draft.keep()?.1, path)
        }
    }
}

fn unless_present(creation: io::Result<()>) -> io::Result<()> {
    match creation {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}
