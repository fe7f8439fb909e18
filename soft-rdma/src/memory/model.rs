//! Gates and hazards under `loom`, which tries every order that the memory model allows. Their own
//! source is compiled again here, with its atomics.
#![allow(clippy::duplicate_mod, reason = "the second copy has other atomics")]

#[path = "gate.rs"]
mod gate;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use loom::cell::UnsafeCell;
use loom::sync::atomic;
use loom::thread;

use self::gate::{Gate, Gates, Hazard};

/// `loom` takes SeqCst accesses for acquire and release ones, and knows only the fence.
fn after_seq_cst() {
    atomic::fence(SeqCst);
}

const OPEN: u64 = 7;

/// An owner's queue pair, and its key, which covers one of two pieces of memory.
#[derive(Default)]
struct Owner {
    qp: Gate,
    key: Gate,
    piece: atomic::AtomicUsize,
    hazard: Hazard,
    /// `loom` fails a model in which two accesses to one of these race.
    memory: [UnsafeCell<u32>; 2],
}

// SAFETY: `loom` checks every access to the cells.
unsafe impl Sync for Owner {}

impl Owner {
    fn open() -> Arc<Self> {
        let owner = Self::default();
        owner.qp.open(OPEN);
        owner.key.open(OPEN);
        Arc::new(owner)
    }

    fn add(&self, piece: usize, amount: u32) -> u32 {
        // SAFETY: `loom` checks that nothing races with it.
        self.memory[piece].with_mut(|word| unsafe { word.replace(*word + amount) })
    }

    /// Starts a requester that prepares a target and writes to it twice. It returns how many landed.
    fn requester(self: &Arc<Self>) -> thread::JoinHandle<u32> {
        let owner = self.clone();
        thread::spawn(move || {
            let [(qp_terms, qp), (key_terms, key)] = [owner.qp.read(), owner.key.read()];
            let piece = owner.piece.load(Acquire);
            let write = || {
                let _raised = owner.hazard.raise(1, &[qp, key])?;
                Some(owner.add(piece, 1))
            };
            match [qp_terms, key_terms] {
                [OPEN, OPEN] => [write(), write()].iter().flatten().count() as u32,
                _ => 0,
            }
        })
    }

    /// Closes `gate`, and returns how many writes the first piece has had.
    fn take_back(&self, gate: &Gate) -> u32 {
        assert!(gate.close());
        while self.hazard.name() != 0 {
            thread::yield_now();
        }
        self.add(0, 0)
    }
}

fn in_every_order(test: fn()) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(test);
}

#[test]
fn no_write_lands_after_a_deregistration() {
    in_every_order(|| {
        let owner = Owner::open();
        let requester = owner.requester();
        assert_eq!(owner.take_back(&owner.key), requester.join().unwrap());
    });
}

#[test]
fn no_write_lands_after_the_queue_pair_has_stopped() {
    in_every_order(|| {
        let owner = Owner::open();
        let requester = owner.requester();
        assert_eq!(owner.take_back(&owner.qp), requester.join().unwrap());
    });
}

#[test]
fn a_key_that_comes_back_for_other_memory_admits_nothing_to_the_old() {
    in_every_order(|| {
        let owner = Owner::open();
        let requester = owner.requester();
        let before = owner.take_back(&owner.key);
        owner.piece.store(1, Release);
        owner.key.open(OPEN);
        let landed = requester.join().unwrap();
        assert_eq!(
            [owner.add(0, 0), owner.add(1, 0)],
            [before, landed - before]
        );
    });
}

#[test]
fn a_read_with_no_hazard_never_keeps_what_was_stored_after_a_deregistration() {
    in_every_order(|| {
        let (owner, word) = (Owner::open(), Arc::new(atomic::AtomicU32::new(0)));
        let gates = Gates([owner.qp.read().1, owner.key.read().1]);
        let (closer, reused) = (owner.clone(), word.clone());
        let closer = thread::spawn(move || {
            closer.key.close();
            reused.store(1, Relaxed);
        });
        let found = word.load(Relaxed);
        assert!(found == 0 || !gates.are_unchanged());
        closer.join().unwrap();
    });
}

#[test]
fn two_threads_never_hold_one_hazard() {
    in_every_order(|| {
        let owner = Owner::open();
        let landed = [owner.requester(), owner.requester()].map(|it| it.join().unwrap());
        assert_eq!(owner.add(0, 0), landed[0] + landed[1]);
    });
}
