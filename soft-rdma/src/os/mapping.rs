//! Shared memory that has no name, takes no `/dev/shm` space and vanishes with its last user.

use std::os::fd::AsFd;
use std::ptr::{self, NonNull};

use provider::{Error, Result};
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use super::{Descriptor, Doing};

/// A sparse file in memory whose size nobody can change, so that no mapping of it can fault.
pub fn sealed_memfd(name: &str, len: u64) -> Result<Descriptor> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = Descriptor::new(fs::memfd_create(name, flags).doing("make shared memory")?);
    fs::ftruncate(&file, len).doing("size shared memory")?;
    let seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
    fs::fcntl_add_seals(&file, seals).doing("seal shared memory")?;
    Ok(file)
}

/// Part of a sealed file, mapped for reading and writing and absent from forked children.
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Mapping {}
// SAFETY: it gives out only its address.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn new(file: impl AsFd, offset: u64, len: usize) -> Result<Self> {
        let size = fs::fstat(&file).doing("inspect shared memory")?.st_size as u64;
        if size < offset + len as u64 {
            return Err(Error::invalid("shared memory is smaller than its layout"));
        }
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start = unsafe {
            mm::mmap(
                ptr::null_mut(),
                len,
                protection,
                MapFlags::SHARED,
                file,
                offset,
            )
        }
        .doing("map shared memory")?;
        let mapping = Self {
            start: NonNull::new(start.cast()).expect("mmap gives no null"),
            len,
        };
        for advice in [Advice::LinuxDontFork, Advice::LinuxDontDump] {
            // SAFETY: the range is this mapping, and neither advice changes its contents.
            unsafe { mm::madvise(start, len, advice) }.doing("advise on shared memory")?;
        }
        Ok(mapping)
    }

    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// Where `len` bytes at `address` lie in the mapping, if they all do.
    pub fn offset_of(&self, address: *const u8, len: usize) -> Option<usize> {
        let offset = address.addr().checked_sub(self.start.addr().get())?;
        (offset < self.len && len <= self.len - offset).then_some(offset)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping, and its owner has ended every use of it.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.len) };
    }
}
