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

#[test]
fn the_settings_shape_a_connection_however_it_is_made() {
    let settings = Settings::default()
        .with_service_level(5)
        .with_traffic_class(106);
    let settings = settings.with_ib_port(1).with_gid_index(2).with_pkey(0x7fff);
    for is_managed in [false, true] {
        let [a, b]: [Side; 2] =
            [(); 2].map(|()| side_on(&open_with("connectx6-roce", "", settings.clone())));
        let _ends =
            is_managed.then(|| connect_through_cm(&a.qp, &b.qp, &Options::new(), &Options::new()));
        if !is_managed {
            exchange_addresses(&a.qp, &b.qp, &PathOptions::new());
        }
        for side in [&a, &b] {
            let attributes = side.qp.query().unwrap();
            let (path, route) = (attributes.ah_attr, attributes.ah_attr.grh);
            assert_eq!(
                (path.sl, route.traffic_class, route.sgid_index),
                (5, 106, 2)
            );
            assert_eq!(attributes.min_rnr_timer, 12);
        }
    }
}

#[test]
fn a_setting_that_the_card_cannot_meet_is_named_with_what_it_has() {
    let card = || Settings::default().with_card("connectx6-ib".into());
    for (settings, says) in [
        (
            card().with_ib_port(2),
            "FARSIDE_IB_PORT is 2, and its ports are 1 to 1",
        ),
        (
            card().with_gid_index(3),
            "FARSIDE_GID_INDEX is 3, and port 1 has GIDs at [0]",
        ),
        (
            card().with_pkey(0x8001),
            "FARSIDE_PKEY is 0x8001, and the partitions of port 1 are: 0xffff",
        ),
    ] {
        assert_fails(Device::with_settings(&settings), libc::ENODEV, says);
    }
}
