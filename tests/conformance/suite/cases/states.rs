//! A queue pair's states, the moves between them, and the end of its life.

use verbs::{
    Access, Capability, ErrorKind, Mtu, PathOptions, QpAttr, QpAttrMask as Mask, QpState, Request,
    WcOpcode, WcStatus,
};

use crate::outcome::assert_outcome;
use crate::rig::*;
use crate::subject::{by_model, has, lacks};

const TO_INIT: Mask = Mask::PKEY_INDEX.union(Mask::PORT).union(Mask::ACCESS_FLAGS);

/// Each step from RESET to RTS, with the attributes that it needs.
fn steps() -> [(QpState, Mask); 3] {
    let path = Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN;
    let responder = Mask::RQ_PSN | Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER;
    let retries = Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY;
    [
        (QpState::INIT, TO_INIT),
        (QpState::RTR, path | responder),
        (
            QpState::RTS,
            retries | Mask::SQ_PSN | Mask::MAX_QP_RD_ATOMIC,
        ),
    ]
}

fn move_to(side: &Side, qp_state: QpState, attributes: QpAttr, mask: Mask) -> verbs::Result<()> {
    side.qp.modify(
        &QpAttr {
            qp_state,
            ..attributes
        },
        mask | Mask::STATE,
    )
}

/// A pair whose A has been reset, and the attributes that would connect it again.
fn reset_pair() -> (Side, Side, QpAttr) {
    let (a, b) = pair();
    let attributes = a.qp.query().unwrap();
    move_to(&a, QpState::RESET, attributes, Mask::empty()).unwrap();
    (a, b, attributes)
}

#[test]
fn a_new_queue_pair_takes_receives_but_no_requests() {
    let (mut a, mut b): (Side, Side) = unconnected(|options| options);
    assert_eq!(a.state(), QpState::INIT);
    b.post_receives([1, 2], 16);
    assert_refused(a.qp.send(3, a.holding(b"early")), ErrorKind::WrongState);
    connect(&mut a, &mut b, &PathOptions::new());
    assert_eq!([a.state(), b.state()], [QpState::RTS; 2]);
    a.qp.send(4, b"in time").unwrap();
    a.succeeds(4);
    assert_bytes(&b.receives(1), b"in time");
    b.stays_quiet();
}

#[test]
fn a_request_that_is_refused_before_rts_never_runs() {
    if lacks(Capability::ManualConnect) {
        return;
    }
    let (mut a, mut b, attributes) = reset_pair();
    assert_refused(a.qp.recv(1, a.buffer(8)), ErrorKind::InvalidInput);
    for (state, mask) in steps() {
        assert_refused(a.qp.send(2, a.holding(b"early")), ErrorKind::WrongState);
        move_to(&a, state, attributes, mask).unwrap();
    }
    assert_works(&mut a, &mut b);
    a.stays_quiet();
}

#[test]
fn a_move_needs_the_state_before_it_and_exactly_its_attributes() {
    if lacks(Capability::ManualConnect) {
        return;
    }
    let (a, _b, attributes) = reset_pair();
    let assert_denied = |state, mask| {
        let before = a.state();
        let error = move_to(&a, state, attributes, mask).expect_err(&format!("{state} {mask:?}"));
        assert_eq!((error.kind(), a.state()), (ErrorKind::InvalidInput, before));
    };
    for (done, (state, needed)) in steps().into_iter().enumerate() {
        for (later, mask) in steps().into_iter().skip(done + 1) {
            assert_denied(later, mask);
        }
        needed
            .iter()
            .for_each(|one| assert_denied(state, needed - one));
        let surplus = if state == QpState::RTS {
            Mask::DEST_QPN
        } else {
            Mask::SQ_PSN
        };
        assert_denied(state, needed | surplus);
        move_to(&a, state, attributes, needed).unwrap();
        assert_eq!(a.state(), state);
    }
    assert_denied(QpState::INIT, TO_INIT);
}

#[test]
fn a_query_gives_back_what_was_set() {
    if lacks(Capability::ManualConnect) {
        return;
    }
    let path = PathOptions::new()
        .mtu(Mtu::MTU_512)
        .reads(4)
        .access(Access::REMOTE_READ);
    let path = path
        .timeout(19)
        .retry_count(5)
        .rnr_retry(6)
        .min_rnr_timer(9);
    let (a, b) = pair_with(|options| options, &path);
    let (own, peer) = (a.qp.address().unwrap(), b.qp.address().unwrap());
    let found = a.qp.query().unwrap();
    assert_eq!(
        (found.path_mtu, found.qp_access_flags),
        (Mtu::MTU_512, Access::REMOTE_READ)
    );
    assert_eq!(
        (found.dest_qp_num, found.ah_attr.grh.dgid),
        (peer.number.0, peer.gid)
    );
    assert_eq!((found.sq_psn, found.rq_psn), (own.psn, peer.psn));
    assert_eq!((found.max_rd_atomic, found.max_dest_rd_atomic), (4, 4));
    assert_eq!(
        (found.timeout, found.retry_cnt, found.rnr_retry),
        (19, 5, 6)
    );
    assert_eq!(
        (found.min_rnr_timer, found.port_num),
        (9, a.device().default_port())
    );
    assert_eq!(found.cap.max_send_wr, a.qp.capacity().max_send_wr);
}

#[test]
fn rights_that_are_withdrawn_in_rts_are_denied() {
    if lacks(Capability::ManualConnect) {
        return;
    }
    let (mut a, b) = pair();
    let target = b.exposed(8, Access::REMOTE_WRITE);
    a.qp.write(1, b"in time.", target.remote()).unwrap();
    a.succeeds(1);
    move_to(&b, QpState::RTS, QpAttr::default(), Mask::ACCESS_FLAGS).unwrap();
    a.qp.write(2, b"too late", target.remote()).unwrap();
    a.ends(2, WcStatus::REM_INV_REQ_ERR);
    assert_eq!(target.to_vec(), b"in time.");
}

#[test]
fn a_responder_serves_in_rtr() {
    if lacks(Capability::ManualConnect) {
        return;
    }
    let (mut b, mut a, attributes) = reset_pair();
    for (state, mask) in &steps()[..2] {
        move_to(&b, *state, attributes, *mask).unwrap();
    }
    assert_works(&mut a, &mut b);
    let source = b.exposing(b"readable");
    a.qp.read(1, a.sink(8), source.remote()).unwrap();
    assert_eq!(a.succeeds(1).into_exposed().unwrap().to_vec(), b"readable");
    assert_eq!(b.state(), QpState::RTR);
}

#[test]
fn a_request_waits_for_a_peer_that_connects_late() {
    if lacks(Capability::ManualConnect) {
        return;
    }
    let (mut a, mut b): (Side, Side) = unconnected(|options| options);
    let (own, peer) = (a.qp.address().unwrap(), b.qp.address().unwrap());
    b.post_receives([1], 8);
    a.qp.connect(&peer).unwrap();
    a.qp.send(2, b"eager").unwrap();
    b.stays_quiet();
    b.qp.connect(&own).unwrap();
    assert_bytes(&b.receives(1), b"eager");
    a.succeeds(2);
}

#[test]
fn a_move_to_err_flushes_the_receives() {
    let (mut a, mut b) = pair();
    a.post_receives([1, 2], 8);
    b.post_receives([3, 4], 8);
    a.qp.set_error().unwrap();
    let one_side = "WR_FLUSH_ERR WR_FLUSH_ERR in ERR / nothing in RTS";
    let both = "WR_FLUSH_ERR WR_FLUSH_ERR in ERR / WR_FLUSH_ERR WR_FLUSH_ERR in ERR";
    assert_outcome(&mut a, &mut b, [one_side, one_side, both]);
}

#[test]
fn a_move_to_err_flushes_each_queue_in_order_signalled_or_not() {
    if lacks(Capability::RnrRetry) {
        return;
    }
    let (mut a, _b) = pair();
    a.post_receives([4, 5], 8);
    a.qp.send(1, a.buffer(8)).unwrap();
    a.qp.post(Request::send(b"no memory").id(2).unsignalled())
        .unwrap();
    a.qp.send(3, a.buffer(8)).unwrap();
    a.qp.set_error().unwrap();
    let mut flushed = [(); 5].map(|()| a.next());
    flushed.sort_by_key(|completion| completion.opcode() == WcOpcode::RECV);
    let flushed = flushed.map(|completion| (completion.id(), completion.status()));
    assert_eq!(
        flushed,
        [1, 2, 3, 4, 5].map(|id| (id, WcStatus::WR_FLUSH_ERR))
    );
}

#[test]
fn a_request_that_is_posted_in_err_is_flushed() {
    let (mut a, _b) = pair();
    a.qp.set_error().unwrap();
    if is_refused_in_err(a.qp.send(1, a.holding(b"unsent"))) {
        return;
    }
    let flushed = a.ends(1, WcStatus::WR_FLUSH_ERR);
    assert_bytes(&flushed.into_buffer().unwrap(), b"unsent");
}

#[test]
fn a_receive_that_is_posted_in_err_is_flushed() {
    let (mut a, _b) = pair();
    a.qp.set_error().unwrap();
    if is_refused_in_err(a.qp.recv(1, a.buffer(8))) {
        return;
    }
    assert_eq!(
        a.ends(1, WcStatus::WR_FLUSH_ERR)
            .into_buffer()
            .unwrap()
            .capacity(),
        8
    );
}

#[test]
fn a_failed_queue_pair_can_be_reset_and_connected_to_another() {
    if lacks(Capability::ManualConnect) {
        return;
    }
    let (mut a, mut b) = pair();
    assert_works(&mut a, &mut b);
    a.qp.send(1, a.buffer(8)).unwrap();
    a.qp.set_error().unwrap();
    a.ends(1, WcStatus::WR_FLUSH_ERR);

    let attributes = a.qp.query().unwrap();
    move_to(&a, QpState::RESET, attributes, Mask::empty()).unwrap();
    move_to(&a, QpState::INIT, attributes, TO_INIT).unwrap();
    let mut c = Side::new(&b.pd, |options| options);
    connect(&mut a, &mut c, &PathOptions::new());
    assert_works(&mut a, &mut c);
    assert_works(&mut c, &mut a);
}

#[test]
fn a_drained_send_queue_holds_requests_until_rts() {
    if lacks(Capability::ManualConnect) {
        return;
    }
    let (mut a, mut b) = pair();
    assert_works(&mut a, &mut b);
    move_to(&a, QpState::SQD, QpAttr::default(), Mask::empty()).unwrap();
    b.post_receives([1], 8);
    a.qp.send(2, b"held").unwrap();
    b.stays_quiet();
    move_to(&a, QpState::RTS, QpAttr::default(), Mask::empty()).unwrap();
    // SoftRoCE looks at the queue again only at the next post.
    if by_model(false, true, false) {
        a.qp.send(3, b"doorbell").unwrap();
    }
    assert_bytes(&b.receives(1), b"held");
    a.succeeds(2);
}

#[test]
fn destroying_a_queue_pair_returns_the_memory_that_it_held() {
    let (a, _b) = pair();
    a.post_receives([2, 3], 8);
    let mut expected = vec![2, 3];
    if has(Capability::RnrRetry) {
        a.qp.send(1, a.buffer(8)).unwrap();
        expected.insert(0, 1);
    }
    let Side { qp, mut cq, .. } = a;
    let returned = qp.destroy().unwrap();
    assert_eq!(
        Vec::from_iter(returned.iter().map(|completion| completion.id())),
        expected
    );
    assert!(
        returned
            .into_iter()
            .all(|completion| completion.into_buffer().is_some())
    );
    assert!(cq.poll().unwrap().is_none());
}

#[test]
fn nothing_lands_in_memory_that_a_destroyed_queue_pair_has_returned() {
    const LEN: usize = 2 << 20;
    let (a, b) = pair();
    let source = b.exposing(&pattern(1, LEN));
    let (sink, inbox) = (a.sink(LEN), b.sink(LEN));
    b.qp.recv(1, inbox.clone()).unwrap();
    let message = a.holding(&pattern(2, LEN));
    a.qp.read(2, sink.clone(), source.remote()).unwrap();
    a.qp.send(3, message).unwrap();
    let returned = [(a, sink), (b, inbox)].map(|(side, memory)| {
        drop(side);
        (memory.to_vec(), memory)
    });
    std::thread::sleep(PAUSE);
    for (then, memory) in returned {
        assert_bytes(&memory.to_vec(), &then);
    }
}

#[test]
fn a_queue_pair_keeps_its_domain_and_its_completion_queue() {
    let (a, b) = pair();
    let (source, target) = (a.holding(b"orphaned"), b.exposed(8, Access::REMOTE_WRITE));
    drop((a.pd, a.cq, b.pd, b.cq));
    a.qp.write(1, source, target.remote()).unwrap();
    assert_becomes(&target, b"orphaned");
}
