//! LIDs and GIDs.

use libc::{EINVAL, ENODATA};
use verbs::{AhAttr, Gid, GidType, QpAttr, QpAttrMask as Mask, QpState, Ud};

use super::*;
use crate::rig::{assert_bytes, assert_works};

/// Moves `side` to RTS by hand, along `ah_attr` to `peer`.
fn connect_along(side: &Side, ah_attr: AhAttr, peer: &Side) -> verbs::Result<()> {
    let mut attr = QpAttr {
        qp_state: QpState::RTR,
        ah_attr,
        path_mtu: verbs::Mtu::MTU_1024,
        dest_qp_num: peer.qp.number().0,
        timeout: 12,
        retry_cnt: 7,
        ..QpAttr::default()
    };
    let path = Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN;
    let responder = Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER;
    side.qp.modify(&attr, Mask::STATE | path | responder)?;
    attr.qp_state = QpState::RTS;
    let retries = Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY;
    side.qp.modify(
        &attr,
        Mask::STATE | retries | Mask::SQ_PSN | Mask::MAX_QP_RD_ATOMIC,
    )
}

fn by_lid(dlid: u16) -> AhAttr {
    AhAttr {
        dlid,
        port_num: 1,
        ..AhAttr::default()
    }
}

fn by_gid(sgid_index: u8, dgid: Gid) -> AhAttr {
    let mut address = by_lid(0);
    (address.is_global, address.grh.sgid_index, address.grh.dgid) = (1, sgid_index, dgid);
    address
}

#[test]
fn a_lid_is_enough_on_infiniband() {
    let elsewhere = Settings::default().with_addr("127.0.1.2".into());
    let mut a = side_on(&open_as("connectx6-ib", ""));
    let mut b = side_on(&open_with("connectx6-ib", "", elsewhere));
    let [a_lid, b_lid] = [&a, &b].map(|side: &Side| side.device().port(1).unwrap().lid);
    assert_eq!([a_lid, b_lid], [1, 0x102]);
    assert_eq!(b.device().ip_address().unwrap().to_string(), "127.0.1.2");
    connect_along(&a, by_lid(b_lid), &b).unwrap();
    connect_along(&b, by_lid(a_lid), &a).unwrap();
    assert_works(&mut a, &mut b);
    assert_eq!(a.qp.query().unwrap().ah_attr, by_lid(b_lid));
}

#[test]
fn a_gid_is_not_enough_on_infiniband() {
    let device = open_as("connectx6-ib", "");
    let (mut a, b): (Side, Side) = (side_on(&device), side_on(&device));
    connect_along(&a, by_gid(0, device.default_gid(1).unwrap().gid), &b).unwrap();
    connect_along(&b, by_lid(1), &a).unwrap();
    b.post_receives([1], 8);
    a.qp.send(2, b"lost").unwrap();
    a.ends(2, WcStatus::RETRY_EXC_ERR);

    let (a, mut b) = (side_on::<Ud>(&device), side_on::<Ud>(&device));
    b.post_receives([1], 100);
    for (lid, message) in [(0, b"lost"), (1, b"kept")] {
        let mut address = b.qp.address().unwrap();
        address.lid = lid;
        let to_b = a.pd.create_address_handle(&address).unwrap();
        a.qp.send_to(2, message, &to_b).unwrap();
    }
    assert_bytes(&b.receives(1), b"kept");
}

#[test]
fn roce_needs_a_gid_of_the_peers_family() {
    let device = open_as("connectx6-roce", "");
    let gids = device.gids(1).unwrap();
    let kinds = gids
        .iter()
        .map(|entry| (entry.gid.ip().is_ipv4(), entry.gid_type));
    let (v1, v2) = (GidType::ROCE_V1, GidType::ROCE_V2);
    assert!(kinds.eq([(false, v1), (false, v2), (true, v1), (true, v2)]));
    let (side, ipv4) = (side_on(&device), gids[3].gid);
    assert_fails(
        connect_along(&side, by_lid(0), &side),
        EINVAL,
        "needs a GID",
    );
    assert_fails(
        connect_along(&side, by_gid(0, ipv4), &side),
        EINVAL,
        "families",
    );
    assert_fails(
        connect_along(&side, by_gid(4, ipv4), &side),
        ENODATA,
        "no GID there",
    );
    connect_along(&side, by_gid(3, ipv4), &side).unwrap();
}

#[test]
fn iwarp_cannot_be_connected_by_hand() {
    let side = side_on(&open_as("e810-iwarp", ""));
    let own = by_gid(0, side.device().default_gid(1).unwrap().gid);
    assert_fails(
        connect_along(&side, own, &side),
        EINVAL,
        "only the connection manager",
    );
}
