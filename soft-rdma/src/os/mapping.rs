//! Shared memory that has no name, takes no `/dev/shm` space and vanishes with its last user.

use std::os::fd::AsFd;
use std::ptr::NonNull;

use provider::{Error, Result};
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::Resource;

use super::{Descriptor, Doing, limit, placement};

/// Fails where making a file that long would have the kernel kill the process.
pub fn check_file_size(len: u64) -> rustix::io::Result<()> {
    match len <= limit(Resource::Fsize) {
        true => Ok(()),
        false => Err(rustix::io::Errno::FBIG),
    }
}

/// A sparse file in memory whose size nobody can change, so that no mapping of it can fault.
pub fn sealed_memfd(name: &str, len: u64) -> Result<Descriptor> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = Descriptor::new(fs::memfd_create(name, flags).doing("make shared memory")?);
    check_file_size(len)
        .and_then(|()| fs::ftruncate(&file, len))
        .doing("size shared memory")?;
    let seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
    fs::fcntl_add_seals(&file, seals).doing("seal shared memory")?;
    Ok(file)
}

/// Part of a sealed file, mapped for reading and writing. It is left out of core dumps, and faults in forked children.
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
        let start = placement::reserve(len).doing("map shared memory")?;
        let (mapping, address) = (Self { start, len }, start.as_ptr().cast());
        let (protection, flags) = (
            ProtFlags::READ | ProtFlags::WRITE,
            MapFlags::SHARED | MapFlags::FIXED,
        );
        // SAFETY: it replaces only the addresses that were just reserved.
        unsafe { mm::mmap(address, len, protection, flags, file, offset) }
            .doing("map shared memory")?;
        for advice in [Advice::LinuxDontFork, Advice::LinuxDontDump] {
            // SAFETY: the range is this mapping, and neither advice changes its contents.
            unsafe { mm::madvise(address, len, advice) }.doing("advise on shared memory")?;
        }
        // SAFETY: dropping the mapping ends the tracking.
        unsafe { runtime::fork::track(start, len, runtime::fork::Memory::Shared) };
        Ok(mapping)
    }

    /// Zeroed memory that is no file's, and is otherwise like any other.
    pub fn private(len: usize) -> Result<Self> {
        let start = placement::map_private(len).doing(&format!("map {len} bytes"))?;
        Ok(Self { start, len })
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
        runtime::fork::untrack(self.start);
        // SAFETY: the range is this mapping, and its owner has ended every use of it.
        unsafe { placement::unmap(self.start, self.len) };
    }
}
