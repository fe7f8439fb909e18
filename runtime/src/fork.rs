//! What a forked child finds in place of memory that the kernel does not copy for it: a copy taken at
//! the fork, or else addresses that fault. Left empty, they would soon hold its own allocations.
//!
//! The copy is made in the parent, whose later writes it must not show. That takes about as long as
//! the kernel's own copying of the pages that a card has pinned.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::os::fd::RawFd;
use std::ptr::{self, NonNull};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

/// A kind of memory, which says what a child gets.
#[derive(Clone, Copy)]
pub enum Memory {
    /// A shared mapping with `MADV_DONTFORK`, which faults in the child.
    Shared,
    /// The same, but the child has a copy of the front.
    SharedFile {
        /// The mapped file.
        file: RawFd,
        /// Where the mapping starts in it.
        offset: u64,
        /// The length of the front, in whole pages.
        used: usize,
    },
    /// Private memory, parts of which libibverbs keeps from children. The child has a copy.
    Pinned,
}

struct Range {
    len: usize,
    memory: Memory,
    /// During a fork, the address and length of its copy.
    copy: Option<(usize, usize)>,
}

/// By their addresses.
type Ranges = BTreeMap<usize, Range>;

static RANGES: Mutex<Ranges> = Mutex::new(Ranges::new());

thread_local! {
    /// The lock, from before a fork until after it.
    static HELD: Cell<Option<ManuallyDrop<MutexGuard<'static, Ranges>>>> = const { Cell::new(None) };
}

fn ranges() -> MutexGuard<'static, Ranges> {
    RANGES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Sees to the mapping of `len` bytes at `start` in every later fork. It replaces an earlier call for it.
///
/// # Safety
/// The mapping, and any file, must stay as `memory` says until [`untrack`].
pub unsafe fn track(start: NonNull<u8>, len: usize, memory: Memory) {
    static REGISTER: Once = Once::new();
    // SAFETY: the child's handler makes only system calls, and releases what its own thread holds.
    REGISTER.call_once(|| unsafe {
        libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child));
    });
    let range = Range {
        len,
        memory,
        copy: None,
    };
    ranges().insert(start.as_ptr().expose_provenance(), range);
}

/// Ends any tracking of the mapping at `start`.
pub fn untrack(start: NonNull<u8>) {
    ranges().remove(&start.addr().get());
}

fn at(address: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address)
}

const ANONYMOUS: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// The bytes of memory that the machine has.
pub fn physical_memory() -> usize {
    // SAFETY: the calls take no pointers.
    let [pages, size] =
        [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
    (pages as usize).saturating_mul(size as usize)
}

impl Range {
    /// A shared mapping is inherited during a fork, so that nothing takes its place before [`in_child`] does.
    fn advise(&self, start: usize, advice: c_int) {
        if !matches!(self.memory, Memory::Pinned) {
            // SAFETY: the range is mapped, and advice about forks changes no contents.
            unsafe { libc::madvise(at(start), self.len, advice) };
        }
    }

    /// Copies what a child should see, if that takes at most `budget` bytes, and lowers that.
    fn take_copy(&mut self, start: usize, budget: &mut usize) -> Option<()> {
        let (len, cost) = match self.memory {
            Memory::Shared => return None,
            Memory::Pinned => (self.len, self.len),
            Memory::SharedFile { file, offset, used } => {
                (used, extents(file, offset, used).map(|(_, len)| len).sum())
            }
        };
        *budget = budget.checked_sub(cost)?;
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let copy = unsafe { libc::mmap(ptr::null_mut(), len, protection, ANONYMOUS, -1, 0) };
        if copy == libc::MAP_FAILED {
            return None;
        }
        self.copy = Some((copy.expose_provenance(), len));
        // SAFETY: both are mapped for `len` bytes. Peers may write meanwhile, so libc does the copying.
        let fill = |(from, len)| unsafe {
            libc::memmove(copy.byte_add(from), at(start + from), len);
        };
        match self.memory {
            // Reading a hole would give it memory.
            Memory::SharedFile { file, offset, .. } => extents(file, offset, len).for_each(fill),
            _ => fill((0, len)),
        }
        Some(())
    }
}

/// The start and length of each part that is no hole, among the `len` bytes at `offset` of `file`.
fn extents(file: RawFd, offset: u64, len: usize) -> impl Iterator<Item = (usize, usize)> {
    let seek = move |from: usize, whence| {
        // SAFETY: it moves only the file's position, which nothing uses.
        let found = unsafe { libc::lseek(file, (offset + from as u64) as _, whence) };
        Some(len.min((u64::try_from(found).ok()? - offset) as usize))
    };
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = seek(end, libc::SEEK_DATA).filter(|&start| start < len)?;
        end = seek(start, libc::SEEK_HOLE)?;
        Some((start, end - start))
    })
}

extern "C" fn prepare() {
    let _ignored = crate::sanitizer::ignore();
    let mut ranges = ranges();
    // A larger copy could have the parent killed, for a child that may only mean to `exec`.
    let mut budget = physical_memory() / 4;
    for (&start, range) in ranges.iter_mut() {
        range.take_copy(start, &mut budget);
        range.advise(start, libc::MADV_DOFORK);
    }
    HELD.set(Some(ManuallyDrop::new(ranges)));
}

extern "C" fn in_parent() {
    let mut held = HELD.take().map(ManuallyDrop::into_inner);
    for (&start, range) in held.iter_mut().flat_map(|ranges| ranges.iter_mut()) {
        range.advise(start, libc::MADV_DONTFORK);
        if let Some((copy, len)) = range.copy.take() {
            // SAFETY: only the child uses the copy.
            unsafe { libc::munmap(at(copy), len) };
        }
    }
}

extern "C" fn in_child() {
    let Some(mut held) = HELD.take().map(ManuallyDrop::into_inner) else {
        return;
    };
    // What replaces them is ordinary memory, which the kernel copies for any grandchild.
    let ranges = ManuallyDrop::new(std::mem::take(&mut *held));
    for (&start, range) in ranges.iter() {
        // SAFETY: the range was tracked, so it is nothing else's, and the copy is no longer than it.
        unsafe {
            libc::mmap(
                at(start),
                range.len,
                libc::PROT_NONE,
                ANONYMOUS | libc::MAP_FIXED,
                -1,
                0,
            );
            if let Some((copy, len)) = range.copy {
                libc::mremap(
                    at(copy),
                    len,
                    len,
                    libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED,
                    at(start),
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_has_a_copy_of_pages_that_libibverbs_would_withhold() {
        const LEN: usize = 1 << 16;
        let mut status = 0;
        // SAFETY: the mapping outlives its tracking, and the child only reads it and leaves.
        unsafe {
            let pages = libc::mmap(
                ptr::null_mut(),
                LEN,
                libc::PROT_READ | libc::PROT_WRITE,
                ANONYMOUS,
                -1,
                0,
            );
            let start = NonNull::new(pages.cast::<u8>()).unwrap();
            start.write_bytes(7, LEN);
            assert_eq!(libc::madvise(pages, LEN, libc::MADV_DONTFORK), 0);
            track(start, LEN, Memory::Pinned);
            match libc::fork() {
                0 => libc::_exit(start.add(LEN - 1).read_volatile().into()),
                child => libc::waitpid(child, &mut status, 0),
            };
            untrack(start);
        }
        assert!(
            libc::WIFEXITED(status) && libc::WEXITSTATUS(status) == 7,
            "{status:#x}"
        );
    }
}
