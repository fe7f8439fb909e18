//! The memory that the device hands out, which same-host peers can map.
//!
//! It is one sparse file, passed to each peer once. Arena `n` is the bytes from `2^n` to `2^(n+1)`,
//! mapped on first use, so an offset alone says which mapping it lies in. The process's limits
//! may leave the file fewer arenas. What does not fit is then private memory, which packets reach.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::OnceLock;

use provider::{Error, Result};
use runtime::fork::{self, Memory};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::mm::{Advice, madvise};
use rustix::process::Resource;

use super::Directory;
use super::free_list::FreeList;
use crate::os::{Descriptor, Mapping, limit, sealed_memfd};

/// The first arena, of 16 MiB; the directory lies before it.
const FIRST: u32 = 24;
/// The last is of 512 GiB.
const COUNT: usize = 16;
const _: () = assert!(Directory::LEN <= 1 << FIRST);

/// A heap file, this process's or a peer's, and the arenas of it that are mapped.
pub struct Arenas {
    file: Descriptor,
    mapped: [OnceLock<Mapping>; COUNT],
}

impl Arenas {
    pub fn new(file: Descriptor) -> Self {
        Self {
            file,
            mapped: Default::default(),
        }
    }

    /// The address of `len` bytes at `offset` in the file, if they lie in one arena. It is mapped if it must be.
    #[inline(always)]
    pub fn map(&self, offset: u64, len: u64) -> Result<NonNull<u8>> {
        let order = (offset | 1).ilog2();
        let (size, within) = (1 << order, offset.wrapping_sub(1 << order));
        let arena = match self.mapped.get(order.wrapping_sub(FIRST) as usize) {
            Some(arena) if len <= size - within => match arena.get() {
                Some(arena) => arena,
                None => self.map_arena(arena, size)?,
            },
            _ => return Err(Error::invalid("the range lies in no arena")),
        };
        // SAFETY: `within` is less than the arena's size.
        Ok(unsafe { arena.start().add(within as usize) })
    }

    #[cold]
    fn map_arena<'a>(&self, arena: &'a OnceLock<Mapping>, size: u64) -> Result<&'a Mapping> {
        let mapping = Mapping::new(&self.file, size, size as usize)?;
        Ok(arena.get_or_init(|| mapping))
    }
}

/// A core dump gives memory to every page that it covers, so free ranges from this size are left
/// out. Leaving out each small one would use up the process's mappings.
const WORTH_OMITTING: u64 = 16 << 20;

pub struct Heap {
    arenas: Arenas,
    /// The file's length: a power of two, or zero if even the directory does not fit.
    len: u64,
    free: FreeList,
    /// Each arena's address, and how much of its front has ever been handed out.
    used: [Option<(NonNull<u8>, usize)>; COUNT],
    /// Freed pages that are zeroed and kept, as giving one to the kernel interrupts every core.
    spare_pages: arrayvec::ArrayVec<NonNull<u8>, 8>,
    /// What the file had no room for, by address.
    private: BTreeMap<NonNull<u8>, Mapping>,
}

// SAFETY: the pointers are to its own mappings, which any thread may use.
unsafe impl Send for Heap {}

impl Heap {
    pub fn new() -> Result<Self> {
        // Arenas take up to twice the addresses that are asked for, in every peer too.
        let addresses = (limit(Resource::As) / 16).max(2 << FIRST);
        Self::within(addresses.min(limit(Resource::Fsize)))
    }

    /// A heap whose file has at most `most` bytes.
    fn within(most: u64) -> Result<Self> {
        let order = (most | 1).ilog2().min(FIRST + COUNT as u32);
        let len = if order < FIRST { 0 } else { 1 << order };
        let mut free = FreeList::default();
        (FIRST..order).for_each(|arena| _ = free.give(1 << arena..2 << arena));
        Ok(Self {
            arenas: Arenas::new(sealed_memfd("farside-heap", len)?),
            len,
            free,
            used: [None; COUNT],
            spare_pages: Default::default(),
            private: BTreeMap::new(),
        })
    }

    pub fn file(&self) -> &Descriptor {
        &self.arenas.file
    }

    /// Whether the file can serve `shm` links.
    pub fn is_shared(&self) -> bool {
        self.len > 0
    }

    /// Zeroed pages, which take no memory until they are touched.
    pub fn allocate(&mut self, len: usize) -> Result<NonNull<u8>> {
        const LARGEST: u64 = 1 << (FIRST + COUNT as u32 - 1);
        let needed = whole_pages(len);
        if needed == whole_pages(1)
            && let Some(page) = self.spare_pages.pop()
        {
            return Ok(page);
        } else if let Some(offset) = self.free.take(needed) {
            match self.arenas.map(offset, needed) {
                Ok(address) => {
                    self.note_use(address, offset..offset + needed);
                    return Ok(address);
                }
                Err(_) => _ = self.free.give(offset..offset + needed),
            }
        } else if needed > LARGEST || self.len > LARGEST {
            let reason = format!(
                "cannot allocate {len} bytes: soft0 holds 1 TiB, at most 512 GiB in one piece"
            );
            return Err(Error::new(libc::ENOMEM, reason));
        }
        let mapping = Mapping::private(needed as usize)?;
        Ok(self
            .private
            .entry(mapping.start())
            .or_insert(mapping)
            .start())
    }

    /// Puts a part of the file, which is mapped at `address`, in core dumps and forked children.
    fn note_use(&mut self, address: NonNull<u8>, part: Range<u64>) {
        let (order, len) = (part.start.ilog2(), (part.end - part.start) as usize);
        // A larger one is mostly holes, and dumping it would use up the machine's memory.
        if len as u64 <= WORTH_OMITTING || len <= fork::physical_memory() {
            advise(address.as_ptr(), len, Advice::LinuxDoDump);
        }
        let (offset, within) = (1 << order, (part.start - (1 << order)) as usize);
        // SAFETY: the address is that far into its arena.
        let (start, used) = (unsafe { address.sub(within) }, within + len);
        let known = &mut self.used[(order - FIRST) as usize];
        if known.is_none_or(|(_, earlier)| earlier < used) {
            *known = Some((start, used));
            let file = self.file().raw();
            // SAFETY: the arena and the file last until the heap's `drop` says otherwise.
            unsafe {
                fork::track(
                    start,
                    offset as usize,
                    Memory::SharedFile { file, offset, used },
                )
            };
        }
    }

    pub fn free(&mut self, address: NonNull<u8>, len: usize) {
        let Some(offset) = self.offset_of(address.as_ptr(), len) else {
            return drop(self.private.remove(&address));
        };
        let size = whole_pages(len);
        if size == whole_pages(1) && self.spare_pages.try_push(address).is_ok() {
            // SAFETY: the page is the heap's again.
            return unsafe { address.write_bytes(0, size as usize) };
        }
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        if fallocate(self.file(), punch, offset, size).is_err() {
            // The pages are not zero, so they cannot be handed out again.
            return;
        }
        let Range { start, end } = self.free.give(offset..offset + size);
        if end - start >= WORTH_OMITTING {
            let first = address.as_ptr().wrapping_sub((offset - start) as usize);
            advise(first, (end - start) as usize, Advice::LinuxDontDump);
        }
    }

    /// Where a range lies in the file, if it lies in the heap.
    pub fn offset_of(&self, address: *const u8, len: usize) -> Option<u64> {
        self.arenas
            .mapped
            .iter()
            .zip(FIRST..)
            .find_map(|(arena, order)| {
                Some((1 << order) + arena.get()?.offset_of(address, len)? as u64)
            })
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        for (used, order) in self.used.into_iter().zip(FIRST..) {
            // SAFETY: the arena is still mapped, and its mapping's `drop` ends the tracking.
            used.inspect(|&(start, _)| unsafe { fork::track(start, 1 << order, Memory::Shared) });
        }
    }
}

/// Gives advice about core dumps, whose failure changes only them.
fn advise(start: *mut u8, len: usize, advice: Advice) {
    // SAFETY: such advice changes no contents.
    let _ = unsafe { madvise(start.cast(), len, advice) };
}

fn whole_pages(len: usize) -> u64 {
    let pages = len
        .max(1)
        .checked_next_multiple_of(rustix::param::page_size());
    pages.map_or(u64::MAX, |len| len as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_memory_merges_and_comes_back_zeroed() {
        let mut heap = Heap::new().unwrap();
        let fresh = heap.free.clone();
        let lengths = [100_000, 16 << 20, 5000, 8 << 20, 40 << 20];
        let pieces = lengths.map(|len| heap.allocate(len).unwrap());
        for order in [2, 0, 4, 1, 3] {
            // SAFETY: the piece is allocated.
            unsafe { pieces[order].write(7) };
            heap.free(pieces[order], lengths[order]);
        }
        assert_eq!(heap.free, fresh);
        // SAFETY: the piece is allocated.
        assert_eq!(unsafe { heap.allocate(1).unwrap().read() }, 0);
    }

    #[test]
    fn a_few_single_pages_are_kept_and_come_back_zeroed() {
        let mut heap = Heap::new().unwrap();
        for _ in 0..2 {
            for page in [(); 20].map(|()| heap.allocate(100).unwrap()) {
                // SAFETY: the whole page is allocated.
                assert_eq!(unsafe { page.add(4095).replace(7) }, 0);
                heap.free(page, 100);
            }
        }
        assert_eq!(heap.spare_pages.len(), 8);
    }

    #[test]
    fn what_a_short_file_has_no_room_for_is_private() {
        for (most, shared) in [(0, 0), (20 << 20, 0), (100 << 20, 3)] {
            let mut heap = Heap::within(most).unwrap();
            let pieces = [(); 5].map(|()| heap.allocate(16 << 20).unwrap());
            assert_eq!(
                (heap.is_shared(), heap.private.len()),
                (most > 0, 5 - shared)
            );
            pieces
                .into_iter()
                .for_each(|piece| heap.free(piece, 16 << 20));
            assert!(heap.private.is_empty());
        }
    }

    #[test]
    fn too_much_is_refused_with_the_limit() {
        let error = Heap::new().unwrap().allocate(usize::MAX).unwrap_err();
        assert_eq!(error.errno, libc::ENOMEM);
        assert!(error.reason.contains("512 GiB"));
    }
}
