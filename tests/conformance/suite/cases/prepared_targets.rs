//! Prepared targets, whose requests are done within the call or queued.

use std::env;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::SeqCst;

use verbs::raw::{self, Segment};
use verbs::{
    Access, Capability, CompletionQueue, ErrorKind, Locality, Memory, PostOptions, Posted, Rc,
    Refused, WcStatus,
};

use crate::rig::*;
use crate::subject::{by_model, is_checked, is_plain_soft0, is_variant, lacks, patience};

const SIGNALLED: PostOptions = PostOptions::new(1);

/// Whether the device is expected to reach a peer's allocated memory within the call.
fn has_direct_path() -> bool {
    let shares_memory = env::var("FARSIDE_LINK")
        .ok()
        .is_none_or(|link| link == "shm" || link == "auto");
    is_plain_soft0() && !is_variant("drop-in") && shares_memory && !is_checked()
}

fn is_direct() -> bool {
    has_direct_path() && !is_variant("heap")
}

/// A and B, whose link is up, and between which nothing is in flight.
fn settled_pair() -> (Side, Side) {
    let (mut a, mut b) = pair();
    assert_works(&mut a, &mut b);
    (a, b)
}

/// The memory of a request that must succeed, and be done at once if and only if the path is direct.
#[track_caller]
fn finished(posted: Result<Posted, Refused>, cq: &mut CompletionQueue) -> Memory {
    let posted = posted.unwrap();
    assert_eq!(matches!(posted, Posted::Done(_)), is_direct());
    match posted {
        Posted::Done(memory) => memory,
        Posted::Queued => {
            let completion = cq.wait(patience()).unwrap();
            assert_eq!(
                (completion.id(), completion.status()),
                (1, WcStatus::SUCCESS)
            );
            completion.into_memory()
        }
    }
}

#[track_caller]
fn assert_queued(posted: Result<Posted, Refused>) {
    assert!(matches!(posted, Ok(Posted::Queued)), "{posted:?}");
}

#[test]
fn the_path_says_whose_processor_works() {
    let (a, _b) = settled_pair();
    let path = a.qp.path_properties().unwrap();
    assert_eq!(
        (path.is_direct, path.needs_peer_cpu),
        (has_direct_path(), is_plain_soft0())
    );
    assert_eq!(a.device().path_properties(Locality::SameHost), path);
    assert!(!a.device().path_properties(Locality::OtherHost).is_direct);
    let (unconnected, _) = unconnected::<Rc>(|options| options);
    assert_eq!(
        unconnected.qp.path_properties().unwrap_err().kind(),
        ErrorKind::WrongState
    );
}

#[test]
fn what_is_written_is_read_back_at_every_length() {
    let (mut a, b) = settled_pair();
    let memory = b.exposed(8 + LENGTHS[LENGTHS.len() - 1], all_rights());
    let mut target = a.qp.target(memory.remote());
    for len in LENGTHS.into_iter().skip(1) {
        let (bytes, sink) = (pattern(len as u64, len), a.sink(len));
        let source = finished(target.write(8, a.holding(&bytes), SIGNALLED), &mut a.cq);
        assert_bytes(&source.into_buffer().unwrap(), &bytes);
        let sink = finished(target.read(8, sink, SIGNALLED), &mut a.cq);
        assert_bytes(&sink.into_exposed().unwrap().to_vec(), &bytes);
        assert_bytes(
            &memory.slice(..8 + len).to_vec(),
            &[&[0; 8], &bytes[..]].concat(),
        );
    }
    a.stays_quiet();
}

#[test]
fn atomics_return_the_old_value() {
    if lacks(Capability::Atomics) {
        return;
    }
    let (mut a, b) = settled_pair();
    let words = b.exposed(16, Access::REMOTE_ATOMIC);
    let mut target = a.qp.target(words.remote());
    let old = finished(target.fetch_add(8, a.buffer(8), 5, SIGNALLED), &mut a.cq);
    let mut old = old.into_buffer().unwrap();
    assert_eq!(old[..], 0u64.to_ne_bytes());
    for (expected, after) in [(4, 5), (5, 9)] {
        let posted = target.compare_swap(8, old, expected, 9, SIGNALLED);
        old = finished(posted, &mut a.cq).into_buffer().unwrap();
        assert_eq!(old[..], 5u64.to_ne_bytes());
        assert_eq!(
            [0, 8].map(|at| words.atomic_u64(at).load(SeqCst)),
            [0, after]
        );
    }
}

#[test]
fn mistakes_are_refused_whether_or_not_the_path_is_direct() {
    let (a, b) = settled_pair();
    let memory = b.exposed(32, all_rights());
    let mut target = a.qp.target(memory.remote().slice(..16));
    for (offset, source) in [
        (9, a.buffer(8)),
        (17, a.buffer(0)),
        (u64::MAX, a.buffer(8)),
        (0, b.holding(b"foreign")),
    ] {
        assert_refused(
            target.write(offset, source, SIGNALLED).map(drop),
            ErrorKind::InvalidInput,
        );
    }
    assert_bytes(&memory.to_vec(), &[0; 32]);
}

#[test]
fn a_write_does_not_overtake_a_send_that_waits_for_its_receive() {
    if lacks(Capability::RnrRetry) {
        return;
    }
    let (mut a, mut b) = settled_pair();
    let memory = b.exposed(8, all_rights());
    let mut target = a.qp.target(memory.remote());
    finished(target.write(0, b"earlier!", SIGNALLED), &mut a.cq);
    a.qp.send(2, b"waits").unwrap();
    assert_queued(target.write(0, b"later!!!", SIGNALLED));
    b.stays_quiet();
    assert_bytes(&memory.to_vec(), b"earlier!");
    b.post_receives([3], 8);
    for id in [2, 1] {
        assert_eq!(
            a.cq.wait(patience()).unwrap().into_result().unwrap().id(),
            id
        );
    }
    assert_becomes(&memory, b"later!!!");
    finished(target.write(0, b"at last!", SIGNALLED), &mut a.cq);
}

#[test]
fn a_key_that_has_been_revoked_since_the_last_request_fails_the_next() {
    let (mut a, b) = settled_pair();
    let (memory, sinks) = (b.exposing(b"revoked!"), [a.sink(8), a.sink(8)]);
    let ([first, second], mut target) = (sinks, a.qp.target(memory.remote()));
    finished(target.read(0, first, SIGNALLED), &mut a.cq);
    drop(memory);
    assert_queued(target.read(0, second, SIGNALLED));
    let status = a.cq.wait(patience()).unwrap().status();
    assert!(
        status == WcStatus::REM_ACCESS_ERR || by_model(false, false, status != WcStatus::SUCCESS),
        "{status}"
    );
}

#[test]
fn a_right_that_the_key_lacks_is_not_granted() {
    let (mut a, b) = settled_pair();
    let (memory, sink) = (b.exposed(8, Access::REMOTE_READ), a.sink(8));
    let mut target = a.qp.target(memory.remote());
    finished(target.read(0, sink, SIGNALLED), &mut a.cq);
    assert_queued(target.write(0, b"unwanted", SIGNALLED));
    // An iWARP WRITE completes before the peer has seen it.
    let status = a.cq.wait(patience()).unwrap().status();
    assert!(
        status == WcStatus::REM_ACCESS_ERR || by_model(false, false, true),
        "{status}"
    );
    assert_bytes(&memory.to_vec(), &[0; 8]);
}

#[test]
fn a_queue_pair_in_error_does_nothing_more() {
    let (mut a, b) = settled_pair();
    let memory = b.exposed(8, all_rights());
    let mut target = a.qp.target(memory.remote());
    finished(target.write(0, b"earlier!", SIGNALLED), &mut a.cq);
    assert_becomes(&memory, b"earlier!");
    a.qp.set_error().unwrap();
    assert!(!matches!(
        target.write(0, b"later!!!", SIGNALLED),
        Ok(Posted::Done(_))
    ));
    assert_bytes(&memory.to_vec(), b"earlier!");
}

#[test]
fn a_raw_target_gathers_and_outlives_both_sides() {
    let (a, b) = pair_with(|options| options.send_segments(3), &Default::default());
    let memory = b.exposed(64, all_rights());
    let (remote, source) = (memory.remote(), a.holding(&pattern(1, 64)));
    let list = [(0, 5), (5, 56), (61, 3)]
        .map(|(at, len)| Segment::new(source[at..].as_ptr(), len, source.local_key()));
    let mut target = a.qp.target_raw(remote.key);
    let mut write = || {
        let mut space = [MaybeUninit::uninit()];
        // SAFETY: all requests here are raw, and this one has completed before `source` goes.
        let posted = unsafe { target.write(&a.qp, remote.address, &list, SIGNALLED) }.unwrap();
        if posted == raw::Posted::Queued {
            let poll = || {
                // SAFETY: as above.
                let found = unsafe { a.cq.poll_raw(&mut space) }.unwrap();
                found.first().map(|completion| completion.status())
            };
            assert_eq!(eventually("the completion", poll), WcStatus::SUCCESS);
        }
        posted
    };
    // The first brings the link up.
    let _ = write();
    assert_becomes(&memory, &source);
    memory.write_at(0, &[0; 64]);
    assert_eq!(write() == raw::Posted::Done, is_direct());
    assert_becomes(&memory, &source);

    let mut write_word = |offset| target.try_write_words(remote.address + offset, || [u64::MAX]);
    assert_eq!(write_word(56), is_direct());
    assert!(!write_word(4), "it is not aligned");
    assert!(!write_word(64), "it is beyond the region");
    let last = if is_direct() { &[!0; 8] } else { &source[56..] };
    assert_bytes(&memory.to_vec(), &[&source[..56], last].concat());

    assert!(target.map(&a.qp, remote.address + 1, 64).is_none());
    let mapped = target.map(&a.qp, remote.address + 5, 59);
    // SAFETY: the byte is mapped, and nothing writes it.
    let read = |mapped: &raw::Mapped| unsafe { mapped.as_ptr().read_volatile() };
    let first = || mapped.as_ref().map(read);
    assert_eq!(first(), is_direct().then_some(source[5]));

    drop((memory, b));
    // SAFETY: `source` is alive.
    assert!(!unsafe { target.try_write(&a.qp, remote.address, &list) });
    drop((source, a));
    target.prefetch(remote.address, 64);
    drop(target);
    assert_eq!(first(), is_direct().then_some(0));
}
