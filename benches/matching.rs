//! What matching costs against the depth of the queues, with and without wildcards.
//!
//! One rank sends to itself, so no device is involved. Each figure is for a whole batch; the
//! throughput is in messages. The memory that deep queues take is printed first.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, Throughput};
use mpi_shim::engine::{
    ContextId, Engine, Envelope, Lent, LentMut, MatchTag, RequestId, SendMode, WorldRank,
};
use mpi_shim::pmi::InMemory;

const DEEP: [u32; 2] = [100_000, 1_000_000];
static PAYLOAD: u64 = 7;

/// Counts the bytes in use.
struct Counting(AtomicUsize);

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(layout.size(), Relaxed);
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static HEAP: Counting = Counting(AtomicUsize::new(0));

struct Rank {
    engine: Engine,
    /// Where every message lands.
    sink: Box<u64>,
    requests: Vec<RequestId>,
}

impl Rank {
    fn new() -> Self {
        let settings = verbs::Settings::default().with_device("soft0".into());
        let engine = Engine::start(&settings, Box::new(InMemory::alone())).unwrap();
        Self {
            engine,
            sink: Box::new(0),
            requests: Vec::new(),
        }
    }

    fn send(&mut self, tag: u32) {
        let to = envelope(WorldRank(0), tag);
        // SAFETY: the payload is static.
        let request = unsafe {
            self.engine.lock().isend(
                to,
                Lent::new((&raw const PAYLOAD).cast(), 8),
                SendMode::Standard,
            )
        };
        self.requests.push(request);
    }

    fn receive(&mut self, source: WorldRank, tag: u32) {
        // SAFETY: the sink outlives the engine's use of it, and only this thread makes progress.
        let request = unsafe {
            self.engine.lock().irecv(
                envelope(source, tag),
                LentMut::new((&raw mut *self.sink).cast(), 8),
            )
        };
        self.requests.push(request);
    }

    fn finish(&mut self) {
        let mut core = self.engine.lock();
        assert!(
            self.requests
                .drain(..)
                .all(|request| core.take(request).is_some())
        );
    }

    /// Receives wait, and messages come in the opposite order.
    fn posted(&mut self, depth: u32, source: WorldRank) {
        (0..depth).for_each(|tag| self.receive(source, tag));
        (0..depth).rev().for_each(|tag| self.send(tag));
        self.finish();
    }

    /// Messages wait, and receives come in the opposite order. Returns the heap's size in between.
    fn unexpected(&mut self, depth: u32, source: WorldRank) -> usize {
        (0..depth).for_each(|tag| self.send(tag));
        self.receive(source, depth - 1);
        let heap = HEAP.0.load(Relaxed);
        (0..depth - 1)
            .rev()
            .for_each(|tag| self.receive(source, tag));
        self.finish();
        heap
    }
}

fn envelope(peer: WorldRank, tag: u32) -> Envelope {
    Envelope {
        peer,
        context: ContextId(0),
        tag: MatchTag(tag),
    }
}

fn main() {
    for depth in DEEP {
        let mut rank = Rank::new();
        let before = HEAP.0.load(Relaxed);
        let each = (rank.unexpected(depth, WorldRank(0)) - before) / depth as usize;
        println!("{depth} unexpected messages of 8 bytes reserve {each} bytes each");
    }

    let mut criterion = Criterion::default()
        .sample_size(10)
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    let mut group = criterion.benchmark_group("matching");
    for depth in [1, 64, 4096].into_iter().chain(DEEP) {
        group.throughput(Throughput::Elements(depth.into()));
        for (name, source) in [("exact", WorldRank(0)), ("any_source", WorldRank::ANY)] {
            let mut rank = Rank::new();
            let id = |queue| BenchmarkId::new(format!("{queue}/{name}"), depth);
            group.bench_function(id("posted"), |bencher| {
                bencher.iter(|| rank.posted(depth, source))
            });
            group.bench_function(id("unexpected"), |bencher| {
                bencher.iter(|| rank.unexpected(depth, source))
            });
        }
    }
    group.finish();
    criterion.final_summary();
}
