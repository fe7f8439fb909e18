//! No habit of a driver may free a buffer early, lose one or hang.

use std::iter;
use std::process::Command;
use std::time::Duration;

use testkit::Run;

use super::mock::Mock;
use crate::{
    Access, Buffer, Capability, ErrorKind, Memory, Peer, QpAddress, QpAttr, QpAttrMask, QpOptions,
    QpState, Rc, RemoteBuffer, Request, Service, Transport, Ud, WcOpcode, WcStatus,
};

const OK: WcStatus = WcStatus::SUCCESS;
const FLUSHED: WcStatus = WcStatus::WR_FLUSH_ERR;
const ANYWHERE: RemoteBuffer = RemoteBuffer {
    address: 0,
    len: u64::MAX,
    key: crate::RemoteKey(0),
};

fn unconnected<T: Service>(transport: Transport, depth: u32) -> (Mock, Peer<T>) {
    let (mock, device) = Mock::open(transport);
    let options = |cq: &_| QpOptions::new(cq).send_depth(depth).send_segments(32);
    (mock, Peer::new(&device, options).unwrap())
}

fn connected(transport: Transport, depth: u32) -> (Mock, Peer) {
    let (mock, peer) = unconnected(transport, depth);
    move_to(&peer, QpState::RTS).unwrap();
    (mock, peer)
}

fn move_to(peer: &Peer, qp_state: QpState) -> crate::Result<()> {
    peer.qp.modify(
        &QpAttr {
            qp_state,
            ..QpAttr::default()
        },
        QpAttrMask::STATE,
    )
}

/// A buffer that can be told from others by its one byte.
fn marked<T>(peer: &Peer<T>, mark: u8) -> Buffer {
    peer.pd.allocate_from(&[mark]).unwrap()
}

fn mark_of(memory: Memory) -> u8 {
    memory
        .into_buffer()
        .expect("the buffer came back")
        .selecting(..)[0]
}

fn sends(peer: &Peer, marks: impl Iterator<Item = u8>) -> Vec<Request<'static>> {
    marks
        .map(|mark| Request::send(marked(peer, mark)).id(mark.into()))
        .collect()
}

/// The id and status of every completion that is ready.
fn ready<T>(peer: &mut Peer<T>) -> Vec<(u64, WcStatus)> {
    let completions = iter::from_fn(|| peer.cq.poll().unwrap());
    completions
        .map(|completion| (completion.id(), completion.status()))
        .collect()
}

#[test]
fn a_send_before_rts_never_reaches_the_driver() {
    let (mock, peer) = unconnected::<Rc>(Transport::IB, 4);
    move_to(&peer, QpState::RTR).unwrap();
    let refused = peer.qp.send(1, marked(&peer, 7)).unwrap_err();
    assert_eq!(
        (refused.error.kind(), mark_of(refused.memory)),
        (ErrorKind::WrongState, 7)
    );
    assert_eq!(mock.script().lists, []);
}

#[test]
fn a_refused_request_that_stays_queued_is_stopped_before_its_buffer_returns() {
    let (mock, mut peer) = connected(Transport::IB, 4);
    peer.qp.send(1, marked(&peer, 1)).unwrap();
    mock.script().refuse = Some((0, libc::EINVAL));
    mock.script().queue_refused = true;
    let refused = peer.qp.send(2, marked(&peer, 2)).unwrap_err();
    assert_eq!(mock.script().destroyed_qps, 1);
    assert_eq!(
        (refused.error.errno(), mark_of(refused.memory)),
        (Some(libc::EINVAL), 2)
    );
    assert_eq!(ready(&mut peer), [(1, FLUSHED)]);
    assert_eq!(peer.qp.state().unwrap(), QpState::ERR);
    assert_eq!(
        peer.qp.send(3, b"x").unwrap_err().error.kind(),
        ErrorKind::WrongState
    );
    drop(peer);
    assert_eq!(mock.script().destroyed_qps, 1);
    assert_eq!(mock.script().allocations, 0);
}

#[test]
fn a_refused_request_that_cannot_be_stopped_keeps_its_buffer() {
    let (mock, peer) = connected(Transport::IB, 4);
    let mut script = mock.script();
    script.refuse = Some((0, libc::EINVAL));
    (
        script.queue_refused,
        script.fail_destroy_qp,
        script.never_flush,
    ) = (true, true, true);
    drop(script);
    let refused = peer.qp.send(1, marked(&peer, 1)).unwrap_err();
    assert!(matches!(refused.memory, Memory::None));
    drop(peer);
    assert_eq!(mock.script().allocations, 1);
}

#[test]
fn a_list_cut_short_leaves_its_tail_with_the_caller() {
    let (mock, mut peer) = connected(Transport::IWARP, 8);
    let mut batch = sends(&peer, 0..5);
    mock.script().refuse = Some((2, libc::ENOMEM));
    assert_eq!(
        peer.qp.post_batch(&mut batch).unwrap_err().kind(),
        ErrorKind::QueueFull
    );
    assert_eq!(batch.len(), 3);
    peer.qp.post_batch(&mut batch).unwrap();
    mock.script().run();
    for mark in 0..5 {
        let completion = peer.complete().unwrap();
        assert_eq!(
            (completion.id(), mark_of(completion.into_memory())),
            (mark.into(), mark)
        );
    }
}

#[test]
fn a_list_that_fails_and_stays_queued_returns_each_buffer_once() {
    let (mock, mut peer) = connected(Transport::IB, 8);
    let mut batch = sends(&peer, 0..4);
    mock.script().refuse = Some((1, libc::EIO));
    mock.script().queue_refused = true;
    peer.qp.post_batch(&mut batch).unwrap_err();
    let marks = batch
        .into_iter()
        .map(|request| mark_of(request.into_memory()));
    assert_eq!(marks.collect::<Vec<_>>(), [1, 2, 3]);
    assert_eq!(ready(&mut peer), [(0, FLUSHED)]);
}

#[test]
fn a_long_batch_rings_once_for_each_32_requests_or_256_segments() {
    let (mock, peer) = connected(Transport::IB, 256);
    peer.qp.post_batch(&mut sends(&peer, 0..70)).unwrap();
    assert_eq!(mock.script().lists, [32, 32, 6]);
    mock.script().run();

    let memory = peer.pd.allocate(10 * 30).unwrap();
    let start = memory.as_ptr().addr() as u64;
    let lists = memory
        .into_chunks(30)
        .map(|part| part.into_chunks(1).collect::<Vec<_>>());
    peer.qp
        .post_batch(&mut lists.map(Request::send).collect())
        .unwrap();
    let script = mock.script();
    assert_eq!(script.lists[3..], [9, 1]);
    let segments = script.held.iter().flat_map(|held| &held.segments);
    assert!(segments.map(|segment| segment.addr).eq(start..start + 300));
}

#[test]
fn requests_that_are_never_flushed_come_back_to_a_waiter_and_to_a_poller() {
    for sleeps in [true, false] {
        let (mock, mut peer) = connected(Transport::IWARP, 4);
        mock.script().never_flush = true;
        mock.script().state = QpState::ERR;
        peer.qp.recv(1, marked(&peer, 1)).unwrap();
        let completion = match sleeps {
            true => peer.cq.wait(Duration::from_secs(60)).unwrap(),
            false => testkit::until(60, "the flush", || {
                (0..300).find_map(|_| peer.cq.poll().unwrap())
            }),
        };
        assert_eq!(mock.script().destroyed_qps, 1);
        assert_eq!(
            (completion.status(), mark_of(completion.into_memory())),
            (FLUSHED, 1)
        );
    }
}

#[test]
fn a_queue_pair_that_flushes_when_asked_again_is_kept() {
    let (mock, mut peer) = connected(Transport::IB, 4);
    mock.script().state = QpState::ERR;
    peer.qp.recv(1, marked(&peer, 1)).unwrap();
    assert_eq!(
        peer.cq.wait(Duration::from_secs(60)).unwrap().status(),
        FLUSHED
    );
    assert_eq!(mock.script().destroyed_qps, 0);
}

#[test]
fn a_send_that_overtakes_a_read_does_not_release_its_sink() {
    let (mock, mut peer) = connected(Transport::IWARP, 4);
    let sink = peer.pd.allocate_read_sink(8).unwrap();
    peer.qp
        .post(Request::read(sink, ANYWHERE).id(1).unsignalled())
        .unwrap();
    peer.qp.send(2, b"x").unwrap();
    mock.script().complete(1, OK);
    assert_eq!(ready(&mut peer), [(2, OK)]);
    mock.script().run();
    assert_eq!(ready(&mut peer), [(1, OK)]);
}

#[test]
fn a_later_completion_does_not_release_a_buffer_that_tcp_may_still_read() {
    let (mock, mut peer) = connected(Transport::IWARP, 4);
    let first = Request::send(marked(&peer, 1)).id(1).unsignalled();
    peer.qp.post(first).unwrap();
    peer.qp.send(2, b"x").unwrap();
    mock.script().complete(1, OK);
    assert_eq!(ready(&mut peer), [(2, OK)]);
    mock.script().run();
    assert_eq!(ready(&mut peer), [(1, OK)]);
}

#[test]
fn the_undefined_fields_of_a_failed_completion_are_not_believed() {
    let (mock, mut peer) = connected(Transport::IB, 4);
    peer.qp.recv(1, marked(&peer, 1)).unwrap();
    peer.qp.write(2, marked(&peer, 2), ANYWHERE).unwrap();
    peer.qp.set_error().unwrap();
    for opcode in [WcOpcode::RECV, WcOpcode::RDMA_WRITE] {
        let failed = peer.cq.poll().unwrap().unwrap();
        assert_eq!(
            (failed.opcode(), failed.len(), failed.immediate()),
            (opcode, 0, None)
        );
    }
    assert_eq!(mock.script().allocations, 0);
}

#[test]
fn a_length_beyond_the_receive_selects_only_the_buffer() {
    let (mock, mut peer) = connected(Transport::IB, 4);
    peer.qp.recv(1, peer.pd.allocate(16).unwrap()).unwrap();
    mock.script().run();
    assert_eq!(peer.complete().unwrap().into_buffer().unwrap().len(), 16);
}

#[test]
fn completions_that_outlive_their_queue_pair_release_nothing_of_the_next() {
    let (mock, mut peer) = connected(Transport::IB, 4);
    peer.qp.send(1, marked(&peer, 1)).unwrap();
    mock.script().run();
    peer.qp = peer.pd.create_qp(&QpOptions::new(&peer.cq)).unwrap();
    move_to(&peer, QpState::RTS).unwrap();
    peer.qp.send(2, marked(&peer, 2)).unwrap();
    assert_eq!(ready(&mut peer), []);
    assert_eq!(mock.script().allocations, 1);
}

#[test]
fn what_the_driver_will_not_destroy_is_leaked() {
    let (mock, peer) = connected(Transport::IB, 4);
    peer.qp.recv(1, marked(&peer, 1)).unwrap();
    mock.script().fail_dereg = true;
    drop(marked(&peer, 2));
    let mut script = mock.script();
    (
        script.fail_dereg,
        script.fail_destroy_qp,
        script.never_flush,
    ) = (false, true, true);
    drop(script);
    let Peer { qp, cq, pd, .. } = peer;
    assert_eq!(qp.destroy().unwrap_err().kind(), ErrorKind::Busy);
    drop((cq, pd));
    assert_eq!(mock.script().allocations, 2);
}

#[test]
fn a_scope_aborts_if_the_driver_will_not_let_go() {
    if testkit::role().is_some() {
        let (mock, peer) = connected(Transport::IB, 4);
        mock.script().fail_dereg = true;
        peer.pd
            .scope(|scope| drop(scope.lend(b"borrowed", Access::empty())));
        return;
    }
    let mut child: Command = testkit::rerun_as("lender");
    let finished = child
        .current_dir(testkit::scratch().path())
        .finishes_within(60);
    assert!(!finished.status.success());
    assert!(finished.stderr.contains("may still reach borrowed memory"));
}

#[test]
fn an_address_handle_outlives_every_datagram_that_names_it() {
    let (mock, mut peer) = unconnected::<Ud>(Transport::IB, 8);
    for id in 0..4 {
        let destination = peer
            .pd
            .create_address_handle(&QpAddress::default())
            .unwrap();
        mock.script().refuse = (id == 2).then_some((0, libc::ENOMEM));
        let posted = peer
            .qp
            .post(Request::send_to(b"x", &destination).unsignalled());
        assert_eq!(posted.is_ok(), id != 2);
        peer.qp.send_to(id, b"y", &destination).unwrap();
    }
    assert_eq!(mock.script().address_handles, 4);
    mock.script().run();
    assert_eq!(ready(&mut peer).len(), 4);
    assert_eq!(mock.script().address_handles, 1);
    drop(peer);
    assert_eq!(mock.script().address_handles, 0);
}

#[test]
fn what_a_device_lacks_is_a_typed_error() {
    let (mock, peer) = connected(Transport::IWARP, 4);
    let old = peer.pd.allocate(8).unwrap();
    let errors = [
        peer.qp
            .post(Request::send(b"x").immediate(1))
            .unwrap_err()
            .error,
        peer.qp
            .post(Request::fetch_add(old, ANYWHERE, 1))
            .unwrap_err()
            .error,
        peer.qp.address().unwrap_err(),
        peer.pd.create_srq(1, 1).unwrap_err(),
        peer.pd
            .create_qp::<Ud>(&QpOptions::new(&peer.cq))
            .unwrap_err(),
    ];
    use Capability as C;
    let lacking = [C::Immediate, C::Atomics, C::ManualConnect, C::Srq, C::Ud];
    assert_eq!(
        errors.map(|error| error.kind()),
        lacking.map(ErrorKind::Unsupported)
    );
    assert_eq!(mock.script().lists, []);
}

#[test]
fn every_buffer_returns_once_and_in_order_under_random_signalling_and_refusals() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mock, mut peer) = connected(Transport::IB, random.u32(1..9));
        let (mut posted, mut returned, mut batch) = (0, Vec::new(), Vec::new());
        while posted < 60 {
            while batch.len() < 3 {
                let request = sends(&peer, posted..posted + 1).remove(0);
                batch.push(if random.u8(..4) > 0 {
                    request.unsignalled()
                } else {
                    request
                });
                posted += 1;
            }
            mock.script().refuse = random.bool().then(|| (random.usize(1..4), libc::ENOMEM));
            let _ = peer.qp.post_batch(&mut batch);
            if random.bool() {
                mock.script().run();
            }
            returned.extend(iter::from_fn(|| peer.cq.poll().unwrap()).take(random.usize(..6)));
        }
        let Peer { qp, .. } = peer;
        returned.extend(qp.destroy().unwrap());
        let memories = returned
            .into_iter()
            .map(|completion| completion.into_memory());
        let memories = memories.chain(batch.into_iter().map(Request::into_memory));
        assert!(memories.map(mark_of).eq(0..posted), "seed {seed}");
    }
}
