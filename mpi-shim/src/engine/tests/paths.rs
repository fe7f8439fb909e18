//! Jobs whose peers are on different paths.

use std::num::NonZeroU32;

use verbs::Capability;

use super::*;

/// Two hosts of two ranks, with a card between them.
fn two_hosts() -> Settings {
    let settings = match defaults().device_names().next() {
        None => defaults(),
        Some("soft0") => Settings::default().with_card("connectx6-ib".into()),
        Some(card) => Settings::default().with_device(format!("{card},soft0")),
    };
    settings.with_ranks_per_host(NonZeroU32::new(2).unwrap())
}

/// What an exchange of short and long messages with `peer` asks of the devices.
fn exchange(engine: &Engine, peer: u32) -> Counters {
    let before = engine.counters();
    for len in [0, 8, 20_000, 700_000] {
        let bytes = pattern(len, len);
        let send = engine.start_send(at(peer, 0), &bytes, SendMode::Standard);
        assert!(engine.hear(at(peer, 0), len).0 == bytes, "{len} bytes");
        engine.wait(send).unwrap();
    }
    engine.counters().since(&before)
}

#[test]
fn ranks_use_shared_memory_within_a_host_and_the_card_between_hosts() {
    let turn = std::sync::Barrier::new(4);
    job(4, &two_hosts(), |engine| {
        let [neighbour, stranger] = [1, 2].map(|bit| WorldRank(engine.me() ^ bit));
        assert!(engine.shares_memory_with(neighbour) && !engine.shares_memory_with(stranger));
        assert!(
            !engine
                .path_to(stranger)
                .supports(Capability::ImplicitRegion)
        );
        // With an implicit region only the sender registers, and on a card both sides do.
        for (peer, registrations) in [(neighbour, 1), (stranger, 2)] {
            let counted = exchange(engine, peer.0);
            let registered = counted.registered_bytes - counted.buffer_bytes;
            assert_eq!(registered / 700_000, registrations, "{counted:?}");
            turn.wait();
        }
        assert_eq!(engine.counters().queue_pairs, 2);
    });
}

#[test]
fn every_eager_mapping_serves_both_paths_of_a_job() {
    for eager in [Eager::Send, Eager::Datagram] {
        let settings = two_hosts().with_eager(eager);
        if is_possible(&settings) {
            job(4, &settings, |engine| {
                (1..4).for_each(|bit| _ = exchange(engine, engine.me() ^ bit))
            });
        }
    }
}

#[test]
fn memory_is_registered_with_the_card_only_once_a_peer_beyond_the_host_needs_it() {
    job(4, &two_hosts(), |engine| {
        let registered = || {
            let counters = engine.counters();
            counters.registered_bytes - counters.buffer_bytes
        };
        let memory = engine.allocate(4096).unwrap();
        memory.remote([Locality::WithinHost]).unwrap();
        assert_eq!(registered(), 4096);
        (0..2).for_each(|_| _ = name(&memory).unwrap());
        assert_eq!(registered(), 2 * 4096);
    });
}

#[test]
fn atomics_from_every_host_can_meet_in_the_card() {
    const EACH: u64 = 100;
    job(4, &two_hosts(), |engine| {
        if engine.path(Locality::BetweenHosts).atomics == Atomics::None {
            return assert!(is_iwarp(&two_hosts()));
        }
        let memory = engine.allocate(8).unwrap();
        if engine.me() == 0 {
            (0..4).for_each(|rank| {
                engine.tell(at(rank, 0), bytemuck::bytes_of(&name(&memory).unwrap()))
            });
        }
        let word = bytemuck::pod_read_unaligned(&engine.hear(at(0, 0), 64).0);
        let link = engine
            .lock()
            .link_through(WorldRank(0), Locality::BetweenHosts);
        let add = |add| {
            let mut found = [0; 8];
            let old = kept_mut(&mut found);
            let ticket = engine.lock().start(link, Verb::FetchAdd { add, old }, word);
            engine
                .wait_until(|core| core.is_done(ticket).then_some(()))
                .unwrap();
            u64::from_ne_bytes(found)
        };
        (0..EACH).for_each(|_| _ = add(1));
        (0..4).for_each(|rank| engine.tell(at(rank, 1), &[]));
        (0..4).for_each(|rank| _ = engine.hear(at(rank, 1), 0));
        assert_eq!(add(0), 4 * EACH);
        (0..4).for_each(|rank| engine.tell(at(rank, 2), &[]));
        (0..4).for_each(|rank| _ = engine.hear(at(rank, 2), 0));
    });
}

#[test]
fn a_job_on_one_host_needs_no_card() {
    let settings = Settings::default().with_device("absent0,soft0".into());
    job(2, &settings, |engine| {
        assert_eq!(engine.device_name(), "soft0")
    });
}
