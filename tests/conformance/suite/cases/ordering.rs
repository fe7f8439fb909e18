//! The order in which requests take effect and complete, alone and under load.

use std::thread;

use verbs::{Access, Capability, PathOptions, QpOptions, Rc, Request};

use crate::rig::*;
use crate::subject::{has, lacks, open_two, patience, siw_fault};

#[test]
fn a_send_arrives_after_the_writes_before_it() {
    let (mut a, mut b) = pair();
    let target = b.exposed(300_000, Access::REMOTE_WRITE);
    for seed in 0..4 {
        let bytes = pattern(seed, target.len());
        b.post_receives([seed], 8);
        a.qp.write(1, a.holding(&bytes), target.remote()).unwrap();
        a.qp.send(2, b"done").unwrap();
        b.succeeds(seed);
        assert_bytes(&target.to_vec(), &bytes);
        a.succeeds(1);
        a.succeeds(2);
    }
}

#[test]
fn a_write_waits_behind_a_send_that_has_no_receive() {
    if lacks(Capability::RnrRetry) {
        return;
    }
    let (mut a, mut b) = pair();
    let target = b.exposed(5, Access::REMOTE_WRITE);
    a.qp.send(1, b"first").unwrap();
    a.qp.write(2, b"later", target.remote()).unwrap();
    a.stays_quiet();
    assert_eq!(target.to_vec(), [0; 5]);
    b.post_receives([3], 8);
    a.succeeds(1);
    a.succeeds(2);
    assert_bytes(&b.receives(3), b"first");
    assert_eq!(target.to_vec(), b"later");
}

#[test]
fn a_fence_holds_a_request_until_the_read_before_it_has_finished() {
    let (mut a, b) = pair();
    let (old, new) = (pattern(1, 200_000), pattern(2, 200_000));
    let (source, copy) = (b.exposing(&old), b.exposed(old.len(), all_rights()));
    let sink = a.sink(old.len());
    let mut requests = vec![
        Request::read(sink.clone(), source.remote()).id(1),
        Request::write(a.holding(&new), source.remote())
            .fenced()
            .id(2),
        Request::write(sink.clone(), copy.remote()).fenced().id(3),
    ];
    a.qp.post_batch(&mut requests).unwrap();
    (1..=3).for_each(|id| drop(a.succeeds(id)));
    assert_bytes(&sink.to_vec(), &old);
    assert_becomes(&source, &new);
    assert_becomes(&copy, &old);
}

#[test]
fn reads_beyond_the_limit_wait_their_turn() {
    let (mut a, b) = pair_with(|options| options, &PathOptions::new().reads(2));
    let bytes = pattern(3, 64 * 3000);
    let (source, sink) = (b.exposing(&bytes), a.sink(bytes.len()));
    for (id, part) in sink.clone().into_chunks(3000).enumerate() {
        a.qp.read(id as u64, part, source.remote().slice(id * 3000..))
            .unwrap();
    }
    (0..64).for_each(|id| drop(a.succeeds(id)));
    assert_bytes(&sink.to_vec(), &bytes);
}

#[test]
fn the_last_word_of_a_write_lands_last() {
    if lacks(Capability::WriteInOrder) {
        return;
    }
    let (mut a, b) = pair();
    for (seed, len) in (0..40).zip([16, 72, 4104, 100_000].into_iter().cycle()) {
        let (bytes, target) = (pattern(seed, len), b.exposed(len, Access::REMOTE_WRITE));
        let (flag, start) = (target.atomic_u64(len - 8), std::time::Instant::now());
        thread::scope(|threads| {
            threads.spawn(|| a.qp.write(1, a.holding(&bytes), target.remote()).unwrap());
            while flag.load(std::sync::atomic::Ordering::Acquire) == 0 {
                assert!(start.elapsed() < patience(), "the WRITE did not arrive");
                thread::yield_now();
            }
            assert_bytes(&target.to_vec(), &bytes);
        });
        a.succeeds(1);
    }
}

#[test]
fn large_transfers_in_both_directions_do_not_block_each_other() {
    const LEN: usize = 1 << 20;
    let (mut a, mut b) = pair();
    assert_works(&mut a, &mut b);
    let bytes = pattern(4, LEN);
    let memories = [a.exposing(&bytes), b.exposing(&bytes)];
    let sinks = [a.sink(LEN), b.sink(LEN)];
    for side in [&a, &b] {
        side.post_receives([0; 3], LEN);
    }
    for _ in 0..3 {
        for (side, own, other) in [(&a, 0, 1), (&b, 1, 0)] {
            side.qp
                .read(1, sinks[own].clone(), memories[other].remote())
                .unwrap();
            side.qp.send(2, memories[own].clone()).unwrap();
        }
    }
    for (side, sink) in [&mut a, &mut b].into_iter().zip(sinks) {
        for _ in 0..9 {
            if let Some(received) = side.next().into_result().unwrap().into_buffer() {
                assert_bytes(&received, &bytes);
            }
        }
        assert_bytes(&sink.to_vec(), &bytes);
    }
}

/// Posts a random mix of verbs on one span of memory, and holds it against a copy of that span.
fn assert_mix_matches_a_model(seed: u64) {
    const SPAN: usize = 80_000;
    const BURST: u64 = 24;
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut a, mut b) = pair();
    let (memory, mut copy) = (b.exposed(SPAN, all_rights()), vec![0; SPAN]);
    for _ in 0..4 {
        // What each request's memory must hold afterwards, and what each receive must.
        let (mut results, mut messages) = (Vec::new(), Vec::new());
        for id in 0..BURST {
            let longest = [16, 300, 5000, 70_000][random.usize(..4)];
            let len = random.usize(1..longest);
            let at = random.usize(..SPAN - len.max(8));
            let (mut bytes, remote) = (pattern(random.u64(..), len), memory.remote().slice(at..));
            let request = match random.u8(..4) {
                0 => {
                    b.post_receives([id], len);
                    messages.push((id, bytes.clone()));
                    Request::send(a.exposing(&bytes))
                }
                1 => {
                    copy[at..][..len].copy_from_slice(&bytes);
                    // Without a fence it may overtake an earlier READ.
                    Request::write(a.exposing(&bytes), remote).fenced()
                }
                2 if has(Capability::Atomics) => {
                    let (at, add) = (at & !7, random.u64(..));
                    let word: &mut [u8; 8] = copy[at..].first_chunk_mut().unwrap();
                    bytes = word.to_vec();
                    *word = u64::from_ne_bytes(*word).wrapping_add(add).to_ne_bytes();
                    Request::fetch_add(a.sink(8), memory.remote().slice(at..), add).fenced()
                }
                _ => {
                    bytes = copy[at..][..len].to_vec();
                    Request::read(a.sink(len), remote)
                }
            };
            let request = match id + 1 < BURST && random.bool() {
                true => request.unsignalled(),
                false => request,
            };
            a.qp.post(request.id(id)).unwrap();
            results.push(bytes);
        }
        let mut completions = Vec::from_iter((0..BURST).map(|_| a.next()));
        // Soft-iWARP completes a SEND before a READ that was posted earlier.
        if siw_fault(true, false) {
            completions.sort_by_key(|completion| completion.id());
        }
        for ((id, completion), result) in (0..).zip(completions).zip(results) {
            assert_eq!(
                (completion.id(), completion.is_ok()),
                (id, true),
                "seed {seed}"
            );
            assert_bytes(&completion.into_exposed().unwrap().to_vec(), &result);
        }
        for (id, message) in messages {
            assert_bytes(&b.receives(id), &message);
        }
        assert_becomes(&memory, &copy);
    }
}

#[test]
fn a_random_mix_of_verbs_takes_effect_in_order() {
    (0..2).for_each(assert_mix_matches_a_model);
}

#[test]
fn a_long_stream_of_small_messages_arrives_in_order() {
    const WINDOW: u64 = 100;
    let (mut a, mut b) = pair();
    let mut inboxes: Vec<_> = b.buffer(64 * WINDOW as usize).into_chunks(64).collect();
    let message = |number: u64| number.to_ne_bytes().repeat(number as usize % 8 + 1);
    for first in (0..1500).step_by(WINDOW as usize) {
        for (inbox, id) in inboxes.drain(..).zip(first..) {
            b.qp.recv(id, inbox).unwrap();
        }
        for id in first..first + WINDOW {
            a.qp.send(id, &message(id)[..]).unwrap();
        }
        for id in first..first + WINDOW {
            a.succeeds(id);
            inboxes.push(b.receives(id));
            assert_bytes(inboxes.last().unwrap(), &message(id));
        }
    }
}

#[test]
fn many_queue_pairs_keep_their_own_order_in_one_completion_queue() {
    const PAIRS: u64 = 8;
    let [(mut a_cq, a_pd), (mut b_cq, b_pd)] =
        open_two().map(|device| (device.create_cq(256).unwrap(), device.create_pd().unwrap()));
    let pairs = Vec::from_iter((0..PAIRS).map(|_| {
        let a = a_pd.create_qp::<Rc>(&QpOptions::new(&a_cq)).unwrap();
        let b = b_pd.create_qp::<Rc>(&QpOptions::new(&b_cq)).unwrap();
        (connect_qps(&a, &b, &PathOptions::new()), a, b)
    }));
    for id in 0..4 * PAIRS {
        let (_, a, b) = &pairs[(id % PAIRS) as usize];
        b.recv(id, b_pd.allocate(40_000).unwrap()).unwrap();
        a.send(id, a_pd.allocate_from(&pattern(id, 40_000)).unwrap())
            .unwrap();
    }
    for cq in [&mut a_cq, &mut b_cq] {
        let mut due = Vec::from_iter(0..PAIRS);
        for _ in 0..4 * PAIRS {
            let completion = cq.wait(patience()).unwrap().into_result().unwrap();
            let id = completion.id();
            assert_eq!(
                id,
                std::mem::replace(&mut due[(id % PAIRS) as usize], id + PAIRS)
            );
            assert_bytes(&completion.into_buffer().unwrap(), &pattern(id, 40_000));
        }
    }
}

#[test]
fn threads_may_post_to_one_queue_pair_while_another_polls() {
    let (mut a, mut b) = pair();
    b.post_receives(0..120, 2);
    thread::scope(|threads| {
        for sender in 0..3 {
            let qp = &a.qp;
            threads.spawn(move || (0..40).for_each(|n| qp.send(0, &[sender, n]).unwrap()));
        }
        let mut due = [0; 3];
        for id in 0..120 {
            assert!(a.cq.wait(patience()).unwrap().is_ok());
            let message = b.receives(id);
            assert_eq!(message[1], due[message[0] as usize]);
            due[message[0] as usize] += 1;
        }
    });
}
