//! A lock-free table from integer handles to objects.
//!
//! A handle keeps MPICH's six high bits for its kind; below them come a generation and an index.
//! A slot stores the handle that is live in it, so one comparison refuses a null, freed, foreign
//! or made-up handle. Slots never move and are never unmapped.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};

const INDEX_BITS: u32 = 22;
const INDEX_MASK: u32 = (1 << INDEX_BITS) - 1;
const GENERATION_MASK: u32 = 0xf << INDEX_BITS;
/// Set in every handle that is not predefined.
const ALLOCATED: u32 = 0xc000_0000;
/// Predefined handles have indices below this; a datatype's holds its size.
const FIRST_ALLOCATED: u32 = 0x2400;
const CHUNK_SLOTS: usize = 1024;
const CHUNKS: usize = (1 << INDEX_BITS) / CHUNK_SLOTS;

/// How many objects of one kind can be live at once.
pub const CAPACITY: u32 = INDEX_MASK + 1 - FIRST_ALLOCATED;

/// All zeros is a vacant slot, but for the first of a table.
#[repr(C)]
struct Slot<T> {
    /// The live handle, or else a number with another slot's index. Storing it publishes `value`.
    handle: AtomicU32,
    /// While the slot is on the free list: the handle that the next free slot will have, or 0.
    next_free: AtomicU32,
    value: UnsafeCell<MaybeUninit<T>>,
}

impl<T> Slot<T> {
    /// # Safety
    /// It is vacant, and no other thread is filling it.
    #[inline(always)]
    unsafe fn fill(&self, handle: u32, value: T) {
        // SAFETY: nobody reads the value before the handle is stored.
        unsafe { (*self.value.get()).write(value) };
        self.handle.store(handle, Release);
    }
}

/// Stand-ins for slots, which only their `handle` is ever read of.
static NO_SLOTS: [AtomicU32; 2] = [AtomicU32::new(0), AtomicU32::new(1)];

/// The slot that was last found for each low byte of a handle, which spares the walk through the chunks.
/// Until then, it is a stand-in whose handle has another low byte.
pub struct Shortcuts<T>([AtomicPtr<Slot<T>>; 256]);

impl<T: Send + Sync> Shortcuts<T> {
    pub const fn new() -> Self {
        let mut slots = [const { AtomicPtr::new((&raw const NO_SLOTS[0]).cast_mut().cast()) }; 256];
        slots[0] = AtomicPtr::new((&raw const NO_SLOTS[1]).cast_mut().cast());
        Self(slots)
    }

    /// As [`Table::get`].
    #[inline(always)]
    pub fn get(&self, table: &'static Table<T>, handle: i32) -> Option<&T> {
        let shortcut = &self.0[usize::from(handle as u8)];
        let mut slot = shortcut.load(Acquire);
        // SAFETY: it points to a stand-in or to a slot, which begins with its handle and never goes.
        if unsafe { &*slot.cast::<AtomicU32>() }.load(Acquire) != handle.cast_unsigned() {
            std::hint::cold_path();
            slot = std::ptr::from_ref(table.live_slot(handle)?).cast_mut();
            shortcut.store(slot, Release);
        }
        // SAFETY: only a live slot holds a handle with the low byte of its shortcut. The rest is as for
        // `Table::get`.
        Some(unsafe { (*(*slot).value.get()).assume_init_ref() })
    }
}

/// The objects of one kind. All zeros, so that it takes no room in the library's file.
pub struct Table<T> {
    chunks: [AtomicPtr<Slot<T>>; CHUNKS],
    /// The low half is the handle that the first free slot will have, or 0. The high half counts
    /// changes, so that a pop cannot succeed on a list that changed and changed back.
    free: AtomicU64,
    /// How many slots have ever been handed out.
    used: AtomicU32,
    /// Whether only one thread at a time inserts and removes, so that none needs to lock the bus.
    is_serial: AtomicBool,
    objects: PhantomData<T>,
}

#[inline(always)]
pub fn is_predefined(handle: i32) -> bool {
    handle.cast_unsigned() & ALLOCATED != ALLOCATED
}

/// Whether `handle` is of the same kind as the null handle `null`.
pub fn is_of_kind(handle: i32, null: i32) -> bool {
    (handle ^ null).cast_unsigned() & !(ALLOCATED | GENERATION_MASK | INDEX_MASK) == 0
}

#[inline(always)]
fn free_list(previous: u64, first: u32) -> u64 {
    (previous >> 32).wrapping_add(1) << 32 | u64::from(first)
}

impl<T: Send + Sync> Table<T> {
    pub const fn new() -> Self {
        Self {
            chunks: [const { AtomicPtr::new(null_mut()) }; CHUNKS],
            free: AtomicU64::new(0),
            used: AtomicU32::new(0),
            is_serial: AtomicBool::new(false),
            objects: PhantomData,
        }
    }

    /// Makes insertion and removal cheaper, or safe for threads again.
    ///
    /// # Safety
    /// While it `is_serial`, and during the call that ends that, only one thread at a time uses it.
    pub unsafe fn set_serial(&self, is_serial: bool) {
        self.is_serial.store(is_serial, Relaxed);
    }

    /// Replaces the free list with what `change` makes of it, and returns the old one.
    #[inline(always)]
    fn change_free(&self, mut change: impl FnMut(u64) -> Option<u64>) -> Option<u64> {
        if !self.is_serial.load(Relaxed) {
            return self.free.fetch_update(AcqRel, Acquire, change).ok();
        }
        let list = self.free.load(Relaxed);
        self.free.store(change(list)?, Relaxed);
        Some(list)
    }

    #[inline(always)]
    fn slot(&self, handle: u32) -> Option<&Slot<T>> {
        let index = (handle & INDEX_MASK) as usize;
        let chunk = self.chunks[index / CHUNK_SLOTS].load(Acquire);
        // SAFETY: a chunk that is not null holds `CHUNK_SLOTS` slots, and is never freed.
        Some(unsafe { NonNull::new(chunk)?.add(index % CHUNK_SLOTS).as_ref() })
    }

    #[inline(always)]
    fn live_slot(&self, handle: i32) -> Option<&Slot<T>> {
        let handle = handle.cast_unsigned();
        let slot = self.slot(handle)?;
        (slot.handle.load(Acquire) == handle).then_some(slot)
    }

    /// Makes the chunk that holds `handle`'s slot, unless memory has run out.
    #[cold]
    fn grow(&self, handle: u32) -> Option<&Slot<T>> {
        let layout = Layout::new::<[Slot<T>; CHUNK_SLOTS]>();
        let place = &self.chunks[(handle & INDEX_MASK) as usize / CHUNK_SLOTS];
        // SAFETY: the layout is not empty.
        let chunk = unsafe { alloc_zeroed(layout) };
        // SAFETY: the chunk is null or holds slots, for which zeros are valid.
        let first = unsafe { chunk.cast::<Slot<T>>().as_ref() }?;
        first.handle.store(1, Relaxed);
        if place
            .compare_exchange(null_mut(), chunk.cast(), AcqRel, Acquire)
            .is_err()
        {
            // SAFETY: another thread's chunk won, so nobody has seen this one.
            unsafe { dealloc(chunk, layout) };
        }
        self.slot(handle)
    }

    /// The object behind `handle`, which stays there until [`Table::remove`].
    #[inline(always)]
    pub fn get(&self, handle: i32) -> Option<&T> {
        let slot = self.live_slot(handle)?;
        // SAFETY: a slot with a live handle holds a value; `remove`'s caller answers for the rest.
        Some(unsafe { (*slot.value.get()).assume_init_ref() })
    }

    /// Stores `value` under a new handle of the same kind as `null`. `None` if the table is full.
    #[inline(always)]
    pub fn insert(&self, null: i32, value: T) -> Option<i32> {
        // With nothing to drop on a panic, the value can be built in its slot.
        let value = ManuallyDrop::new(value);
        let Some((handle, slot)) = self.pop_free().or_else(|| self.unused(null)) else {
            drop(ManuallyDrop::into_inner(value));
            return None;
        };
        // SAFETY: each handle leaves the free list, or the count of used slots, to one caller.
        unsafe { slot.fill(handle, ManuallyDrop::into_inner(value)) };
        Some(handle.cast_signed())
    }

    /// Stores `value` under `handle`.
    ///
    /// # Safety
    /// The handle's slot is vacant, and no other thread is filling it.
    pub unsafe fn install(&self, handle: i32, value: T) -> Option<i32> {
        let bits = handle.cast_unsigned();
        let slot = self.slot(bits).or_else(|| self.grow(bits))?;
        // SAFETY: the caller's promise.
        unsafe { slot.fill(bits, value) };
        Some(handle)
    }

    #[inline(always)]
    fn pop_free(&self) -> Option<(u32, &Slot<T>)> {
        let mut popped = None;
        let pop = |list: u64| {
            let first = Some(list as u32).filter(|&handle| handle != 0)?;
            let (_, slot) = popped.insert((first, self.slot(first)?));
            Some(free_list(list, slot.next_free.load(Relaxed)))
        };
        self.change_free(pop).and(popped)
    }

    #[cold]
    fn unused(&self, null: i32) -> Option<(u32, &Slot<T>)> {
        let claim = |used| (used < CAPACITY).then_some(used + 1);
        let used = self.used.fetch_update(Relaxed, Relaxed, claim).ok()?;
        let handle = ALLOCATED | null.cast_unsigned() | (FIRST_ALLOCATED + used);
        Some((handle, self.slot(handle).or_else(|| self.grow(handle))?))
    }

    /// Takes the object out from behind `handle`.
    ///
    /// # Safety
    /// No other thread uses the handle, and no reference to its object is used afterwards.
    #[inline(always)]
    pub unsafe fn remove(&self, handle: i32) -> Option<T> {
        let slot = self.live_slot(handle)?;
        slot.handle.store(handle.cast_unsigned() ^ 1, Relaxed);
        // SAFETY: the slot was live, and is now ours alone.
        let value = unsafe { (*slot.value.get()).assume_init_read() };
        if !is_predefined(handle) {
            let bits = handle.cast_unsigned();
            let generation = bits.wrapping_add(1 << INDEX_BITS) & GENERATION_MASK;
            let push = |list: u64| {
                slot.next_free.store(list as u32, Relaxed);
                Some(free_list(list, bits & !GENERATION_MASK | generation))
            };
            self.change_free(push);
        }
        Some(value)
    }

    /// Every live handle.
    pub fn handles(&self) -> impl Iterator<Item = i32> {
        (0..FIRST_ALLOCATED + self.used.load(Relaxed)).filter_map(|index| {
            let handle = self.slot(index)?.handle.load(Acquire);
            (handle & INDEX_MASK == index).then_some(handle.cast_signed())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::{MPI_COMM_NULL, MPI_COMM_WORLD, MPI_GROUP_EMPTY};

    fn remove<T: Send + Sync>(table: &Table<T>, handle: i32) -> Option<T> {
        // SAFETY: each test thread removes only its own handles, and keeps no reference.
        unsafe { table.remove(handle) }
    }

    #[test]
    fn null_foreign_and_made_up_handles_are_refused() {
        let table = Table::new();
        // SAFETY: the table is empty and ours.
        unsafe { table.install(MPI_COMM_WORLD, "world") };
        assert_eq!(table.get(MPI_COMM_WORLD), Some(&"world"));
        for handle in [0, 1, -1, MPI_COMM_NULL, MPI_GROUP_EMPTY, i32::MAX, i32::MIN] {
            assert_eq!(table.get(handle), None);
        }
    }

    #[test]
    fn no_number_names_a_vacant_slot() {
        let table = Table::new();
        let freed = table.insert(MPI_COMM_NULL, 1).unwrap();
        remove(&table, freed);
        // SAFETY: the slot is vacant, and the table is ours.
        unsafe { table.install(MPI_COMM_WORLD + 7, 2) };
        assert!(
            (0..0x3000)
                .chain([freed ^ 1])
                .all(|handle| table.get(handle).is_none())
        );
        assert_eq!(table.handles().collect::<Vec<_>>(), [MPI_COMM_WORLD + 7]);
    }

    #[test]
    fn a_freed_handle_stays_dead_when_its_slot_is_reused() {
        let table = Table::new();
        let first = table.insert(MPI_COMM_NULL, 1).unwrap();
        assert_eq!(remove(&table, first), Some(1));
        let second = table.insert(MPI_COMM_NULL, 2).unwrap();
        assert_eq!((first ^ second).cast_unsigned() & INDEX_MASK, 0);
        assert_eq!((table.get(first), table.get(second)), (None, Some(&2)));
        assert_eq!(table.handles().collect::<Vec<_>>(), [second]);
    }

    #[test]
    fn a_shortcut_finds_only_live_handles() {
        static TABLE: Table<i32> = Table::new();
        let shortcuts = Shortcuts::new();
        let handles: Vec<_> = (0..600)
            .map(|value| TABLE.insert(MPI_COMM_NULL, value).unwrap())
            .collect();
        for (value, &handle) in (0..).zip(&handles) {
            assert_eq!(
                [(); 2].map(|()| shortcuts.get(&TABLE, handle)),
                [Some(&value); 2]
            );
        }
        for &handle in &handles {
            shortcuts.get(&TABLE, handle);
            remove(&TABLE, handle);
        }
        let mut dead = (0..512).chain(handles.iter().flat_map(|&handle| [handle, handle ^ 1]));
        assert!(dead.all(|handle| shortcuts.get(&TABLE, handle).is_none()));
    }

    #[test]
    fn a_full_table_refuses_until_a_slot_is_freed() {
        let table = Table::new();
        table.used.store(CAPACITY - 1, Relaxed);
        let last = table.insert(MPI_COMM_NULL, 1).unwrap();
        assert_eq!(table.insert(MPI_COMM_NULL, 2), None);
        remove(&table, last);
        assert!(table.insert(MPI_COMM_NULL, 3).is_some());
    }

    #[test]
    fn threads_never_share_a_slot() {
        let table = Table::new();
        std::thread::scope(|scope| {
            for thread in 0..4 {
                let table = &table;
                scope.spawn(move || {
                    for round in 0..20_000 {
                        let values = [0, 1, 2].map(|item| (thread, round, item));
                        let handles =
                            values.map(|value| table.insert(MPI_COMM_NULL, value).unwrap());
                        assert_eq!(handles.map(|handle| remove(table, handle).unwrap()), values);
                    }
                });
            }
        });
        assert!(table.used.load(Relaxed) <= 12);
    }
}
