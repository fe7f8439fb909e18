//! UC queue pairs: SEND and WRITE with no acknowledgement.

use verbs::{Access, Capability, PathOptions, QpState, RemoteBuffer, RemoteKey, Request, Uc};

use crate::outcome::assert_outcome;
use crate::rig::*;
use crate::subject::{Model, lacks, model};

fn uc_pair() -> (Side<Uc>, Side<Uc>) {
    let (a, b) = unconnected(|options| options);
    exchange_addresses(&a.qp, &b.qp, &PathOptions::new());
    (a, b)
}

#[test]
fn sends_and_writes_of_any_length_arrive() {
    if lacks(Capability::Uc) {
        return;
    }
    let (mut a, mut b) = uc_pair();
    for len in LENGTHS.into_iter().filter(|&len| len < 100_000) {
        let (bytes, target) = (pattern(1, len), b.exposed(len, Access::REMOTE_WRITE));
        b.post_receives([1, 2], len);
        let write = Request::write(a.holding(&bytes), target.remote());
        a.qp.post(write.id(3).immediate(33)).unwrap();
        assert_eq!(b.succeeds(1).immediate(), Some(33));
        assert_bytes(&target.to_vec(), &bytes);
        a.qp.send(4, a.holding(&bytes)).unwrap();
        assert_bytes(&b.receives(2), &bytes);
        a.succeeds(3);
        a.succeeds(4);
    }
}

#[test]
fn a_send_with_no_receive_is_lost_and_the_next_arrives() {
    if lacks(Capability::Uc) {
        return;
    }
    let (mut a, mut b) = uc_pair();
    let marker = b.exposed(4, Access::REMOTE_WRITE);
    a.qp.send(1, a.buffer(50_000)).unwrap();
    a.qp.write(2, b"past", marker.remote()).unwrap();
    a.succeeds(1);
    a.succeeds(2);
    assert_becomes(&marker, b"past");
    assert_works(&mut a, &mut b);
}

#[test]
fn a_send_too_long_for_its_receive_is_dropped() {
    if lacks(Capability::Uc) {
        return;
    }
    let (mut a, mut b) = uc_pair();
    b.post_receives([1], 64);
    a.qp.send(2, a.buffer(128)).unwrap();
    let fatal = "SUCCESS in RTS / LOC_QP_OP_ERR in ERR";
    assert_outcome(
        &mut a,
        &mut b,
        ["SUCCESS in RTS / nothing in RTS", fatal, fatal],
    );
    if model() == Model::Strict {
        a.qp.send(3, b"fits").unwrap();
        assert_bytes(&b.receives(1), b"fits");
    }
}

#[test]
fn a_write_with_a_wrong_key_is_dropped_in_silence() {
    if lacks(Capability::Uc) {
        return;
    }
    let (mut a, mut b) = uc_pair();
    let target = b.exposed(50_000, Access::REMOTE_WRITE);
    let key = RemoteKey(target.remote().key.0 ^ 0x0055_5500);
    let source = a.holding(&pattern(2, target.len()));
    a.qp.write(
        1,
        source,
        RemoteBuffer {
            key,
            ..target.remote()
        },
    )
    .unwrap();
    assert_outcome(&mut a, &mut b, ["SUCCESS in RTS / nothing in RTS"; 3]);
    assert_works(&mut a, &mut b);
    assert_bytes(&target.to_vec(), &vec![0; target.len()]);
}

#[test]
fn a_send_to_a_destroyed_peer_succeeds() {
    if lacks(Capability::Uc) {
        return;
    }
    let (mut a, b) = uc_pair();
    drop(b);
    a.qp.send(1, b"anyone?").unwrap();
    a.succeeds(1);
    assert_eq!(a.state(), QpState::RTS);
}
