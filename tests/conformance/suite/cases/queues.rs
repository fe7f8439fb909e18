//! The sizes of queues, signalling, batches and overflow.

use verbs::{
    Access, Capability, ErrorKind, EventSource, EventType, PathOptions, QpOptions, Request,
};

use crate::rig::*;
use crate::subject::{depths, lacks, open_two, patience};

fn shallow_pair() -> (Side, Side) {
    pair_with(
        |options| options.send_depth(16).recv_depth(16),
        &PathOptions::new(),
    )
}

/// What a send queue holds when 16 were asked for.
fn depth() -> u64 {
    depths()[0].into()
}

/// A connected pair whose A has a completion queue for 4.
fn pair_with_a_small_cq() -> (Side, Side) {
    let [a_pd, b_pd] = open_two().map(|device| device.create_pd().unwrap());
    let cq = a_pd.device().create_cq(4).unwrap();
    assert_eq!(cq.capacity(), depths()[3]);
    let mut a = Side::with_cq(&a_pd, cq, |options| options);
    let mut b = Side::new(&b_pd, |options| options);
    connect(&mut a, &mut b, &PathOptions::new());
    (a, b)
}

#[test]
fn a_full_send_queue_refuses_until_a_completion_is_polled() {
    let (mut a, b) = shallow_pair();
    assert_eq!(u64::from(a.qp.capacity().max_send_wr), depth());
    let target = b.exposed(8, Access::REMOTE_WRITE);
    for id in 0..depth() {
        a.qp.write(id, b"fits", target.remote()).unwrap();
    }
    assert_refused(
        a.qp.write(99, a.buffer(8), target.remote()),
        ErrorKind::QueueFull,
    );
    a.succeeds(0);
    a.qp.write(depth(), b"last", target.remote()).unwrap();
    (1..=depth()).for_each(|id| drop(a.succeeds(id)));
    assert_becomes(&target, b"last\0\0\0\0");
}

#[test]
fn a_send_queue_fills_behind_a_stalled_send() {
    if lacks(Capability::RnrRetry) {
        return;
    }
    let (mut a, mut b) = shallow_pair();
    (0..depth()).for_each(|id| a.qp.send(id, &id.to_ne_bytes()).unwrap());
    assert_refused(a.qp.send(99, a.buffer(8)), ErrorKind::QueueFull);
    a.stays_quiet();
    b.post_receives(0..depth(), 8);
    for id in 0..depth() {
        assert_bytes(&b.receives(id), &id.to_ne_bytes());
        a.succeeds(id);
    }
}

#[test]
fn a_full_receive_queue_refuses_until_a_completion_is_polled() {
    let (a, mut b) = shallow_pair();
    assert_eq!(b.qp.capacity().max_recv_wr, depths()[1]);
    b.post_receives(0..depths()[1].into(), 8);
    assert_refused(b.qp.recv(99, b.buffer(8)), ErrorKind::QueueFull);
    a.qp.send(1, b"room").unwrap();
    b.succeeds(0);
    b.post_receives([100], 8);
}

#[test]
fn a_batch_that_overflows_leaves_its_tail_unposted() {
    let (mut a, mut b) = shallow_pair();
    let target = b.exposed(64, Access::REMOTE_WRITE);
    let sources = a.holding(&[1; 64]).into_chunks(1).enumerate();
    let write = |(at, byte)| Request::write(byte, target.remote().slice(at..)).id(at as u64);
    let mut requests: Vec<_> = sources.map(write).collect();
    assert_eq!(
        a.qp.post_batch(&mut requests).unwrap_err().kind(),
        ErrorKind::QueueFull
    );
    assert_eq!(requests.len() as u64, 64 - depth());
    (0..depth()).for_each(|id| drop(a.succeeds(id)));
    assert_works(&mut a, &mut b);
    assert_eq!(
        target.to_vec(),
        Vec::from_iter((0..64).map(|at| u8::from(at < depth())))
    );
    assert!(
        requests
            .into_iter()
            .all(|request| request.into_memory().into_buffer().is_some())
    );
}

#[test]
fn a_long_batch_completes_in_order() {
    let (mut a, mut b) = pair();
    b.post_receives(0..100, 8);
    let messages = Vec::from_iter((0..100u64).map(u64::to_ne_bytes));
    let sends = (0..)
        .zip(&messages)
        .map(|(id, bytes)| Request::send(bytes).id(id));
    a.qp.post_batch(&mut sends.collect()).unwrap();
    for (id, message) in (0..).zip(&messages) {
        assert_bytes(&b.receives(id), message);
        a.succeeds(id);
    }
}

#[test]
fn an_unsignalled_request_returns_its_memory_with_the_next_signalled_one() {
    let (mut a, b) = pair();
    let target = b.exposed(4, Access::REMOTE_WRITE);
    let write = Request::write(a.holding(b"hush"), target.remote());
    a.qp.post(write.id(1).unsignalled()).unwrap();
    assert_becomes(&target, b"hush");
    // On iWARP only a request's own completion frees its memory, which may then come back earlier.
    if a.device().transport() != verbs::Transport::IWARP {
        a.stays_quiet();
    }
    a.qp.write(2, b"loud", target.remote()).unwrap();
    let silent = a.succeeds(1);
    assert!(!silent.is_signalled());
    assert_bytes(&silent.into_buffer().unwrap(), b"hush");
    assert!(a.succeeds(2).is_signalled());
}

#[test]
fn unsignalled_requests_never_jam_their_queue() {
    let (mut a, b) = shallow_pair();
    let target = b.exposed(8, Access::REMOTE_WRITE);
    for count in (1..=100u64).map(u64::to_ne_bytes) {
        eventually("a free slot", || {
            assert!(a.cq.poll().unwrap().is_none());
            let posted =
                a.qp.post(Request::write(&count, target.remote()).unsignalled());
            posted
                .map_err(|refused| assert_eq!(refused.error.kind(), ErrorKind::QueueFull))
                .ok()
        });
    }
    assert_becomes(&target, &100u64.to_ne_bytes());
}

#[test]
fn a_list_longer_than_the_queue_allows_is_refused() {
    let (mut a, mut b) = pair();
    let list = |most: u32| Vec::from_iter(a.buffer(most as usize + 1).into_chunks(1));
    let sizes = a.qp.capacity();
    assert_refused(
        a.qp.send(1, list(sizes.max_send_sge)),
        ErrorKind::InvalidInput,
    );
    assert_refused(
        a.qp.recv(2, list(sizes.max_recv_sge)),
        ErrorKind::InvalidInput,
    );
    assert_works(&mut a, &mut b);
}

#[test]
fn a_request_may_have_as_many_segments_as_the_device_allows() {
    let most = crate::subject::open().attributes().max_sge as u32;
    let wide = |options: QpOptions| options.send_segments(most).recv_segments(most);
    let (mut a, mut b) = pair_with(wide, &PathOptions::new());
    let bytes = pattern(1, 1500 * most as usize);
    let inbox = b.sink(bytes.len());
    b.qp.recv(1, Vec::from_iter(inbox.clone().into_chunks(1500)))
        .unwrap();
    a.qp.send(2, Vec::from_iter(a.holding(&bytes).into_chunks(1500)))
        .unwrap();
    assert_eq!(b.succeeds(1).len(), bytes.len());
    assert_bytes(&inbox.to_vec(), &bytes);
    a.succeeds(2);
}

#[test]
fn sends_and_receives_may_complete_in_different_queues() {
    let [a_pd, b_pd] = open_two().map(|device| device.create_pd().unwrap());
    let mut arrivals = b_pd.device().create_cq(16).unwrap();
    let mut a = Side::new(&a_pd, |options| options);
    let mut b = Side::new(&b_pd, |options| options.recv_cq(&arrivals));
    connect(&mut a, &mut b, &PathOptions::new());
    a.post_receives([1], 8);
    b.post_receives([2], 8);
    a.qp.send(3, b"ping").unwrap();
    assert_eq!(arrivals.wait(patience()).unwrap().id(), 2);
    b.qp.send(4, b"pong").unwrap();
    b.succeeds(4);
    assert!(arrivals.poll().unwrap().is_none());
}

#[test]
fn an_overflowing_completion_queue_raises_an_event_and_loses_no_memory() {
    let (a, b) = pair_with_a_small_cq();
    let target = b.exposed(8, Access::REMOTE_WRITE);
    let write = |id| Request::write(a.buffer(8), target.remote()).id(id);
    let count = u64::from(depths()[3]) + 8;
    a.qp.post_batch(&mut (0..count).map(write).collect())
        .unwrap();
    let event = a.next_event();
    assert_eq!(
        (event.kind, event.source),
        (EventType::CQ_ERR, EventSource::Cq(a.cq.id()))
    );
    let returned = a.qp.destroy().unwrap().into_iter();
    assert_eq!(
        returned
            .flat_map(|completion| completion.into_buffer())
            .count(),
        count as usize
    );
}

#[test]
fn a_resized_completion_queue_keeps_its_completions_and_holds_more() {
    if lacks(Capability::CqResize) {
        return;
    }
    let (mut a, mut b) = pair_with_a_small_cq();
    a.post_receives(0..40, 8);
    let mut deliver = |count| {
        (0..count).for_each(|_| b.qp.send(0, b"arrived").unwrap());
        (0..count).for_each(|_| drop(b.succeeds(0)));
    };
    deliver(4);
    a.cq.resize(40).unwrap();
    assert!(a.cq.capacity() >= 40);
    deliver(36);
    (0..40).for_each(|id| drop(a.succeeds(id)));
    assert_eq!(a.device().poll_event().unwrap(), None);
    a.cq.resize(4).unwrap();
    assert_works(&mut a, &mut b);
}
