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
        // SAFETY: the vector outlives the memory.
        for memory in [engine.allocate(2 * HALF), unsafe {
            engine.expose(own.as_mut_ptr(), 2 * HALF)
        }] {
            let memory = memory.unwrap();
            let targets = [
                (engine.me(), memory.remote()),
                (
                    1 - engine.me(),
                    engine.swap(memory.remote()).offset(HALF as u64),
                ),
            ];
            for ((peer, remote), len) in targets
                .into_iter()
                .flat_map(|target| [0, 8, 321, 9000, HALF].map(|len| (target, len)))
            {
                let (peer, bytes, mut buffer) = (WorldRank(peer), pattern(len, len), vec![0; len]);
                // SAFETY: both are settled before the buffers go.
                unsafe {
                    engine.lock().put(peer, bytes.as_ptr(), len, remote);
                    engine.lock().get(peer, buffer.as_mut_ptr(), len, remote);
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
        let memory = engine.allocate(8).unwrap();
        let (owner, word) = (
            WorldRank(0),
            [memory.remote(), engine.swap(memory.remote())][engine.me() as usize],
        );
        let mut olds = vec![0; EACH as usize];
        for old in &mut olds {
            // SAFETY: they are settled before the vector goes.
            unsafe { engine.lock().fetch_add(owner, word, 1, old) };
        }
        settle(engine, owner);
        assert!(olds.is_sorted_by(|earlier, later| earlier < later));
        engine.swap(0u8);
        let mut found = 0;
        // SAFETY: it is settled before `found` is read.
        unsafe {
            engine
                .lock()
                .compare_swap(owner, word, 2 * EACH, 0, &mut found)
        };
        settle(engine, owner);
        let other = engine.swap(found);
        assert_eq!((found.min(other), found.max(other)), (0, 2 * EACH));
    });
}

#[test]
fn a_revoked_key_fails_the_engine_and_names_the_peer() {
    run_threads(2, &defaults(), |engine| {
        let revoked = engine.allocate(8).unwrap().remote();
        let remote = engine.swap(revoked);
        if engine.me() == 0 {
            // SAFETY: the bytes are static, and the device refuses the key.
            unsafe {
                engine
                    .lock()
                    .put(WorldRank(1), b"too late".as_ptr(), 8, remote)
            };
        }
        let error = engine.wait_until(|_| None::<()>).unwrap_err();
        assert!(
            matches!(error, Error::PeerLost { rank, .. } if rank != engine.rank()),
            "{error}"
        );
    });
}
