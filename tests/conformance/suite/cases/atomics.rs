//! Fetch-and-add and compare-and-swap.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use verbs::{Access, Capability, Completion, ErrorKind, PathOptions, Request, WcOpcode};

use crate::rig::*;
use crate::subject::{lacks, open};

fn old_value(completion: Completion) -> u64 {
    u64::from_ne_bytes(completion.into_buffer().unwrap()[..].try_into().unwrap())
}

#[test]
fn fetch_and_add_returns_the_old_value_and_wraps() {
    if lacks(Capability::Atomics) {
        return;
    }
    let (mut a, mut b) = pair();
    let words = b.exposed(24, Access::REMOTE_ATOMIC);
    let mut expected = 0u64;
    for add in [1, 0x0102_0304_0506_0708, 0, u64::MAX] {
        let request = Request::fetch_add(a.buffer(8), words.remote().slice(8..), add);
        a.qp.post(request).unwrap();
        let completion = a.succeeds(0);
        assert_eq!(completion.opcode(), WcOpcode::FETCH_ADD);
        assert_eq!(old_value(completion), expected);
        expected = expected.wrapping_add(add);
        assert_eq!(
            [0, 8, 16].map(|at| words.atomic_u64(at).load(SeqCst)),
            [0, expected, 0]
        );
    }
    b.stays_quiet();
}

#[test]
fn compare_and_swap_swaps_only_on_a_match() {
    if lacks(Capability::Atomics) {
        return;
    }
    let (mut a, b) = pair();
    let word = b.exposed(8, Access::REMOTE_ATOMIC);
    const HIGH: u64 = 1 << 63;
    for (expected, new, before, after) in [
        (1, 5, 0, 0),
        (0, HIGH + 5, 0, HIGH + 5),
        (5, 6, HIGH + 5, HIGH + 5),
        (HIGH + 5, 0, HIGH + 5, 0),
    ] {
        let request = Request::compare_swap(a.buffer(8), word.remote(), expected, new);
        a.qp.post(request).unwrap();
        let completion = a.succeeds(0);
        assert_eq!(completion.opcode(), WcOpcode::COMP_SWAP);
        assert_eq!(
            (old_value(completion), word.atomic_u64(0).load(SeqCst)),
            (before, after)
        );
    }
}

#[test]
fn additions_from_several_peers_each_see_another_value() {
    if lacks(Capability::Atomics) {
        return;
    }
    const EACH: u64 = 100;
    let owner: Side = Side::new(&open().create_pd().unwrap(), |options| options);
    let word = owner.exposed(8, Access::REMOTE_ATOMIC);
    let add_from_a_new_peer = || {
        let mut a = Side::new(&open().create_pd().unwrap(), |options| options);
        let mut b = Side::new(&owner.pd, |options| options);
        connect(&mut a, &mut b, &PathOptions::new());
        for old in a.buffer(8 * EACH as usize).into_chunks(8) {
            a.qp.post(Request::fetch_add(old, word.remote(), 1))
                .unwrap();
        }
        Vec::from_iter((0..EACH).map(|_| old_value(a.succeeds(0))))
    };
    let seen = thread::scope(|threads| {
        let peers = [(); 3].map(|()| threads.spawn(add_from_a_new_peer));
        peers.map(|peer| peer.join().unwrap())
    });
    assert!(seen.iter().all(|values| values.is_sorted()));
    let mut all = seen.concat();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..3 * EACH));
}

#[test]
fn global_atomics_lose_nothing_against_the_processor() {
    if lacks(Capability::GlobalAtomics) {
        return;
    }
    let (mut a, b) = pair();
    let word = b.exposed(8, Access::REMOTE_ATOMIC);
    let mut local = 0;
    thread::scope(|threads| {
        let remote = threads.spawn(|| {
            let mut old = a.buffer(8);
            for _ in 0..300 {
                a.qp.post(Request::fetch_add(old, word.remote(), 1 << 40))
                    .unwrap();
                old = a.receives(0);
            }
        });
        while !remote.is_finished() {
            (0..1000).for_each(|_| _ = word.atomic_u64(0).fetch_add(1, SeqCst));
            local += 1000;
            thread::yield_now();
        }
    });
    assert_eq!(word.atomic_u64(0).load(SeqCst), (300 << 40) + local);
}

#[test]
fn an_atomic_on_anything_but_an_aligned_word_is_refused() {
    if lacks(Capability::Atomics) {
        return;
    }
    let (mut a, mut b) = pair();
    let words = b.exposed(16, Access::REMOTE_ATOMIC);
    for (len, offset) in [(8, 4), (4, 0), (16, 0)] {
        let request = Request::fetch_add(a.buffer(len), words.remote().slice(offset..), 1);
        assert_refused(a.qp.post(request), ErrorKind::InvalidInput);
    }
    assert_works(&mut a, &mut b);
    assert_eq!(words.to_vec(), [0; 16]);
}
