//! `FARSIDE_FAULTS`, on live links.

use std::time::{Duration, Instant};

use settings::{Link, Settings};
use verbs::{Access, EventType, PathOptions, Peer, PortState, Request, WcStatus};

use crate::rig::{SECONDS, exchange, noise, on, on_roce, open, peer, read_and_write};

const PATIENCE: Duration = Duration::from_secs(SECONDS);

fn with(settings: Settings, faults: &str) -> Settings {
    settings.with_faults(faults.parse().unwrap())
}

/// A pair that retransmits after 4.096 µs doubled `timeout` times.
fn pair(first: &Settings, second: &Settings, timeout: u8) -> (Peer, Peer) {
    let (a, b) = (peer(&open(first)), peer(&open(second)));
    let path = PathOptions::new().timeout(timeout);
    a.qp.connect_with(&b.qp.address().unwrap(), &path).unwrap();
    b.qp.connect_with(&a.qp.address().unwrap(), &path).unwrap();
    (a, b)
}

fn write(from: &mut Peer, to: &Peer) -> WcStatus {
    let target = to
        .pd
        .allocate_exposed(8, Access::LOCAL_WRITE | Access::REMOTE_WRITE)
        .unwrap();
    from.qp
        .write(1, from.pd.allocate(8).unwrap(), target.remote())
        .unwrap();
    from.cq.wait(PATIENCE).unwrap().status()
}

#[test]
fn reliable_traffic_survives_loss_repeats_and_disorder() {
    let bad = |settings| with(settings, "drop=0.03,duplicate=0.05,reorder=0.05,seed=1");
    // With no probes on `roce`, only a longer timeout allows for a busy machine.
    for (first, second, timeout) in [
        (bad(on(Link::Shm)), bad(on(Link::Shm)), 8),
        (bad(on(Link::Tcp)), on(Link::Tcp), 8),
        (on(Link::Shm), bad(on(Link::Shm)), 8),
        (bad(on_roce()), on_roce(), 16),
    ] {
        let (mut a, mut b) = pair(&first, &second, timeout);
        let counter =
            b.pd.allocate_exposed(8, Access::LOCAL_WRITE | Access::REMOTE_ATOMIC)
                .unwrap();
        let rounds = if first.link == Link::Roce { 4 } else { 20 };
        for round in 0..rounds {
            exchange(&mut a, &mut b, &noise(round, 50_000));
            read_and_write(&mut a, &b, 50_000);
            a.qp.post(Request::fetch_add(
                a.pd.allocate(8).unwrap(),
                counter.remote(),
                1,
            ))
            .unwrap();
            a.complete().unwrap();
        }
        assert_eq!(counter.to_vec(), rounds.to_ne_bytes());
    }
}

#[test]
fn faults_on_either_side_reach_one_sided_requests() {
    let (dead, sound) = (with(on(Link::Shm), "drop=1"), on(Link::Shm));
    for (first, second) in [(&dead, &sound), (&sound, &dead)] {
        let (mut a, b) = pair(first, second, 8);
        assert_eq!(write(&mut a, &b), WcStatus::RETRY_EXC_ERR);
    }
}

#[test]
fn nothing_arrives_before_its_delay_or_faster_than_the_rate() {
    // The short delay passes wholly in the receiver's ring, and the long one mostly in the sender.
    for (faults, len, least) in [
        ("delay=3ms", 1, 3),
        ("delay=100ms", 1, 100),
        ("rate=80Mbit", 1_000_000, 100),
    ] {
        let (mut a, mut b) = pair(&with(on(Link::Shm), faults), &on(Link::Shm), 14);
        let start = Instant::now();
        exchange(&mut a, &mut b, &noise(1, len));
        assert!(start.elapsed() >= Duration::from_millis(least), "{faults}");
    }
}

#[test]
fn the_chosen_request_fails_and_flushes_the_next() {
    let (mut a, b) = pair(&with(on(Link::Shm), "fail=3"), &on(Link::Shm), 14);
    let statuses = [(); 4].map(|()| write(&mut a, &b));
    assert_eq!(
        statuses,
        [
            WcStatus::SUCCESS,
            WcStatus::SUCCESS,
            WcStatus::RETRY_EXC_ERR,
            WcStatus::WR_FLUSH_ERR
        ]
    );
}

#[test]
fn a_short_outage_is_reported_and_survived() {
    let (mut a, b) = pair(&with(on(Link::Shm), "down=2,up=30ms"), &on(Link::Shm), 14);
    assert_eq!(
        [write(&mut a, &b), write(&mut a, &b)],
        [WcStatus::SUCCESS; 2]
    );
    let device = a.pd.device();
    let events = [(); 2].map(|()| device.wait_event(PATIENCE).unwrap().kind);
    assert_eq!(events, [EventType::PORT_ERR, EventType::PORT_ACTIVE]);
    assert_eq!(device.port(1).unwrap().state, PortState::ACTIVE);
}

#[test]
fn a_port_that_stays_down_fails_both_directions() {
    let (mut a, mut b) = pair(&with(on(Link::Tcp), "down=1"), &on(Link::Tcp), 8);
    a.qp.send(1, a.pd.allocate(1).unwrap()).unwrap();
    assert_eq!(a.pd.device().port(1).unwrap().state, PortState::DOWN);
    assert_eq!(write(&mut b, &a), WcStatus::RETRY_EXC_ERR);
    assert_eq!(
        a.cq.wait(PATIENCE).unwrap().status(),
        WcStatus::RETRY_EXC_ERR
    );
}
