//! Shared receive queues.

use verbs::{
    Capability, ErrorKind, EventSource, EventType, GRH_LEN, PathOptions, SharedReceiveQueue, Ud,
    WcStatus,
};

use crate::rig::*;
use crate::subject::{by_model, depths, lacks, open_two, siw_fault};

/// A shared queue for 16, and `N` pairs whose B takes its receives from it.
fn sharing<const N: usize>() -> (SharedReceiveQueue, [(Side, Side); N]) {
    let [a_pd, b_pd] = open_two().map(|device| device.create_pd().unwrap());
    let srq = b_pd.create_srq(16, 2).unwrap();
    let pairs = [(); N].map(|()| {
        let mut a = Side::new(&a_pd, |options| options);
        let mut b = Side::new(&b_pd, |options| options.srq(&srq));
        connect(&mut a, &mut b, &PathOptions::new());
        (a, b)
    });
    (srq, pairs)
}

fn deliver((a, b): &mut (Side, Side), id: u64, len: usize) {
    a.qp.send(id, a.holding(&pattern(id, len))).unwrap();
    let received = b.succeeds(id);
    assert_eq!(received.qp_number(), b.qp.number());
    assert_bytes(&received.into_buffer().unwrap(), &pattern(id, len));
    a.succeeds(id);
}

#[test]
fn each_message_takes_the_oldest_receive_and_completes_at_its_queue_pair() {
    if lacks(Capability::Srq) {
        return;
    }
    let (srq, mut pairs) = sharing::<3>();
    (0..6).for_each(|id| srq.recv(id, pairs[0].1.buffer(70_000)).unwrap());
    for (id, (at, len)) in (0..).zip([(2, 8), (0, 70_000), (0, 0), (1, 4097), (2, 1), (1, 64)]) {
        deliver(&mut pairs[at], id, len);
    }
}

#[test]
fn long_messages_that_arrive_together_keep_to_their_own_receives() {
    if lacks(Capability::Srq) {
        return;
    }
    const LEN: usize = 300_000;
    let (srq, mut pairs) = sharing::<3>();
    (0..3).for_each(|id| srq.recv(id, pairs[0].1.buffer(LEN)).unwrap());
    let messages = [0, 1, 2].map(|at| pairs[at].0.holding(&pattern(at as u64, LEN)));
    for ((a, _), message) in pairs.iter().zip(messages) {
        a.qp.send(0, message).unwrap();
    }
    for ((_, b), seed) in pairs.iter_mut().zip(0..) {
        assert_bytes(&b.next().into_buffer().unwrap(), &pattern(seed, LEN));
    }
}

#[test]
fn a_send_waits_for_an_empty_shared_queue() {
    if lacks(Capability::RnrRetry) {
        return;
    }
    let (srq, [(mut a, mut b)]) = sharing();
    a.qp.send(1, b"patient").unwrap();
    a.stays_quiet();
    srq.recv(2, b.buffer(8)).unwrap();
    assert_bytes(&b.receives(2), b"patient");
    a.succeeds(1);
}

#[test]
fn a_full_shared_queue_refuses_and_its_queue_pairs_take_no_receives() {
    if lacks(Capability::Srq) {
        return;
    }
    let (srq, [(_a, b)]) = sharing();
    let depth = srq.query().unwrap().max_wr;
    assert_eq!(depth, depths()[2]);
    assert_refused(b.qp.recv(1, b.buffer(8)), ErrorKind::InvalidInput);
    let inboxes = b.buffer(64).into_chunks(1);
    let posted = inboxes.map(|inbox| srq.recv(2, inbox));
    let (accepted, mut refused): (Vec<_>, Vec<_>) = posted.partition(Result::is_ok);
    assert_eq!(accepted.len(), depth as usize);
    assert_refused(refused.remove(0), ErrorKind::QueueFull);
}

#[test]
fn the_limit_raises_one_event_when_fewer_receives_are_left() {
    if lacks(Capability::Srq) {
        return;
    }
    let (srq, [mut pair]) = sharing();
    (0..8).for_each(|id| srq.recv(id, pair.1.buffer(8)).unwrap());
    srq.arm_limit(5).unwrap();
    assert_eq!(srq.query().unwrap().srq_limit, 5);
    (0..3).for_each(|id| deliver(&mut pair, id, 8));
    assert_eq!(pair.1.device().poll_event().unwrap(), None);
    (3..8).for_each(|id| deliver(&mut pair, id, 8));
    let event = pair.1.next_event();
    assert_eq!(event.kind, EventType::SRQ_LIMIT_REACHED);
    assert_eq!(event.source, EventSource::Srq(srq.id()));
    assert_eq!(pair.1.device().poll_event().unwrap(), None);
}

#[test]
fn a_failed_queue_pair_leaves_the_shared_receives_to_the_others() {
    if lacks(Capability::Srq) {
        return;
    }
    let (srq, [(_a, mut b), mut other]) = sharing();
    (0..2).for_each(|id| srq.recv(id, b.buffer(8)).unwrap());
    b.qp.set_error().unwrap();
    // Neither driver says when a queue pair has taken its last shared receive.
    let last = (EventType::QP_LAST_WQE_REACHED, EventSource::Qp(b.qp.id()));
    if by_model(true, false, siw_fault(false, true)) {
        let event = b.next_event();
        assert_eq!((event.kind, event.source), last);
    }
    b.stays_quiet();
    deliver(&mut other, 0, 8);
    drop((b, other));
    let left = srq.destroy().unwrap();
    assert_eq!(
        Vec::from_iter(left.iter().map(|completion| completion.id())),
        [1]
    );
}

#[test]
fn a_resized_shared_queue_keeps_its_receives_and_holds_more() {
    if lacks(Capability::SrqResize) {
        return;
    }
    let (srq, [mut pair]) = sharing();
    (0..10).for_each(|id| srq.recv(id, pair.1.buffer(8)).unwrap());
    srq.resize(40).unwrap();
    (10..40).for_each(|id| srq.recv(id, pair.1.buffer(8)).unwrap());
    (0..40).for_each(|id| deliver(&mut pair, id, 8));
}

#[test]
fn datagram_queue_pairs_share_receives_too() {
    if lacks(Capability::Ud) {
        return;
    }
    let [a_pd, b_pd] = open_two().map(|device| device.create_pd().unwrap());
    let (srq, a) = (
        b_pd.create_srq(4, 1).unwrap(),
        Side::<Ud>::new(&a_pd, |options| options),
    );
    for id in 0..2 {
        let mut b = Side::<Ud>::new(&b_pd, |options| options.srq(&srq));
        srq.recv(id, b.buffer(GRH_LEN + 6)).unwrap();
        let to_b = a_pd
            .create_address_handle(&b.qp.address().unwrap())
            .unwrap();
        a.qp.send_to(id, b"shared", &to_b).unwrap();
        assert_bytes(&b.receives(id), b"shared");
    }
}

#[test]
fn a_datagram_too_long_for_a_shared_receive_fails_only_that_receive() {
    if lacks(Capability::Ud) {
        return;
    }
    let [a_pd, b_pd] = open_two().map(|device| device.create_pd().unwrap());
    let srq = b_pd.create_srq(4, 1).unwrap();
    let a = Side::<Ud>::new(&a_pd, |options| options);
    let mut b = Side::<Ud>::new(&b_pd, |options| options.srq(&srq));
    let to_b = a_pd
        .create_address_handle(&b.qp.address().unwrap())
        .unwrap();
    (0..2).for_each(|id| srq.recv(id, b.buffer(GRH_LEN + 4)).unwrap());
    a.qp.send_to(0, b"too long", &to_b).unwrap();
    a.qp.send_to(1, b"fits", &to_b).unwrap();
    let lax = WcStatus::REM_INV_REQ_ERR;
    b.ends(0, by_model(WcStatus::LOC_LEN_ERR, lax, lax));
    assert_bytes(&b.receives(1), b"fits");
}
