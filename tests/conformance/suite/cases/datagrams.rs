//! UD queue pairs, address handles and multicast.

use std::net::{IpAddr, Ipv4Addr};

use verbs::{
    AddressHandle, Capability, ErrorKind, GRH_LEN, PathOptions, QpAddress, QpNumber, Request, Ud,
    WcOpcode,
};

use crate::card::{Fabric, acts_on};
use crate::outcome::assert_outcome;
use crate::rig::*;
use crate::subject::{Model, lacks, model, open};

fn new_side() -> Side<Ud> {
    Side::new(&open().create_pd().unwrap(), |options| options)
}

fn path(from: &Side<Ud>, to: &QpAddress) -> AddressHandle {
    from.pd.create_address_handle(to).unwrap()
}

/// A and B, and the way from A to B.
fn ud_pair() -> (Side<Ud>, Side<Ud>, AddressHandle) {
    let (a, b) = unconnected(|options| options);
    let to_b = path(&a, &b.qp.address().unwrap());
    (a, b, to_b)
}

fn mtu(side: &Side<Ud>) -> usize {
    side.qp.address().unwrap().mtu.bytes().unwrap() as usize
}

/// Sends a datagram to a queue pair on B's device, which arrives after those sent before it.
fn wait_for_earlier_datagrams(a: &mut Side<Ud>, b: &Side<Ud>) {
    let mut beside_b = Side::<Ud>::new(&b.pd, |options| options);
    beside_b.post_receives([1], GRH_LEN);
    a.qp.send_to(99, &[], &path(a, &beside_b.qp.address().unwrap()))
        .unwrap();
    a.succeeds(99);
    beside_b.succeeds(1);
}

#[test]
fn a_datagram_of_up_to_the_mtu_arrives_behind_its_header() {
    if lacks(Capability::Ud) {
        return;
    }
    let (mut a, mut b, to_b) = ud_pair();
    let most = mtu(&a);
    for len in LENGTHS.into_iter().filter(|&len| len <= most) {
        b.post_receives([1], GRH_LEN + len);
        a.qp.send_to(2, a.holding(&pattern(1, len)), &to_b).unwrap();
        assert_eq!(a.succeeds(2).opcode(), WcOpcode::SEND);
        let received = b.succeeds(1);
        assert_eq!((received.len(), received.source_qp()), (len, a.qp.number()));
        // Within an InfiniBand subnet it has none, and a LID names its sender.
        let is_routed = !acts_on(Fabric::InfiniBand);
        assert_eq!(
            (received.is_routed(), received.immediate()),
            (is_routed, None)
        );
        assert_eq!(received.source_lid(), a.qp.address().unwrap().lid);
        assert_bytes(&received.into_buffer().unwrap(), &pattern(1, len));
    }
}

#[test]
fn an_ipv4_header_fills_the_end_of_the_header_area() {
    if lacks(Capability::Ud) || acts_on(Fabric::InfiniBand) {
        return;
    }
    let (a, mut b, to_b) = ud_pair();
    b.post_receives([1], 100);
    a.qp.send_to(2, b"hello", &to_b).unwrap();
    let whole = b.receives(1).selecting(..);
    let ip_at = |at: usize| IpAddr::from(*whole[at..].first_chunk::<4>().unwrap());
    assert_eq!((whole[20], whole[29]), (0x45, libc::IPPROTO_UDP as u8));
    let ends = [&a, &b].map(|side| side.qp.address().unwrap().gid.ip());
    assert_eq!([ip_at(32), ip_at(36)], ends);
}

#[test]
fn a_receiver_can_answer_each_of_several_senders() {
    if lacks(Capability::Ud) {
        return;
    }
    let (mut server, mut clients) = (new_side(), [new_side(), new_side(), new_side()]);
    server.post_receives([1; 3], 100);
    for (client, number) in clients.iter_mut().zip(0..) {
        client.post_receives([2], 100);
        let to_server = path(client, &server.qp.address().unwrap());
        client
            .qp
            .post(Request::send_to(&[], &to_server).immediate(number))
            .unwrap();
        client.succeeds(0);
    }
    for question in [(); 3].map(|()| server.succeeds(1)) {
        let back = path(&server, &server.qp.sender(&question).unwrap());
        server
            .qp
            .send_to(3, &[question.immediate().unwrap() as u8], &back)
            .unwrap();
    }
    for (client, number) in clients.iter_mut().zip(0..) {
        assert_bytes(&client.receives(2), &[number]);
    }
}

#[test]
fn a_datagram_over_the_mtu_is_refused() {
    if lacks(Capability::Ud) {
        return;
    }
    let (a, _b, to_b) = ud_pair();
    assert_refused(
        a.qp.send_to(1, a.buffer(mtu(&a) + 1), &to_b),
        ErrorKind::InvalidInput,
    );
}

#[test]
fn a_datagram_with_no_receive_is_lost() {
    if lacks(Capability::Ud) {
        return;
    }
    let (mut a, mut b, to_b) = ud_pair();
    a.qp.send_to(1, b"lost", &to_b).unwrap();
    a.succeeds(1);
    wait_for_earlier_datagrams(&mut a, &b);
    std::thread::sleep(PAUSE);
    b.post_receives([2], 100);
    a.qp.send_to(3, b"kept", &to_b).unwrap();
    assert_bytes(&b.receives(2), b"kept");
}

#[test]
fn a_datagram_with_a_wrong_qkey_or_number_is_lost() {
    if lacks(Capability::Ud) {
        return;
    }
    let (mut a, mut b, to_b) = ud_pair();
    b.post_receives([1], 100);
    let [mut wrong_key, mut wrong_number] = [b.qp.address().unwrap(); 2];
    wrong_key.qkey ^= 1;
    wrong_number.number = QpNumber(wrong_number.number.0 ^ 0x2000);
    for address in [wrong_key, wrong_number] {
        a.qp.send_to(2, b"lost", &path(&a, &address)).unwrap();
        a.succeeds(2);
    }
    a.qp.send_to(3, b"kept", &to_b).unwrap();
    assert_bytes(&b.receives(1), b"kept");
}

#[test]
fn a_datagram_too_long_for_its_receive_is_dropped_and_the_receive_is_kept() {
    if lacks(Capability::Ud) {
        return;
    }
    let (mut a, mut b, to_b) = ud_pair();
    b.post_receives([1], 64);
    a.qp.send_to(2, a.buffer(64), &to_b).unwrap();
    assert_outcome(&mut a, &mut b, ["SUCCESS in RTS / nothing in RTS"; 3]);
    a.qp.send_to(3, b"fits", &to_b).unwrap();
    assert_bytes(&b.receives(1), b"fits");
}

#[test]
fn an_address_handle_marks_the_ip_header() {
    if lacks(Capability::Ud) || acts_on(Fabric::InfiniBand) {
        return;
    }
    let (a, mut b, _) = ud_pair();
    let marked = PathOptions::new().traffic_class(0x68).hop_limit(9);
    let to_b =
        a.qp.create_address_handle(&b.qp.address().unwrap(), &marked)
            .unwrap();
    b.post_receives([1], 100);
    a.qp.send_to(2, b"hello", &to_b).unwrap();
    let whole = b.receives(1).selecting(..);
    // For RoCE, Linux puts the route's hop limit in place of the program's.
    let hop_limit = if crate::subject::name() == "soft0" {
        9
    } else {
        64
    };
    assert_eq!((whole[21], whole[28]), (0x68, hop_limit));
}

#[test]
fn a_burst_that_has_receives_arrives_in_order() {
    if lacks(Capability::Ud) {
        return;
    }
    let (a, mut b, to_b) = ud_pair();
    b.post_receives(0..100, GRH_LEN + 1000);
    let send = |id| Request::send_to(a.holding(&pattern(id, 1000)), &to_b);
    a.qp.post_batch(&mut (0..100).map(send).collect()).unwrap();
    (0..100).for_each(|id| assert_bytes(&b.receives(id), &pattern(id, 1000)));
}

#[test]
fn a_multicast_datagram_reaches_each_member_until_it_leaves() {
    if lacks(Capability::Multicast) {
        return;
    }
    let (mut sender, first) = (new_side(), new_side());
    let mut members = [Side::new(&first.pd, |options| options), first, new_side()];
    // A group is the whole host's, on which other runs of this case may be under way.
    let ip = Ipv4Addr::new(239, fastrand::u8(..), fastrand::u8(..), fastrand::u8(..));
    let qkey = sender.qp.address().unwrap().qkey;
    let group = QpAddress::multicast(IpAddr::from(ip).into(), 0, qkey);
    for member in &members {
        member.qp.join(&group).unwrap();
        member.post_receives([1, 2], 100);
    }
    let to_group = path(&sender, &group);
    sender.qp.send_to(3, b"to all", &to_group).unwrap();
    sender.succeeds(3);
    // SoftRoCE sends it to the network only, and not to members on its own device.
    if model() == Model::Rxe {
        for mut member in members {
            member.stays_quiet();
            member.qp.leave(&group).unwrap();
        }
        return;
    }
    for member in &mut members {
        assert_bytes(&member.receives(1), b"to all");
    }
    let [leaver, stayers @ ..] = &mut members;
    leaver.qp.leave(&group).unwrap();
    sender.qp.send_to(4, b"to the rest", &to_group).unwrap();
    for member in stayers {
        assert_bytes(&member.receives(2), b"to the rest");
    }
    leaver.stays_quiet();
}
