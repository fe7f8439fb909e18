//! Threads: the progress thread, and the application's.

use std::sync::mpsc::channel;
use std::sync::{Barrier, Mutex};
use std::time::Duration;

use super::*;
use SendMode::Standard;

const DEADLINE: Duration = Duration::from_secs(120);

fn with_a_thread() -> impl Iterator<Item = Settings> {
    let hybrid = covering()
        .into_iter()
        .map(|settings| settings.with_progress(Progress::Hybrid));
    hybrid.chain(
        covering()
            .into_iter()
            .filter(|settings| settings.progress == Progress::Thread),
    )
}

#[test]
fn a_large_send_finishes_while_the_receiver_is_out_of_mpi() {
    for settings in with_a_thread() {
        let (posted, (sent, heard)) = (Barrier::new(2), channel());
        let heard = Mutex::new(heard);
        job(2, &settings, |engine| {
            let (bytes, mut buffer) = (pattern(1 << 20, 4), vec![0; 1 << 20]);
            // The first time round, the ranks are not even connected.
            for _ in 0..2 {
                if engine.me() == 0 {
                    posted.wait();
                    engine.tell(at(1, 0), &bytes);
                    sent.send(()).unwrap();
                } else {
                    let receive = engine.start_receive(at(0, 0), &mut buffer);
                    posted.wait();
                    heard.lock().unwrap().recv_timeout(DEADLINE).unwrap();
                    engine.wait(receive).unwrap();
                    assert!(buffer == bytes);
                }
            }
        });
    }
}

#[test]
fn a_transfer_finishes_while_both_ranks_are_out_of_mpi() {
    for settings in with_a_thread() {
        job(2, &settings, |engine| {
            let (bytes, mut buffer, (done, both)) =
                (pattern(700_000, 5), vec![0; 700_000], channel());
            let other = at(1 - engine.me(), 0);
            for request in [
                engine.start_send(other, &bytes, Standard),
                engine.start_receive(other, &mut buffer),
            ] {
                let done = done.clone();
                engine
                    .lock()
                    .detach_then(request, move |_, _| done.send(()).unwrap());
            }
            (0..2).for_each(|_| both.recv_timeout(DEADLINE).unwrap());
            assert!(buffer == bytes);
        });
    }
}

#[test]
fn threads_of_one_rank_wait_side_by_side() {
    everywhere(2, |engine| {
        let converse = |tag: u32| {
            for round in 0..20 {
                let (bytes, other) = (
                    pattern(round * round * 400, round),
                    at(1 - engine.me(), tag),
                );
                let send = engine.start_send(other, &bytes, Standard);
                assert!(engine.hear(other, bytes.len()).0 == bytes);
                engine.wait(send).unwrap();
            }
        };
        std::thread::scope(|scope| {
            let listener = scope.spawn(|| engine.hear(at(engine.me(), 9), 4).0);
            let talkers = [0, 1, 2].map(|tag| scope.spawn(move || converse(tag)));
            talkers
                .into_iter()
                .for_each(|talker| talker.join().unwrap());
            engine.tell(at(engine.me(), 9), b"over");
            assert_eq!(listener.join().unwrap(), b"over");
        });
    });
}

/// Receives an empty message on the thread that made it.
struct Homebound(std::thread::ThreadId, RequestId);

impl Task for Homebound {
    fn advance(&mut self, core: &mut Core) -> bool {
        assert_eq!(std::thread::current().id(), self.0);
        core.take(self.1).is_some()
    }

    fn runs_in_background(&self) -> bool {
        false
    }
}

#[test]
fn a_task_that_asks_for_it_runs_only_on_the_applications_threads() {
    job(2, &defaults().with_progress(Progress::Thread), |engine| {
        let other = at(1 - engine.me(), 0);
        let task = Homebound(
            std::thread::current().id(),
            engine.start_receive(other, &mut []),
        );
        let request = engine.lock().spawn(Box::new(task));
        engine.swap(0u8);
        engine.tell(other, &[]);
        while engine.poll(|core| core.take(request)).unwrap().is_none() {}
    });
}

#[test]
fn a_peer_that_dies_ends_the_wait_connected_or_not() {
    for (settings, connected) in [
        (defaults(), true),
        (defaults(), false),
        (made_possible(defaults().with_eager(Eager::Datagram)), true),
    ] {
        let swapped = Barrier::new(2);
        run_threads(2, &settings, |engine| {
            if connected {
                engine.swap(0u8);
                swapped.wait();
            }
            if engine.me() == 0 {
                let error = engine
                    .wait(engine.start_receive(at(1, 0), &mut []))
                    .unwrap_err();
                assert!(
                    error.to_string().starts_with("lost contact with rank 1: "),
                    "{error}"
                );
                assert_eq!(
                    engine.wait(engine.start_send(at(1, 0), b"late", Standard)),
                    Err(error)
                );
            }
        });
    }
}

#[test]
fn a_finalized_engine_says_so() {
    run_threads(1, &defaults(), |engine| {
        engine.finalize().unwrap();
        assert_eq!(
            engine.wait(engine.start_send(at(0, 0), b"late", Standard)),
            Err(Failure::Finalized)
        );
        assert_eq!(engine.finalize(), Err(Failure::Finalized));
    });
}
