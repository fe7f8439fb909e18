//! Chooses addresses for the device's own memory that no region covers.
//!
//! A C program may unmap memory that is still registered. If the device's rings or buffers took its
//! place, a peer's WRITE would land in them, and not end in an access error.

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::BTreeMap;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::io::Result;
use rustix::mm::{self, MapFlags, ProtFlags};

#[derive(Default)]
struct Regions {
    /// Their lengths, by their addresses and keys.
    lengths: BTreeMap<(usize, u32), usize>,
    longest: usize,
}

/// Null until the first region, and again in a forked child, where the lock may be held for ever.
static REGIONS: AtomicPtr<Mutex<Regions>> = AtomicPtr::new(ptr::null_mut());

fn regions() -> Option<MutexGuard<'static, Regions>> {
    // SAFETY: what is stored there is never freed.
    let regions = unsafe { REGIONS.load(Acquire).as_ref() }?;
    Some(regions.lock().unwrap_or_else(PoisonError::into_inner))
}

pub fn add_region(start: usize, key: u32, len: usize) {
    if REGIONS.load(Acquire).is_null() {
        // A thread that loses this race leaks an empty table.
        let _ =
            REGIONS.compare_exchange(ptr::null_mut(), Box::leak(Box::default()), AcqRel, Acquire);
    }
    if let Some(mut regions) = regions() {
        regions.lengths.insert((start, key), len);
        regions.longest = regions.longest.max(len);
    }
}

pub fn remove_region(start: usize, key: u32) {
    regions().and_then(|mut regions| regions.lengths.remove(&(start, key)));
}

pub(super) fn forget_regions() {
    REGIONS.store(ptr::null_mut(), Relaxed);
}

fn is_covered(start: usize, len: usize) -> bool {
    regions().is_some_and(|regions| {
        let near = (start.saturating_sub(regions.longest), 0)..(start + len, 0);
        regions
            .lengths
            .range(near)
            .any(|(&(first, _), len)| first + len > start)
    })
}

/// Takes `len` bytes of addresses, which fault until something is mapped over them.
pub fn reserve(len: usize) -> Result<NonNull<u8>> {
    let len = len.next_multiple_of(rustix::param::page_size());
    let mut size = len;
    loop {
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let area = unsafe {
            mm::mmap_anonymous(ptr::null_mut(), size, ProtFlags::empty(), MapFlags::PRIVATE)
        }?;
        let slack = size - len;
        // The kernel offers the same hole again until it is too small. Then one end sticks out of it.
        let free_end = [0, slack]
            .into_iter()
            .find(|at| !is_covered(area.addr() + at, len));
        let (unused, unused_len) = match free_end {
            Some(0) => (len, slack),
            Some(_) => (0, slack),
            None => (0, size),
        };
        if unused_len > 0 {
            // SAFETY: it is part of the area, which nothing has used.
            unsafe { mm::munmap(area.wrapping_byte_add(unused), unused_len) }?;
        }
        if let Some(start) = free_end.and_then(|at| NonNull::new(area.wrapping_byte_add(at))) {
            return Ok(start.cast());
        }
        size = size.saturating_mul(2);
    }
}

/// Private, zeroed pages.
pub fn map_private(len: usize) -> Result<NonNull<u8>> {
    let start = reserve(len)?;
    let (protection, flags) = (
        ProtFlags::READ | ProtFlags::WRITE,
        MapFlags::PRIVATE | MapFlags::FIXED,
    );
    // SAFETY: it replaces, or gives back, only the addresses that were just reserved.
    unsafe {
        mm::mmap_anonymous(start.as_ptr().cast(), len, protection, flags)
            .inspect_err(|_| unmap(start, len))
    }?;
    Ok(start)
}

/// # Safety
/// The range must be the caller's mapping, and is not used again.
pub unsafe fn unmap(start: NonNull<u8>, len: usize) {
    // SAFETY: the caller's promise. A failure only leaks the range.
    let _ = unsafe { mm::munmap(start.as_ptr().cast(), len) };
}

/// The allocator for a library that calls [`crate::guard_registered_memory`]. Blocks that `malloc`
/// might map afresh never take the place of registered memory.
pub struct GuardedAllocator;

/// Half of glibc's least threshold for mapping a block.
const LARGE: usize = 64 << 10;

fn is_large(layout: Layout) -> bool {
    layout.size() >= LARGE && layout.align() <= 4096
}

// SAFETY: a layout always picks the same of two allocators, and mappings are aligned to a page. The
// table of regions makes only small allocations, so its lock is never taken twice.
unsafe impl GlobalAlloc for GuardedAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match is_large(layout) {
            true => map_private(layout.size()).map_or(ptr::null_mut(), NonNull::as_ptr),
            // SAFETY: the caller's promise.
            false => unsafe { System.alloc(layout) },
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, and a new mapping holds zeros.
        unsafe {
            match is_large(layout) {
                true => self.alloc(layout),
                false => System.alloc_zeroed(layout),
            }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise that the block came from `alloc` with this layout.
        unsafe {
            match is_large(layout) {
                true => unmap(NonNull::new_unchecked(block), layout.size()),
                false => System.dealloc(block, layout),
            }
        }
    }
}
