//! Jobs keep within a card's limits.

use std::num::NonZeroU32;
use std::sync::Barrier;
use std::sync::mpsc::channel;
use std::time::Duration;

use super::*;
use crate::base::locked;
use crate::pmi::InMemory;

/// Every rank sends every other more than a window of short messages, and some long ones.
fn all_to_all(engine: &Engine) {
    let lens = || [5_000; 40].into_iter().chain([0, 20_000, 300_000]);
    let messages: Vec<_> = lens().map(|len| pattern(len, len)).collect();
    let peers = || (0..engine.size() as u32).filter(|&peer| peer != engine.me());
    let send_all = |peer| {
        let send = move |bytes: &Vec<u8>| engine.start_send(at(peer, 0), bytes, SendMode::Standard);
        messages.iter().map(send)
    };
    let sends: Vec<_> = peers().flat_map(send_all).collect();
    for (peer, bytes) in peers().flat_map(|peer| messages.iter().map(move |it| (peer, it))) {
        assert!(engine.hear(at(peer, 0), bytes.len()).0 == *bytes);
    }
    sends
        .into_iter()
        .for_each(|it| _ = engine.wait(it).unwrap());
}

#[test]
fn connections_that_share_their_receives_take_no_buffers_of_their_own() {
    let (settings, _file) = model("connectx6-roce", "limits.max_srq_wr = 16");
    job(4, &settings, |engine| {
        let before = engine.counters().buffer_bytes;
        for peer in (1..4).map(|bit| at(engine.me() ^ bit, 1)) {
            engine.tell(peer, &[]);
            engine.hear(peer, 0);
        }
        let counted = engine.counters();
        assert_eq!((counted.queue_pairs, counted.buffer_bytes), (3, before));
        assert!((16 * (16 << 10)..17 * (16 << 10)).contains(&before));
        all_to_all(engine);
    });
}

#[test]
fn a_shared_receive_queue_that_runs_empty_wakes_a_rank_that_computes() {
    let (settings, _file) = model("connectx6-roce", "limits.max_srq_wr = 16");
    let (is_computing, (sent, heard)) = (Barrier::new(3), channel());
    let heard = std::sync::Mutex::new(heard);
    job(3, &settings, |engine| {
        if engine.me() != 0 {
            engine.tell(at(0, 2), &[]);
            is_computing.wait();
            // The receiver's thread has gone to sleep by then, unless the machine is busy.
            std::thread::sleep(Duration::from_millis(200));
            (0..20).for_each(|index| engine.tell(at(0, 0), &[index]));
            engine
                .send(at(0, 1), Lent::EMPTY, SendMode::Synchronous)
                .unwrap();
            return sent.send(()).unwrap();
        }
        let receives = [1, 2].map(|peer| engine.start_receive(at(peer, 1), &mut []));
        (1..3).for_each(|peer| _ = engine.hear(at(peer, 2), 0));
        is_computing.wait();
        (0..2).for_each(|_| {
            locked(&heard)
                .recv_timeout(Duration::from_secs(60))
                .unwrap()
        });
        for (peer, receive) in (1..).zip(receives) {
            engine.wait(receive).unwrap();
            (0..20).for_each(|index| assert_eq!(engine.hear(at(peer, 0), 1).0, [index]));
        }
    });
}

#[test]
fn auto_goes_to_datagrams_when_a_hosts_ranks_would_exceed_max_qp() {
    let (settings, _file) = model("connectx6-ib", "limits.max_qp = 8");
    let settings = settings.with_ranks_per_host(NonZeroU32::new(2).unwrap());
    job(4, &settings, |engine| {
        assert_eq!(engine.mapping().eager, Eager::Datagram);
        all_to_all(engine);
        // The second is the neighbour's, on shared memory.
        assert_eq!(engine.counters().queue_pairs, 2);
    });
}

#[test]
fn a_card_without_datagrams_serves_a_few_peers_and_then_names_max_qp() {
    let (settings, _file) = model("e810-iwarp", "limits.max_qp = 2");
    run_threads(4, &settings, |engine| {
        let call = |peer| engine.send(at(peer, 0), Lent::EMPTY, SendMode::Synchronous);
        if engine.me() != 0 {
            let _ = engine.recv(at(0, 0), LentMut::EMPTY);
            engine.wait_until(|_| None::<()>).unwrap_err();
            return;
        }
        (1..3).for_each(|peer| call(peer).unwrap());
        let error = call(3).unwrap_err().to_string();
        assert!(
            error.contains("rank 3") && error.contains("max_qp of 2"),
            "{error}"
        );
    });
}

#[test]
fn queues_shrink_to_what_the_card_allows() {
    let limits = "limits = { max_cqe = 200, max_qp_wr = 24, max_send_wr = 24 }";
    let (settings, _file) = model("chelsio-t6", limits);
    job(3, &settings, all_to_all);
}

#[test]
fn buffers_shrink_to_the_limit_on_locked_memory() {
    alone(|| {
        // The two ranks share the limit here, and each takes half of it.
        for (card, eager) in [
            ("chelsio-t6", Eager::Auto),
            ("connectx6-ib", Eager::Auto),
            ("connectx6-ib", Eager::Write),
            ("connectx6-ib", Eager::Datagram),
        ] {
            let (settings, _file) = model(card, "memlock = \"512 KiB\"");
            let settings = settings.with_rendezvous(Rendezvous::Copy);
            job(2, &settings.with_eager(eager), all_to_all);
        }
        let (settings, _file) = model("connectx6-ib", "memlock = \"16 KiB\"");
        let refusal = Engine::start(
            &settings.with_device("soft0".into()),
            Box::new(InMemory::alone()),
        );
        let refusal = refusal.err().unwrap().to_string();
        assert!(refusal.contains("memlock limit is 16 KiB"), "{refusal}");
    });
}

#[test]
fn the_manual_has_what_large_jobs_take() {
    let manual = std::fs::read_to_string(testkit::repository().join("docs/hardware.md")).unwrap();
    let mut rows = String::new();
    for card in ["connectx6-ib", "e810-iwarp"] {
        for (ranks, per_host) in [(128, 32), (2048, 32), (2048, 128), (100_000, 128)] {
            let settings = Settings::default().with_card(card.into());
            let plan = forecast(&settings, ranks, NonZeroU32::new(per_host).unwrap()).unwrap();
            let shared = if plan.shares_receives { ", shared" } else { "" };
            let excess = match plan.queue_pairs > plan.max_qp {
                true => format!(", of {}", plan.max_qp),
                false => String::new(),
            };
            rows += &format!(
                "| `{card}` | {ranks} | {per_host} | `{}`{shared} | {} | {}{excess} | {} |\n",
                plan.mapping.eager,
                plan.packet,
                plan.queue_pairs,
                (plan.pinned_bytes * per_host as usize).div_ceil(1 << 20)
            );
        }
    }
    // The table is for pages of 4 KiB, and larger ones change its last column.
    let manual_has = |row: &str| match crate::base::os::page_size() {
        4096 => manual.contains(row),
        _ => manual.contains(row.rsplitn(3, '|').last().unwrap()),
    };
    assert!(rows.lines().all(manual_has), "{rows}");
}
