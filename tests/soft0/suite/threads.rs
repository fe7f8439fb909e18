//! Threads that use one device at once, with queues of their own or with the same ones.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use settings::Link;
use testkit::until;
use verbs::{Access, PostOptions, Posted, QpOptions, Rc, Request};

use crate::rig::{self, SECONDS, exchange, noise, on, open, pair};

#[test]
fn more_threads_than_lanes_each_get_their_own_messages() {
    for link in [Link::Shm, Link::Tcp] {
        let (own, other) = (open(&on(link)), open(&on(link)));
        thread::scope(|threads| {
            for seed in 0..10 {
                let (own, other) = (&own, if seed % 2 == 0 { &own } else { &other });
                threads.spawn(move || {
                    let (mut a, mut b) = verbs::pair_between(own, other, QpOptions::new).unwrap();
                    // The longest is more than any but the first lane's ring holds.
                    for len in [0, 8, 300, 5000, 600_000, 8] {
                        exchange(&mut a, &mut b, &noise(seed, len));
                        exchange(&mut b, &mut a, &noise(seed + 100, len));
                    }
                    rig::read_and_write(&mut a, &b, 70_000);
                });
            }
        });
    }
}

#[test]
fn a_queue_that_nobody_polls_is_served_while_another_is_polled() {
    for link in [Link::Shm, Link::Tcp] {
        let device = open(&on(link));
        let (mut a, mut b) = verbs::pair_on(&device).unwrap();
        // A thread that has gone was the last to poll the receiver's queue.
        thread::scope(|threads| threads.spawn(|| b.cq.poll().map(drop)).join())
            .unwrap()
            .unwrap();
        for id in 0..5 {
            b.qp.recv(id, b.pd.allocate(8).unwrap()).unwrap();
            a.qp.send(id, b"message").unwrap();
            let deadline = std::time::Instant::now() + std::time::Duration::from_secs(SECONDS);
            while a.cq.poll().unwrap().is_none() {
                assert!(std::time::Instant::now() < deadline, "{link:?}");
            }
        }
    }
}

#[test]
fn one_completion_queue_serves_more_queue_pairs_than_a_lane_holds() {
    let device = open(&on(Link::Shm));
    let (pd, mut cq) = (device.create_pd().unwrap(), device.create_cq(16).unwrap());
    let options = QpOptions::new(&cq).send_depth(1).recv_depth(1);
    let qps = Vec::from_iter((0..2100).map(|_| pd.create_qp::<Rc>(&options).unwrap()));
    let (first, last) = (&qps[0], &qps[qps.len() - 1]);
    first.connect(&last.address().unwrap()).unwrap();
    last.connect(&first.address().unwrap()).unwrap();
    last.recv(1, pd.allocate(8).unwrap()).unwrap();
    first.send(2, b"far").unwrap();
    let mut next = || until(SECONDS, "a completion", || cq.poll().unwrap());
    assert_eq!(
        [next(), next()].map(|it| (it.id(), it.is_ok())),
        [(1, true), (2, true)]
    );
}

#[test]
fn targets_and_posts_of_several_threads_on_one_queue_pair_each_add_once() {
    const EACH: u64 = 40;
    let (mut a, mut b) = pair(&on(Link::Shm), &on(Link::Shm));
    exchange(&mut a, &mut b, b"the link is up");
    let word = b.pd.allocate_exposed(8, Access::REMOTE).unwrap();
    let add = |has_target: bool| {
        let mut target = a.qp.target(word.remote());
        let queued = (0..EACH).filter(|_| {
            let old = a.pd.allocate(8).unwrap();
            match has_target {
                true => matches!(
                    target.fetch_add(0, old, 1, PostOptions::new(0)).unwrap(),
                    Posted::Queued
                ),
                false => {
                    a.qp.post(Request::fetch_add(old, word.remote(), 1))
                        .map(|()| true)
                        .unwrap()
                }
            }
        });
        queued.count()
    };
    let queued: usize = thread::scope(|threads| {
        let adders = [true, true, false].map(|has_target| threads.spawn(move || add(has_target)));
        adders.into_iter().map(|adder| adder.join().unwrap()).sum()
    });
    (0..queued).for_each(|_| drop(a.complete().unwrap()));
    assert_eq!(word.atomic_u64(0).load(SeqCst), 3 * EACH);
}

#[test]
fn no_write_of_a_target_lands_after_its_region_is_deregistered() {
    let (mut a, mut b) = pair(&on(Link::Shm), &on(Link::Shm));
    exchange(&mut a, &mut b, b"the link is up");
    for _ in 0..20 {
        let word = b.pd.allocate_exposed(8, Access::REMOTE).unwrap();
        let (remote, has_started) = (word.remote(), AtomicBool::new(false));
        thread::scope(|threads| {
            let adder = threads.spawn(|| {
                let mut target = a.qp.target_raw(remote.key);
                let add = || target.try_fetch_add(&a.qp, remote.address, 1);
                std::iter::from_fn(add)
                    .inspect(|_| has_started.store(true, SeqCst))
                    .count() as u64
            });
            until(SECONDS, "the first addition", || {
                has_started.load(SeqCst).then_some(())
            });
            let word = word.into_local().unwrap();
            let seen = word.to_vec();
            assert_eq!(seen, adder.join().unwrap().to_ne_bytes());
        });
    }
}
