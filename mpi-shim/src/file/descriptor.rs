//! One rank's system calls on an open file.

use std::fs::{self, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};

use super::mode::{Direction, Mode};
use super::name::Name;
use crate::base::{Lent, LentMut, locked};

pub(super) struct Descriptor {
    file: fs::File,
    inode: u64,
    /// Whether other hosts see a write only once it has been unlocked, and they have taken a lock.
    needs_locks: bool,
    has_written: AtomicBool,
    /// The threads of a rank share its locks on the file, so they take turns to hold one.
    turn: Mutex<()>,
}

/// A range of the file that nobody else has locked for a conflicting access.
pub(super) struct Locked<'a> {
    descriptor: &'a Descriptor,
    _turn: MutexGuard<'a, ()>,
}

/// Repeats a system call that a signal interrupts.
fn uninterrupted(mut call: impl FnMut() -> isize) -> io::Result<usize> {
    loop {
        match usize::try_from(call()).map_err(|_| io::Error::last_os_error()) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

impl Descriptor {
    /// Opens the file for ranks that may be on several hosts. A new file gets `permissions`.
    pub fn open(name: &Name, mode: Mode, permissions: u32, spans_hosts: bool) -> io::Result<Self> {
        let file = OpenOptions::new()
            .read(!mode.contains(Mode::WRITE_ONLY))
            .write(!mode.contains(Mode::READ_ONLY))
            .create(mode.contains(Mode::CREATE))
            .create_new(mode.contains(Mode::CREATE | Mode::EXCLUSIVE))
            .mode(permissions)
            .open(name.path())?;
        let file = fs::File::from(runtime::streams::lift(file.into()));
        let metadata = file.metadata()?;
        if metadata.is_dir() {
            return Err(io::Error::from_raw_os_error(libc::EISDIR));
        }
        let may_go_stale = spans_hosts && !mode.contains(Mode::READ_ONLY);
        Ok(Self {
            needs_locks: may_go_stale
                && rustix::fs::fstatfs(&file)?.f_type == rustix::fs::NFS_SUPER_MAGIC,
            inode: metadata.ino(),
            has_written: false.into(),
            turn: Mutex::default(),
            file,
        })
    }

    pub fn inode(&self) -> u64 {
        self.inode
    }

    /// Fills `room` from `offset` on, and returns how much of it came before the end of the file.
    pub fn read_at(&self, offset: u64, room: LentMut) -> io::Result<usize> {
        let mut done = 0;
        while done < room.len() {
            let (rest, at) = (room.skip(done), (offset + done as u64) as i64);
            // SAFETY: the call writes only to bytes that are lent.
            match uninterrupted(|| unsafe {
                libc::pread(self.file.as_raw_fd(), rest.as_ptr().cast(), rest.len(), at)
            })? {
                0 => break,
                len => done += len,
            }
        }
        Ok(done)
    }

    /// Writes all of `data` at `offset`. After a short write, the next one gives the reason.
    pub fn write_at(&self, offset: u64, data: Lent) -> io::Result<()> {
        self.has_written.store(true, Relaxed);
        let mut done = 0;
        while done < data.len() {
            let (rest, at) = (data.skip(done), (offset + done as u64) as i64);
            // SAFETY: the call reads only bytes that are lent.
            match uninterrupted(|| unsafe {
                libc::pwrite(self.file.as_raw_fd(), rest.as_ptr().cast(), rest.len(), at)
            })? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                len => done += len,
            }
        }
        Ok(())
    }

    pub fn size(&self) -> io::Result<u64> {
        // Without a lock, NFS may answer from its cache.
        let _lock = self.lock(|| 0..1, Direction::Write, false)?;
        Ok(self.file.metadata()?.len())
    }

    pub fn set_size(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    /// Reserves room on the disk for the first `size` bytes.
    pub fn preallocate(&self, size: u64) -> io::Result<()> {
        if size == 0 {
            return Ok(());
        }
        loop {
            // SAFETY: the call takes only numbers.
            match unsafe { libc::posix_fallocate(self.file.as_raw_fd(), 0, size as i64) } {
                0 => return Ok(()),
                libc::EINTR => {}
                errno => return Err(io::Error::from_raw_os_error(errno)),
            }
        }
    }

    /// Returns once what was written is on the disk.
    pub fn sync(&self) -> io::Result<()> {
        match self.file.sync_all() {
            // A device such as `/dev/null` has nothing to sync.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(()),
            outcome => outcome,
        }
    }

    /// Fails if the system has lost data that it had accepted. A network file system writes all the
    /// rest first, and a local one does not wait for its disk.
    pub fn close(self) -> io::Result<()> {
        let written = match self.has_written.load(Relaxed) {
            true => self.check_write_back(),
            false => Ok(()),
        };
        // SAFETY: the descriptor is owned, and is not used again.
        match unsafe { libc::close(self.file.into_raw_fd()) } {
            0 => written,
            _ => written.and(Err(io::Error::last_os_error())),
        }
    }

    /// How the writes to the disk that have begun end. A local file system's `close` does not say.
    fn check_write_back(&self) -> io::Result<()> {
        let (file, waits) = (self.file.as_raw_fd(), libc::SYNC_FILE_RANGE_WAIT_BEFORE);
        // SAFETY: the call takes only numbers.
        let outcome =
            uninterrupted(|| unsafe { libc::sync_file_range(file, 0, 0, waits) } as isize);
        match outcome.as_ref().map_err(io::Error::raw_os_error) {
            Err(Some(libc::EIO | libc::ENOSPC | libc::EDQUOT)) => outcome.map(drop),
            // Any other error means that the call does not apply, as on a device.
            _ => Ok(()),
        }
    }

    /// Locks the bytes that `range` gives, if the access `is_atomic` or the file system needs that.
    pub fn lock(
        &self,
        range: impl FnOnce() -> Range<u64>,
        direction: Direction,
        is_atomic: bool,
    ) -> io::Result<Option<Locked<'_>>> {
        if !is_atomic && !self.needs_locks {
            return Ok(None);
        }
        let _turn = locked(&self.turn);
        let kind = match direction {
            Direction::Read => libc::F_RDLCK,
            Direction::Write => libc::F_WRLCK,
        };
        self.set_lock(kind, range())?;
        let descriptor = self;
        Ok(Some(Locked { descriptor, _turn }))
    }

    /// An empty range stands for everything from its start on.
    fn set_lock(&self, kind: i32, range: Range<u64>) -> io::Result<()> {
        let lock = libc::flock {
            l_type: kind as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: range.start as i64,
            l_len: (range.end - range.start) as i64,
            l_pid: 0,
        };
        // SAFETY: the call only reads `lock`.
        let set = || unsafe { libc::fcntl(self.file.as_raw_fd(), libc::F_OFD_SETLKW, &lock) };
        uninterrupted(|| set() as isize).map(drop)
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        // A write that fails as it is flushed here is reported by the next sync or close.
        let _ = self.descriptor.set_lock(libc::F_UNLCK, 0..0);
    }
}
