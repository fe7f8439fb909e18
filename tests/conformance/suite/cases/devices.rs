//! What a device says of itself, and that it keeps to that.

use verbs::{
    Access, Capability, ErrorKind, GidType, LINK_LAYER_ETHERNET, LINK_LAYER_INFINIBAND, Mtu,
    PathOptions, PortState, QpAddress, QpOptions, Rc, RemoteKey, Request, Transport, Uc, Ud,
    WindowType,
};

use crate::card::{Fabric, acts_on, card};
use crate::rig::*;
use crate::subject::{by_model, has, lacks, name, open};

#[test]
fn the_device_is_listed_once_and_soft0_last() {
    let (listed, device) = (verbs::devices(), open());
    let own = Vec::from_iter(listed.iter().filter(|info| info.name == name()));
    let transport = by_model(Transport::IB, Transport::IB, Transport::IWARP);
    assert_eq!(
        (own.len(), own[0].transport, device.transport()),
        (1, transport, transport)
    );
    assert_eq!(
        [own[0].is_software, device.is_software()],
        [name() == "soft0"; 2]
    );
    assert_eq!(listed.last().unwrap().name, "soft0");
}

#[test]
fn it_has_the_expected_capabilities() {
    let device = open();
    for &capability in Capability::ALL {
        assert_eq!(
            device.supports(capability),
            has(capability),
            "{capability:?}"
        );
    }
}

#[test]
fn using_what_it_lacks_is_a_typed_error() {
    use Capability as C;
    let (mut a, mut b) = pair();
    let (word, options) = (b.exposed(8, all_rights()), QpOptions::new(&a.cq));
    b.post_receives([1], 8);
    let post = |request| a.qp.post(request).map_err(|refused| refused.error);
    let srq = a.pd.create_srq(4, 1);
    let attempts = [
        (C::Uc, a.pd.create_qp::<Uc>(&options).map(drop)),
        (C::Ud, a.pd.create_qp::<Ud>(&options).map(drop)),
        (C::ManualConnect, a.qp.address().map(drop)),
        (C::Immediate, post(Request::send(b"").immediate(1))),
        (
            C::Atomics,
            post(Request::fetch_add(a.buffer(8), word.remote(), 1)),
        ),
        (
            C::WindowType1,
            a.pd.create_window(WindowType::Type1).map(drop),
        ),
        (
            C::WindowType2,
            a.pd.create_window(WindowType::Type2).map(drop),
        ),
        (C::CqResize, b.cq.resize(2000)),
    ];
    let shared = match srq {
        Ok(srq) => (C::SrqResize, srq.resize(8)),
        Err(error) => (C::Srq, Err(error)),
    };
    for (capability, outcome) in attempts.into_iter().chain([shared]) {
        let expected = (!has(capability)).then_some(ErrorKind::Unsupported(capability));
        assert_eq!(
            outcome.err().map(|error| error.kind()),
            expected,
            "{capability:?}"
        );
    }
    if !has(C::Ud) {
        assert!(a.pd.create_address_handle(&QpAddress::default()).is_err());
        assert!(a.qp.post(Request::invalidate(RemoteKey(1))).is_err());
        a.stays_quiet();
    }
}

#[test]
fn its_port_is_active_and_has_a_lid_only_on_infiniband() {
    let device = open();
    let port = device.port(device.default_port()).unwrap();
    let link = match acts_on(Fabric::InfiniBand) {
        true => (LINK_LAYER_INFINIBAND, 1),
        false => (LINK_LAYER_ETHERNET, 0),
    };
    assert_eq!(
        (port.state, (port.link_layer, port.lid)),
        (PortState::ACTIVE, link)
    );
    assert_eq!(
        port.active_mtu,
        card().map_or(Mtu::MTU_4096, |card| card.mtu)
    );
    for absent in [0, device.attributes().phys_port_cnt + 1] {
        assert_eq!(
            device.port(absent).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    }
}

#[test]
fn its_address_is_its_interfaces() {
    let loopback = std::net::Ipv4Addr::LOCALHOST;
    let expected = match card() {
        Some(_) => loopback,
        None => by_model(loopback, testkit::RXE_ADDRESS, testkit::SIW_ADDRESS),
    };
    assert_eq!(open().ip_address().unwrap(), expected);
}

#[test]
fn the_default_gid_on_ethernet_is_roce_v2_over_ipv4_and_every_gid_works() {
    if lacks(Capability::ManualConnect) {
        return;
    }
    let device = open();
    let chosen = device.default_gid(1).unwrap();
    let gids = device.gids(1).unwrap();
    let expected = match card().map(|card| card.fabric) {
        Some(Fabric::InfiniBand) => (GidType::IB, false, 1),
        Some(_) => (GidType::ROCE_V2, true, 4),
        None => (GidType::ROCE_V2, true, 2),
    };
    assert_eq!(
        (chosen.gid_type, chosen.gid.ip().is_ipv4(), gids.len()),
        expected
    );
    for entry in gids {
        let options = |options: QpOptions| options.gid_index(entry.gid_index as u8);
        let (mut a, mut b) = pair_with(options, &PathOptions::new());
        assert_eq!(a.qp.address().unwrap().gid, entry.gid);
        assert_works(&mut a, &mut b);
    }
}

#[test]
fn sizes_beyond_its_limits_are_refused() {
    let device = open();
    let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(1).unwrap());
    let (limits, options) = (device.attributes(), || QpOptions::new(&cq));
    let over = |limit: i32| limit as u32 + 1;
    let qp = |options| pd.create_qp::<Rc>(&options).map(drop);
    let attempts = [
        device.create_cq(over(limits.max_cqe)).map(drop),
        device.create_cq(0).map(drop),
        qp(options().send_depth(over(limits.max_qp_wr))),
        qp(options().recv_segments(over(limits.max_sge))),
        qp(options().max_inline(1 << 20)),
    ];
    let shared = has(Capability::Srq).then(|| pd.create_srq(over(limits.max_srq_wr), 1).map(drop));
    for (at, outcome) in attempts.into_iter().chain(shared).enumerate() {
        assert_eq!(
            outcome.map_err(|error| error.kind()),
            Err(ErrorKind::InvalidInput),
            "{at}"
        );
    }
}

#[test]
fn keys_and_numbers_in_use_are_distinct() {
    let side: Side = Side::new(&open().create_pd().unwrap(), |options| options);
    let regions = [(); 40].map(|()| side.exposed(8, Access::REMOTE_READ));
    let qps = [(); 40].map(|()| side.pd.create_qp::<Rc>(&QpOptions::new(&side.cq)).unwrap());
    let keys = regions.each_ref().map(|region| region.remote().key.0);
    for names in [keys, qps.each_ref().map(|qp| qp.number().0)] {
        assert_eq!(std::collections::HashSet::from(names).len(), names.len());
    }
}

#[test]
fn memory_is_zero_even_where_it_was_used_before() {
    let pd = open().create_pd().unwrap();
    for len in [100, 100, 300_000, 300_000] {
        let mut buffer = pd.allocate(len).unwrap();
        assert_bytes(&buffer, &vec![0; len]);
        buffer.fill(0xff);
    }
}
