//! The requests that a card refuses or fails, and how it carries out the others.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use libc::EINVAL;
use verbs::raw::{Request, Segment};
use verbs::settings::Link;
use verbs::{Access, Buffer, Exposed, RemoteBuffer};

use super::*;
use crate::rig::{assert_bytes, assert_works, pattern};

fn whole(memory: &Buffer<Exposed>) -> [Segment; 1] {
    [Segment::new(
        memory.as_ptr(),
        memory.len() as u32,
        memory.local_key(),
    )]
}

fn exposed(side: &Side, len: usize) -> (Buffer<Exposed>, RemoteBuffer) {
    let memory = side.exposed(len, Access::REMOTE);
    let remote = memory.remote();
    (memory, remote)
}

#[test]
fn a_verb_that_the_card_lacks_is_refused_and_the_next_works() {
    let (a, mut b) = pair_as("chelsio-t6", "");
    let ((local, _), (_memory, RemoteBuffer { address, key, .. })) =
        (exposed(&a, 8), exposed(&b, 16));
    let (list, two) = (whole(&local), [whole(&local)[0]; 2]);
    b.post_receives([1], 8);
    for request in [
        Request::send(&list).immediate(1),
        Request::fetch_add(&list[0], address, key, 1),
        Request::read(&two, address, key),
    ] {
        assert_eq!(outcome(&a, request), Err(EINVAL));
    }
    let write = Request::write(&two, address, key).immediate(7);
    assert_eq!(outcome(&a, write), Ok(WcStatus::SUCCESS));
    assert_eq!(b.succeeds(1).immediate(), Some(7));
}

#[test]
fn a_message_beyond_max_msg_sz_fails_and_moves_nothing() {
    let (a, b) = pair_as("connectx6-roce", "limits.max_msg_sz = 1000");
    let (source, (target, remote)) = (a.exposing(&pattern(1, 1001)), exposed(&b, 1001));
    let write = |len| {
        let list = whole(&source.slice(..len));
        outcome(&a, Request::write(&list, remote.address, remote.key))
    };
    assert_eq!(write(1000), Ok(WcStatus::SUCCESS));
    target.write_at(0, &[0; 1001]);
    assert_eq!(write(1001), Ok(WcStatus::LOC_LEN_ERR));
    assert_bytes(&target.to_vec(), &[0; 1001]);
}

#[test]
fn a_reads_sink_needs_remote_write_only_on_iwarp() {
    for (card, status, after) in [
        ("e810-iwarp", WcStatus::LOC_PROT_ERR, &[0; 8]),
        ("broadcom-roce", WcStatus::SUCCESS, b"readable"),
    ] {
        let (a, b) = pair_as(card, "");
        let (sink, source) = (a.exposed(8, Access::LOCAL_WRITE), b.exposing(b"readable"));
        let (list, remote) = (whole(&sink), source.remote());
        assert_eq!(
            outcome(&a, Request::read(&list, remote.address, remote.key)),
            Ok(status)
        );
        assert_bytes(&sink.to_vec(), after);
    }
}

#[test]
fn inline_entries_are_joined_for_a_driver_that_sends_only_the_first() {
    let (a, mut b) = pair_as("e810-iwarp", "behaviour.gathers_inline = false");
    b.post_receives([1], 16);
    let list = [b"first", b"later"].map(|bytes| Segment::unregistered(bytes));
    assert_eq!(
        outcome(&a, Request::send(&list).inline()),
        Ok(WcStatus::SUCCESS)
    );
    assert_bytes(&b.receives(1), b"firstlater");
}

#[test]
fn a_safe_request_beyond_max_msg_sz_is_refused_and_harms_nothing() {
    let (mut a, b) = pair_as("connectx6-roce", "limits.max_msg_sz = 1000");
    let (_target, remote) = exposed(&b, 1001);
    let write = |len| a.qp.write(1, a.qp.pd().allocate(len).unwrap(), remote);
    let refused = write(1001).unwrap_err();
    assert!(refused.to_string().contains("max_msg_sz"), "{refused}");
    write(1000).unwrap();
    a.succeeds(1);
}

#[test]
fn an_iwarp_write_completes_before_it_is_placed() {
    let (mut a, mut b) = pair_as("e810-iwarp", "");
    assert_works(&mut a, &mut b);
    let (target, remote) = exposed(&b, 8);
    let mut round = 0u64;
    eventually("a completion to come first", || {
        round += 1;
        a.qp.write(1, &round.to_ne_bytes(), remote).unwrap();
        a.cq.poll()
            .unwrap()
            .expect("it has left")
            .into_result()
            .unwrap();
        (target.atomic_u64(0).load(SeqCst) != round).then_some(())
    });
}

/// Writes ever greater numbers over all of B's memory, through `key`, and says whether a thread that
/// watches it finds the last word ahead of the first.
fn tears(a: &mut Side, target: &Buffer<Exposed>, key: verbs::RemoteKey, first: &mut u64) -> bool {
    let (words, numbers) = (target.len() / 8, *first..*first + 50);
    let remote = RemoteBuffer {
        key,
        ..target.remote()
    };
    *first = numbers.end;
    thread::scope(|threads| {
        let writer = threads.spawn(|| {
            for number in numbers {
                let source = a.holding(&number.to_ne_bytes().repeat(words));
                a.qp.write(1, source, remote).unwrap();
                a.succeeds(1);
            }
        });
        let mut is_torn = false;
        while !writer.is_finished() {
            let last = target.atomic_u64(target.len() - 8).load(SeqCst);
            is_torn |= last > target.atomic_u64(0).load(SeqCst);
        }
        is_torn
    })
}

#[test]
fn a_writes_last_word_can_land_first_unless_the_card_and_the_region_promise_otherwise() {
    for (card, link, access, is_ordered) in [
        ("broadcom-roce", Link::Shm, Access::empty(), false),
        ("broadcom-roce", Link::Tcp, Access::empty(), false),
        ("connectx6-ib", Link::Shm, Access::RELAXED_ORDERING, false),
        ("connectx6-ib", Link::Shm, Access::empty(), true),
    ] {
        let open = |()| open_with(card, "", Settings::default().with_link(link));
        let (mut a, b) = connected([(); 2].map(open));
        let (target, mut number) = (b.exposed(24_000, Access::REMOTE_WRITE), 1);
        let access = access | Access::LOCAL_WRITE | Access::REMOTE_WRITE;
        // SAFETY: `target` outlives the region, and is only ever read as atomics.
        let region = unsafe { b.pd.register(target.as_ptr(), target.len(), access) }.unwrap();
        let mut is_seen = || tears(&mut a, &target, region.remote_key(), &mut number);
        match is_ordered {
            true => assert!(!is_seen()),
            false => eventually("a torn WRITE", || is_seen().then_some(())),
        }
    }
}

#[test]
fn an_atomic_that_is_only_the_cards_loses_the_processors_additions() {
    let (mut a, b) = pair_as("connectx6-ib", "");
    let (word, remote) = exposed(&b, 8);
    eventually("an addition to be lost", || {
        word.atomic_u64(0).store(0, SeqCst);
        let mut added = 0;
        thread::scope(|threads| {
            let card = threads.spawn(|| {
                for _ in 0..50 {
                    a.qp.post(verbs::Request::fetch_add(a.buffer(8), remote, 1 << 40))
                        .unwrap();
                    a.succeeds(0);
                }
            });
            while !card.is_finished() {
                word.atomic_u64(0).fetch_add(1, SeqCst);
                added += 1;
            }
        });
        let sum = word.atomic_u64(0).load(SeqCst);
        assert_eq!(sum >> 40, 50);
        (sum < (50 << 40) + added).then_some(())
    });
}
