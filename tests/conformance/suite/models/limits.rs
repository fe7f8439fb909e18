//! The numbers and sizes of objects, and locked memory.

use libc::{EINVAL, ENOMEM, EOPNOTSUPP};
use testkit::{Run, rerun_as, role};
use verbs::{Access, Capability, Device, DeviceCaps, PathOptions, QpOptions, Rc, Settings};

use super::*;
use crate::subject::patience;

fn make_qps(device: &Device, count: usize) -> verbs::Result<Vec<verbs::QueuePair>> {
    let (pd, cq) = (device.create_pd()?, device.create_cq(1)?);
    (0..count)
        .map(|_| pd.create_qp(&QpOptions::new(&cq)))
        .collect()
}

/// A card with 10 queue pairs, on the pretended `host`.
fn small_card(host: u64) -> Device {
    let mut settings = Settings::default();
    settings.card_host = host;
    open_with("e810-iwarp", "limits.max_qp = 10", settings)
}

#[test]
fn the_processes_of_a_host_share_max_qp_and_a_killed_one_gives_its_own_back() {
    if let Some(host) = role() {
        let _held = make_qps(&small_card(host.parse().unwrap()), 6).unwrap();
        std::io::Write::write_all(&mut std::io::stdout(), b"holding\n").unwrap();
        std::thread::sleep(10 * patience());
        panic!("nobody killed this process");
    }
    let host = fastrand::u64(..);
    let mut other = rerun_as(&host.to_string()).background();
    other.wait_for_output("holding\n", patience().as_secs());
    let [first, second] = [(); 2].map(|()| small_card(host));
    let mut held = make_qps(&first, 4).unwrap();
    for device in [&first, &second] {
        assert_fails(
            make_qps(device, 1),
            ENOMEM,
            "10 queue pairs are in use (max_qp",
        );
    }
    make_qps(&small_card(host ^ 1), 10).unwrap();
    held.pop();
    make_qps(&second, 1).unwrap();
    drop(other);
    eventually("its queue pairs to be free", || make_qps(&second, 7).ok());
    assert_fails(make_qps(&second, 8), ENOMEM, "max_qp");
}

#[test]
fn regions_and_completion_queues_run_out() {
    let device = open_as("broadcom-roce", "[limits]\nmax_mr = 2\nmax_cq = 1");
    let pd = device.create_pd().unwrap();
    let region = || pd.allocate_exposed(8, Access::REMOTE_READ);
    let held = (
        region().unwrap(),
        region().unwrap(),
        device.create_cq(1).unwrap(),
    );
    assert_fails(region(), ENOMEM, "max_mr");
    assert_fails(device.create_cq(1), ENOMEM, "max_cq");
    drop(held);
    drop((region().unwrap(), device.create_cq(1).unwrap()));
}

#[test]
fn limits_that_no_attribute_tells_hold_to_the_byte() {
    let side: Side = side_on(&open_as("connectx6-ib", ""));
    let make = |options: QpOptions| side.pd.create_qp::<Rc>(&options);
    let options = || QpOptions::new(&side.cq);
    make(options().max_inline(828).send_depth(8192).recv_depth(32768)).unwrap();
    assert_fails(
        make(options().max_inline(829)),
        EINVAL,
        "max_inline_data of 828",
    );
    assert_fails(
        make(options().send_depth(8193)),
        EINVAL,
        "max_send_wr of 8192",
    );
}

#[test]
fn rounding_stops_at_the_limit() {
    let side: Side = side_on(&open_as("e810-iwarp", ""));
    for (asked, given) in [(31, 31), (32, 95), (2016, 4063), (4063, 4063)] {
        let options = QpOptions::new(&side.cq).send_depth(asked);
        let qp = side.pd.create_qp::<Rc>(&options).unwrap();
        assert_eq!(qp.capacity().max_send_wr, given);
    }
    let cq = side.device().create_cq(1_000_000).unwrap();
    assert_eq!(cq.capacity(), 1_048_574);
}

#[test]
fn a_connection_keeps_to_the_cards_reads_and_mtu() {
    let side: Side = side_on(&open_as("connectx6-roce", ""));
    let own = side.qp.address().unwrap();
    let connect = |path| side.qp.connect_with(&own, &path);
    assert_fails(
        connect(PathOptions::new().reads(17)),
        EINVAL,
        "max_qp_rd_atom of 16",
    );
    assert_fails(
        connect(PathOptions::new().mtu(verbs::Mtu::MTU_2048)),
        EINVAL,
        "MTU_1024",
    );
    connect(PathOptions::new().reads(16)).unwrap();
}

#[test]
fn a_flag_without_its_call_is_no_capability_and_the_ids_stay_farsides() {
    let device = open_as("broadcom-roce", "");
    let attributes = device.attributes();
    assert!(attributes.device_cap_flags.contains(DeviceCaps::MEM_WINDOW));
    assert!(!device.supports(Capability::WindowType1));
    assert_eq!(
        (attributes.vendor_id, attributes.vendor_part_id),
        (0xff_ffff, 0)
    );
}

#[test]
fn there_is_no_implicit_region() {
    let pd = open_as("connectx6-ib", "").create_pd().unwrap();
    // SAFETY: no request uses the region.
    let region = unsafe { pd.register(std::ptr::null_mut(), usize::MAX, Access::ON_DEMAND) };
    assert_fails(region, EOPNOTSUPP, "no implicit region");
}

/// The count is the whole process's, so this is the one test with a limit.
#[test]
fn regions_and_rings_count_against_memlock_and_overlaps_count_twice() {
    const LIMIT: &str = "memlock = \"1 MiB\"";
    let mut memory = vec![0u8; 400 << 10];
    let (start, len) = (memory.as_mut_ptr(), memory.len());
    let devices = ["connectx6-ib", "chelsio-t6"].map(|card| open_as(card, LIMIT));
    let [mlx5, t6] = devices.each_ref().map(|device| device.create_pd().unwrap());
    // SAFETY: `memory` outlives the regions, which no request uses.
    let register =
        |pd: &verbs::ProtectionDomain| unsafe { pd.register(start, len, Access::empty()) };

    let regions = [register(&mlx5).unwrap(), register(&t6).unwrap()];
    assert_fails(register(&mlx5), ENOMEM, "memlock limit is 1024 KiB");
    assert_fails(devices[0].create_cq(4000), ENOMEM, "memlock");
    let cq = devices[0].create_cq(1).unwrap();
    let deep = QpOptions::new(&cq).send_depth(4096);
    assert_fails(mlx5.create_qp::<Rc>(&deep), ENOMEM, "memlock");
    devices[1].create_cq(60_000).unwrap();

    drop(regions);
    let qp = mlx5.create_qp::<Rc>(&deep).unwrap();
    let _region = register(&mlx5).unwrap();
    assert_fails(register(&mlx5), ENOMEM, "memlock");
    drop(qp);
    register(&mlx5).unwrap();
}
