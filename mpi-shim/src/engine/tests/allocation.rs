//! A steady stream of messages allocates nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use super::*;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the contract is the same.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_steady_ping_pong_allocates_nothing() {
    let ranks = run_threads(2, &soft0().with_progress(Progress::Poll), |engine| {
        engine.swap(0u8);
        engine
    });
    // One thread plays both ranks, so that how the threads are scheduled changes nothing.
    let (bytes, mut buffer) = (pattern(20_000, 0), vec![0; 20_000]);
    let mut allocations_in = |rounds: usize| {
        let before = ALLOCATIONS.get();
        for round in 0..rounds {
            let (len, is_expected) = ([0, 8, 200, 4096, 20_000][round % 5], round % 3 == 0);
            let (from, to) = (&ranks[round % 2], &ranks[1 - round % 2]);
            let mut post = || to.start_receive(at(from.me(), 0), &mut buffer);
            let receive = is_expected.then(&mut post);
            from.tell(at(to.me(), 0), &bytes[..len]);
            to.progress().unwrap();
            assert_eq!(to.wait(receive.unwrap_or_else(post)).unwrap().len, len);
        }
        ALLOCATIONS.get() - before
    };
    allocations_in(300);
    assert_eq!(allocations_in(3000), 0);
}
