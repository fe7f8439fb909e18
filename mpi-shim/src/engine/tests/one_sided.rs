//! WRITE, READ and atomics.

use settings::Rma;

use super::*;

fn settle(engine: &Engine, peer: WorldRank) {
    let ticket = engine.lock().flush(peer);
    engine
        .wait_until(|core| core.is_done(ticket).then_some(()))
        .unwrap();
}

fn on_each_link(rank: impl Fn(&Engine) + Sync) {
    for (link, eager) in [
        (Link::Shm, Eager::Write),
        (Link::Tcp, Eager::Send),
        (Link::Shm, Eager::Datagram),
    ] {
        let settings = defaults()
            .with_link(link)
            .with_eager(eager)
            .with_rma(Rma::Native);
        if is_possible(&settings) {
            job(2, &settings, &rank);
        }
    }
}

#[test]
fn what_is_put_can_be_got_from_allocated_and_exposed_memory_of_any_rank() {
    const HALF: usize = 400_000;
    on_each_link(|engine| {
        let mut own = vec![0u8; 2 * HALF];
        for memory in [
            engine.allocate(2 * HALF).unwrap(),
            engine.expose(kept_mut(&mut own)),
        ] {
            let targets = [
                (engine.me(), name(&memory).unwrap()),
                (
                    1 - engine.me(),
                    engine.swap(name(&memory).unwrap()).offset(HALF as u64),
                ),
            ];
            for ((peer, remote), len) in targets
                .into_iter()
                .flat_map(|target| [0, 8, 321, 9000, HALF].map(|len| (target, len)))
            {
                let (peer, bytes, mut buffer) = (WorldRank(peer), pattern(len, len), vec![0; len]);
                for verb in [Verb::Write(kept(&bytes)), Verb::Read(kept_mut(&mut buffer))] {
                    engine.lock().start(peer, verb, remote);
                }
                settle(engine, peer);
                assert!(buffer == bytes, "{len} bytes");
            }
            engine.swap(0u8);
        }
    });
}

#[test]
fn more_atomics_than_a_queue_holds_all_count_once() {
    const EACH: u64 = 700;
    on_each_link(|engine| {
        if engine.path_to(WorldRank(1 - engine.me())).atomics == Atomics::None {
            return assert!(is_iwarp(&defaults()));
        }
        let memory = engine.allocate(8).unwrap();
        let (owner, word) = (
            WorldRank(0),
            [name(&memory).unwrap(), engine.swap(name(&memory).unwrap())][engine.me() as usize],
        );
        let mut olds = vec![0u64; EACH as usize];
        for old in &mut olds {
            let old = kept_mut(bytemuck::bytes_of_mut(old));
            engine
                .lock()
                .start(owner, Verb::FetchAdd { add: 1, old }, word);
        }
        settle(engine, owner);
        assert!(olds.is_sorted_by(|earlier, later| earlier < later));
        engine.swap(0u8);
        let mut found = 0u64;
        let swap = Verb::CompareSwap {
            expected: 2 * EACH,
            new: 0,
            old: kept_mut(bytemuck::bytes_of_mut(&mut found)),
        };
        engine.lock().start(owner, swap, word);
        settle(engine, owner);
        let other = engine.swap(found);
        assert_eq!((found.min(other), found.max(other)), (0, 2 * EACH));
    });
}

#[test]
fn a_revoked_key_fails_the_engine_and_names_the_peer() {
    let has_swapped = std::sync::Barrier::new(2);
    run_threads(2, &defaults(), |engine| {
        let revoked = name(&engine.allocate(8).unwrap()).unwrap();
        let remote = engine.swap(revoked);
        has_swapped.wait();
        if engine.me() == 0 {
            engine
                .lock()
                .start(WorldRank(1), Verb::Write(kept(b"too late")), remote);
        }
        let error = engine.wait_until(|_| None::<()>).unwrap_err();
        assert!(
            matches!(error, Failure::PeerLost { rank, .. } if rank != engine.rank()),
            "{error}"
        );
    });
}

#[test]
fn a_rank_reaches_its_own_memory_only_through_a_key() {
    run_threads(1, &defaults(), |engine| {
        let (memory, victim) = (engine.allocate(8).unwrap(), Box::new(1u64));
        let exposed = name(&memory).unwrap();
        let distance = ((&raw const *victim).addr() as u64).wrapping_sub(exposed.address());
        let write = Verb::Write(kept(b"misplace"));
        engine
            .lock()
            .start(engine.rank(), write, exposed.offset(distance));
        let failure = engine.wait_until(|_| None::<()>).unwrap_err();
        assert!(matches!(failure, Failure::PeerLost { .. }), "{failure}");
        assert_eq!(*std::hint::black_box(&*victim), 1);
    });
}
