//! The data path allocates nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use verbs::{Access, Request};

struct Counting;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

// SAFETY: it passes every call on.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn steady_posting_and_polling_allocate_nothing() {
    let (mut a, mut b) = crate::pair();
    let target = b.pd.allocate_exposed(64, Access::REMOTE_WRITE).unwrap();
    let mut buffers = (a.pd.allocate(64).unwrap(), b.pd.allocate(64).unwrap());
    let mut batch = Vec::with_capacity(2);
    for round in 0..1000 {
        if round == 500 {
            ALLOCATIONS.set(0);
        }
        b.qp.recv(0, buffers.1).unwrap();
        batch.push(Request::write(b"inline", target.remote()).unsignalled());
        batch.push(Request::send(buffers.0));
        a.qp.post_batch(&mut batch).unwrap();
        let take = |peer: &mut verbs::Peer| peer.complete().unwrap().into_buffer().unwrap();
        let received = take(&mut b);
        buffers = (take(&mut a), received);
    }
    assert_eq!(ALLOCATIONS.get(), 0);
}
