//! Connecting on cards with awkward habits, and what a dead port or a silent peer does to a job.

use std::sync::{Barrier, OnceLock};
use std::time::{Duration, Instant};

use super::*;
use crate::pmi::InMemory;

const NO_IPOIB: (&str, &str) = ("connectx6-ib", "port.ipoib = false");

/// Runs `test` with the settings for a built-in card that has `changes` in its file.
fn on_card<T>((base, changes): (&str, &str), test: impl FnOnce(Settings) -> T) -> T {
    let (settings, _file) = model(base, changes);
    test(settings)
}

/// Every rank calls every other at once, so that the calls cross.
fn all_to_all(size: usize, settings: &Settings, lens: &[usize]) {
    let start = Barrier::new(size);
    job(size, settings, |engine| {
        let peers = || (0..size as u32).filter(|&peer| peer != engine.me());
        start.wait();
        for &len in lens {
            let bytes = pattern(len, engine.me() as usize);
            let send = |peer| engine.start_send(at(peer, 0), &bytes, SendMode::Standard);
            let sends = Vec::from_iter(peers().map(send));
            for peer in peers() {
                assert!(engine.hear(at(peer, 0), len).0 == pattern(len, peer as usize));
            }
            sends
                .into_iter()
                .for_each(|it| _ = engine.wait(it).unwrap());
        }
    });
}

/// Has this rank's timers run for `minutes`, without the wait. Returns the time that they show.
fn let_pass(engine: &Engine, minutes: u64) -> Instant {
    let start = Instant::now();
    for seconds in 1..=60 * minutes {
        let now = start + Duration::from_secs(seconds);
        engine.lock().transport().run_timers(now);
    }
    start + Duration::from_secs(60 * minutes)
}

#[test]
fn ranks_without_ip_addresses_connect_under_every_kind_of_progress() {
    on_card(NO_IPOIB, |card| {
        for progress in [Progress::Hybrid, Progress::Poll, Progress::Thread] {
            all_to_all(4, &card.clone().with_progress(progress), &[8, 100_000]);
        }
        let mixed = card.with_ranks_per_host(2.try_into().unwrap());
        all_to_all(4, &mixed, &[8]);
    });
}

#[test]
fn set_up_by_datagrams_survives_their_loss() {
    on_card(NO_IPOIB, |mut card| {
        card.set("faults", "drop=0.15,duplicate=0.1,reorder=0.1,seed=3")
            .unwrap();
        // Nothing is sent on the connections, whose own repeats would take seconds.
        let card = card.with_eager(Eager::Send);
        let start = Barrier::new(5);
        run_threads(5, &card, |engine| {
            start.wait();
            for peer in (0..5).filter(|&peer| peer != engine.me()) {
                engine.lock().transport().channel().connect(WorldRank(peer));
            }
            let is_done = |core: &mut Core| (core.counters_mut().queue_pairs == 4).then_some(());
            engine.wait_until(is_done).unwrap();
            engine.finalize().unwrap();
        });
    });
}

#[test]
fn a_datagram_call_is_answered_by_a_rank_that_computes() {
    on_card(NO_IPOIB, |card| {
        let sent = Barrier::new(2);
        job(2, &card, |engine| {
            if engine.me() == 0 {
                engine.tell(at(1, 0), b"early");
                engine
                    .wait_until(|core| (!core.transport().is_sending()).then_some(()))
                    .unwrap();
            }
            sent.wait();
            if engine.me() == 1 {
                assert_eq!(engine.hear(at(0, 0), 8).0, b"early");
            }
        });
    });
}

#[test]
fn under_poll_a_first_call_waits_for_a_rank_that_computes_for_long() {
    on_card(NO_IPOIB, |card| {
        let computed = Barrier::new(2);
        job(2, &card.with_progress(Progress::Poll), |engine| {
            if engine.me() == 0 {
                let send = engine.start_send(at(1, 0), b"at last", SendMode::Standard);
                let mut now = let_pass(engine, 5);
                computed.wait();
                let is_connected = |core: &mut Core| {
                    now += Duration::from_millis(100);
                    core.transport().run_timers(now);
                    (core.counters_mut().queue_pairs == 1).then_some(())
                };
                engine.watch_until(is_connected).unwrap();
                engine.wait(send).unwrap();
                assert_eq!(engine.hear(at(1, 0), 8).0, b"here");
            } else {
                computed.wait();
                assert_eq!(engine.hear(at(0, 0), 8).0, b"at last");
                engine.tell(at(0, 0), b"here");
            }
        });
    });
}

#[test]
fn a_rank_with_a_progress_thread_that_answers_no_call_is_lost() {
    on_card(NO_IPOIB, |card| {
        let turn = Barrier::new(2);
        run_threads(2, &card, |engine| {
            let stopped = (engine.me() == 1).then(|| engine.lock());
            turn.wait();
            let outcome = stopped.is_none().then(|| {
                let send = engine.start_send(at(1, 0), b"anyone?", SendMode::Synchronous);
                let_pass(&engine, 5);
                engine.wait(send)
            });
            turn.wait();
            if let Some(outcome) = outcome {
                let error = outcome.unwrap_err().to_string();
                assert!(error.contains("rank 1: it answers no call"), "{error}");
            }
        });
    });
}

#[test]
fn crossing_calls_connect_whatever_status_a_refusal_has() {
    for card in [
        ("e810-iwarp", ""),
        // Soft-iWARP's statuses, and then one of the kernel's, which loses the refusal's reason.
        (
            "chelsio-t6",
            "cm = { reject_by_peer = -104, reject_no_listener = -111 }",
        ),
        ("connectx6-roce", "cm.reject_by_peer = 10"),
    ] {
        on_card(card, |card| {
            all_to_all(4, &card.with_progress(Progress::Poll), &[8])
        });
    }
}

#[test]
fn messages_keep_within_a_cards_lists_and_lengths() {
    for card in [
        ("e810-iwarp", "behaviour.gathers_inline = false"),
        ("connectx6-ib", "behaviour.gathers_inline = false"),
        (
            "connectx6-roce",
            "limits = { max_sge = 1, max_sge_rd = 1, max_msg_sz = 65536 }",
        ),
    ] {
        on_card(card, |card| all_to_all(2, &card, &[1, 40, 300_000]));
    }
}

#[test]
fn a_cards_settings_do_not_reach_the_device_within_a_host() {
    let settings = Settings::default()
        .with_ib_port(2)
        .with_gid_index(9)
        .with_pkey(0x8001);
    all_to_all(2, &settings, &[8]);
    let card = Settings::default()
        .with_card("connectx6-roce".into())
        .with_gid_index(3);
    all_to_all(4, &card.with_ranks_per_host(2.try_into().unwrap()), &[8]);
}

/// Rank 0's port goes down as `faults` say when it first sends.
fn with_outage<T: Send>(faults: &str, rank: impl Fn(Engine) -> T + Sync) -> Vec<T> {
    let members = InMemory::job(2, Some(Duration::from_secs(60)));
    let start = |(member, faults): (InMemory, &str)| {
        let mut settings = Settings::default().with_card("connectx6-roce".into());
        settings.set("faults", faults).unwrap();
        rank(Engine::start(&settings, Box::new(member)).unwrap())
    };
    std::thread::scope(|scope| {
        let ranks = members.into_iter().zip([faults, "seed=1"]);
        let threads = Vec::from_iter(ranks.map(|it| scope.spawn(|| start(it))));
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    })
}

/// Makes rank 0's first send, and returns once it knows that this has taken its port down.
fn send_into_outage(engine: &Engine) {
    engine.tell(at(1, 0), b"lost");
    let has_heard = |core: &mut Core| {
        let channel = core.transport().channel();
        (channel.paths.activity.counters.queue_pairs == 1 && channel.is_connecting()).then_some(())
    };
    // Under load, the send's own retries may run out first.
    let _ = engine.wait_until(has_heard);
}

#[test]
fn a_port_that_comes_back_is_no_failure() {
    with_outage("down=1,up=50ms", |engine| {
        // The second answer comes only once the first message is through, and so the port is back.
        for _ in 0..2 {
            assert_eq!(engine.swap(engine.me()), 1 - engine.me());
        }
        engine.lock().transport().channel().answer();
        let_pass(&engine, 1);
        engine.finalize().unwrap();
    });
}

#[test]
fn a_port_that_stays_down_is_named_to_a_rank_that_only_waits() {
    let errors = with_outage("down=1", |engine| {
        if engine.me() == 0 {
            send_into_outage(&engine);
            let_pass(&engine, 1);
        }
        let outcome = engine.recv(at(1 - engine.me(), 0), (&mut [0u8; 8][..]).into());
        outcome.unwrap_err().to_string()
    });
    assert!(errors[0].contains("soft0: port 1 is down"), "{errors:?}");
}

/// What rank 0's finalization ends in, if `mishap` strikes while it serves rank 1, which works on.
fn error_while_finalizing(faults: &str, mishap: impl Fn(&Engine) + Sync) -> String {
    let outcome = OnceLock::new();
    with_outage(faults, |engine| {
        if engine.me() == 1 {
            return testkit::until(60, "rank 0 to fail", || outcome.get().map(drop));
        }
        std::thread::scope(|scope| {
            scope.spawn(|| outcome.set(engine.finalize()));
            let is_closing = || engine.lock().activity().is_closing.then_some(());
            testkit::until(60, "rank 0 to finalize", is_closing);
            mishap(&engine);
            let_pass(&engine, 1);
        });
    });
    outcome.into_inner().unwrap().unwrap_err().to_string()
}

#[test]
fn a_port_that_stays_down_is_named_to_a_rank_that_has_finalized_first() {
    let error = error_while_finalizing("down=1", send_into_outage);
    assert!(error.contains("soft0: port 1 is down"), "{error}");
}

#[test]
fn a_connection_that_breaks_long_before_the_job_ends_fails_a_rank_that_has_finalized_first() {
    let error = error_while_finalizing("seed=1", |engine| {
        let mut core = engine.lock();
        core.transport()
            .paths()
            .lose(WorldRank(1), "its cable is cut");
        assert!(core.check().is_ok(), "so far, it may have finished");
    });
    assert!(error.contains("its cable is cut"), "{error}");
}

#[test]
fn start_up_takes_as_many_requests_for_each_rank_in_a_job_of_any_size() {
    let requests = |size: usize| {
        let (mut members, settings) = (
            InMemory::job(size, Some(Duration::from_secs(60))),
            defaults(),
        );
        let counter = members[0].counter();
        std::thread::scope(|scope| {
            for member in members.drain(..) {
                scope.spawn(|| {
                    Engine::start(&settings, Box::new(member))
                        .unwrap()
                        .finalize()
                        .unwrap()
                });
            }
        });
        counter()
    };
    // Ranks that outnumber the cores each ask once more.
    assert!(requests(24) <= 24 * (requests(3) / 3 + 2));
}
