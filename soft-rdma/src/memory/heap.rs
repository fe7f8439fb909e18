//! The memory that the device hands out, which same-host peers can map.
//!
//! It is one sparse file, passed to each peer once. Arena `n` is the bytes from `2^n` to `2^(n+1)`,
//! mapped on first use, so an offset alone says which mapping it lies in.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::OnceLock;

use provider::{Error, Result};
use rustix::fs::{FallocateFlags, fallocate};

use super::Directory;
use crate::os::{Descriptor, Mapping, sealed_memfd};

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

pub struct Heap {
    arenas: Arenas,
    /// The lengths of the free ranges by their offsets. None crosses from one arena to the next.
    free: BTreeMap<u64, u64>,
}

impl Heap {
    pub fn new() -> Result<Self> {
        let file = sealed_memfd("farside-heap", 1 << (FIRST + COUNT as u32))?;
        let free = (FIRST..)
            .take(COUNT)
            .map(|order| (1 << order, 1 << order))
            .collect();
        Ok(Self {
            arenas: Arenas::new(file),
            free,
        })
    }

    pub fn file(&self) -> &Descriptor {
        &self.arenas.file
    }

    /// Zeroed pages, which take no memory until they are touched.
    pub fn allocate(&mut self, len: usize) -> Result<NonNull<u8>> {
        let needed = whole_pages(len);
        let Some((&offset, &size)) = self.free.iter().find(|&(_, &size)| size >= needed) else {
            let reason = format!(
                "cannot allocate {len} bytes: soft0 holds 1 TiB, at most 512 GiB in one piece"
            );
            return Err(Error::new(libc::ENOMEM, reason));
        };
        let address = self.arenas.map(offset, needed)?;
        self.free.remove(&offset);
        if size > needed {
            self.free.insert(offset + needed, size - needed);
        }
        Ok(address)
    }

    pub fn free(&mut self, address: NonNull<u8>, len: usize) {
        let Some(mut offset) = self.offset_of(address.as_ptr(), len) else {
            return;
        };
        let mut size = whole_pages(len);
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        if fallocate(self.file(), punch, offset, size).is_err() {
            // The pages are not zero, so they cannot be handed out again.
            return;
        }
        if !(offset + size).is_power_of_two() {
            size += self.free.remove(&(offset + size)).unwrap_or(0);
        }
        if let Some((&before, &length)) = self.free.range(..offset).next_back()
            && before + length == offset
            && !offset.is_power_of_two()
        {
            (offset, size) = (before, size + length);
        }
        self.free.insert(offset, size);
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
        let lengths = [1, 16 << 20, 5000, 8 << 20, 40 << 20];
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
    fn too_much_is_refused_with_the_limit() {
        let error = Heap::new().unwrap().allocate(usize::MAX).unwrap_err();
        assert_eq!(error.errno, libc::ENOMEM);
        assert!(error.reason.contains("512 GiB"));
    }
}
