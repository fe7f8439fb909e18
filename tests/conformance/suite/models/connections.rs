//! The connection manager's habits.

use std::net::Ipv4Addr;

use verbs::cm::{Connection, Listener};
use verbs::{ErrorKind, QpState};

use super::*;
use crate::rig::{assert_bytes, assert_works, listen};
use crate::subject::patience;

#[test]
fn without_ipoib_only_lids_connect() {
    let (mut a, mut b) = pair_as("connectx6-ib", "port.ipoib = false");
    assert_works(&mut a, &mut b);
    let device = a.device();
    assert_eq!(device.ip_address().unwrap_err().kind(), ErrorKind::NotFound);
    assert_fails(
        Listener::bind(device, (Ipv4Addr::LOCALHOST, 0)),
        libc::ENODEV,
        "IPoIB",
    );

    let (side, listener): (Side, _) = (side_on(device), listen(&open_as("connectx6-ib", "")));
    let error = Connection::connect(&side.qp, listener.local_addr(), &Options::new()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert!(error.to_string().contains("ADDR_ERROR"), "{error}");
}

#[test]
fn a_reject_status_of_the_peers_kernel_fails_the_connection() {
    let side: Side = side_on(&open_as("connectx6-roce", "cm.reject_no_listener = 10"));
    let closed = (Ipv4Addr::LOCALHOST, testkit::free_port());
    let error = Connection::connect(&side.qp, closed, &Options::new()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert!(error.to_string().contains("status 10"), "{error}");
}

#[test]
fn on_iwarp_the_side_that_accepted_waits_for_the_callers_first_request() {
    let (mut a, mut b) = pair_as("e810-iwarp", "");
    a.post_receives([1], 8);
    b.post_receives([2], 8);
    b.qp.send(3, b"second").unwrap();
    a.stays_quiet();
    b.stays_quiet();
    assert_eq!(b.state(), QpState::RTS);
    a.qp.send(4, b"first").unwrap();
    let mut ids =
        [a.next(), a.next(), b.next(), b.next()].map(|done| done.into_result().unwrap().id());
    ids.sort_unstable();
    assert_eq!(ids, [1, 2, 3, 4]);
}

#[test]
fn a_file_can_let_either_side_send_first() {
    let (mut a, mut b) = pair_as("e810-iwarp", "behaviour.caller_sends_first = false");
    a.post_receives([1], 8);
    b.qp.send(2, b"first").unwrap();
    assert_bytes(&a.receives(1), b"first");
    b.succeeds(2);
}

#[test]
fn on_iwarp_a_queue_pair_that_fails_ends_its_connection() {
    let (mut a, mut b) = pair_as("e810-iwarp", "");
    a.qp.send(1, b"no receive").unwrap();
    for side in [&mut a, &mut b] {
        side.connection
            .as_mut()
            .unwrap()
            .wait_disconnect(patience())
            .unwrap();
    }
}
