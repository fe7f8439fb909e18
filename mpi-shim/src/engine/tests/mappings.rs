//! The counters show that each mapping is what it says, and start-up refuses what cannot work.

use settings::Rma;

use super::*;
use crate::pmi::InMemory;

const MIB: usize = 1 << 20;

/// For a test of one eager mapping, which the card may lack.
fn or_soft0(settings: Settings) -> Settings {
    match is_possible(&settings) {
        true => settings,
        false => soft0().with_eager(settings.eager),
    }
}

/// What the sender and the receiver count for one message, once connected.
fn cost(settings: Settings, len: usize) -> [Counters; 2] {
    let counts = job(2, &settings.with_progress(Progress::Poll), |engine| {
        let (bytes, mut buffer) = (pattern(len, 0), vec![0; len]);
        let receive = (engine.me() == 1).then(|| engine.start_receive(at(0, 0), &mut buffer));
        let before = engine.counters();
        engine.swap(0u8);
        match receive {
            None => engine.tell(at(1, 0), &bytes),
            Some(receive) => _ = engine.wait(receive).unwrap(),
        }
        engine.counters().since(&before)
    });
    counts.try_into().unwrap()
}

#[test]
fn send_with_copy_uses_no_write_or_read_and_copies_on_both_sides() {
    let settings = defaults()
        .with_eager(Eager::Send)
        .with_rendezvous(Rendezvous::Copy)
        .with_segment_size(16 << 10);
    let counts = cost(settings, MIB);
    assert!(counts[0].sends >= 64 && counts[0].rendezvous_messages == 1);
    for side in counts {
        assert_eq!((side.writes, side.reads, side.datagrams), (0, 0, 0));
        assert_eq!(side.copied_bytes as usize / MIB, 1);
        assert_eq!(side.registered_bytes, side.buffer_bytes);
    }
}

#[test]
fn the_receiver_reads_and_the_sender_writes_in_segments_with_no_copy() {
    for (rendezvous, expected) in [
        (Rendezvous::Read, [(0, 0), (0, 4)]),
        (Rendezvous::Write, [(4, 0), (0, 0)]),
    ] {
        // Only one side registers where the other has an implicit region.
        let counts = cost(
            soft0()
                .with_eager(Eager::Send)
                .with_rendezvous(rendezvous)
                .with_segment_size(MIB / 4),
            MIB,
        );
        assert_eq!(
            counts.each_ref().map(|side| (side.writes, side.reads)),
            expected
        );
        assert!(counts.iter().all(|side| side.copied_bytes < 8));
        assert_eq!(
            counts
                .iter()
                .map(|side| side.registered_bytes - side.buffer_bytes)
                .sum::<u64>(),
            MIB as u64
        );
    }
}

#[test]
fn the_eager_limit_decides_on_a_rendezvous() {
    for (len, expected) in [(300_000, 0), (300_001, 1)] {
        assert_eq!(
            cost(defaults().with_eager_limit(300_000), len)[0].rendezvous_messages,
            expected
        );
    }
}

#[test]
fn long_messages_from_allocated_memory_are_read_unless_an_eager_limit_is_set() {
    let shm = || soft0().with_link(settings::Link::Shm);
    for (settings, len, expected) in [
        (shm(), 32 << 10, 0),
        (shm(), 33 << 10, 1),
        (shm().with_eager_limit(MIB), 33 << 10, 0),
    ] {
        job(2, &settings, |engine| {
            let bytes = pattern(len, 0);
            if engine.me() == 1 {
                return assert!(engine.hear(at(0, 0), len).0 == bytes);
            }
            let memory = engine.allocate(len).unwrap();
            // SAFETY: the memory has that length, and no peer knows its key yet.
            let allocated = unsafe { std::slice::from_raw_parts_mut(memory.as_ptr(), len) };
            allocated.copy_from_slice(&bytes);
            engine.tell(at(1, 0), allocated);
            assert_eq!(engine.counters().rendezvous_messages, expected);
        });
    }
}

#[test]
fn write_sends_only_to_wake_a_sleeper() {
    const COUNT: u64 = 200;
    let turn = std::sync::Barrier::new(2);
    job(
        2,
        &or_soft0(defaults().with_eager(Eager::Write)).with_progress(Progress::Poll),
        |engine| {
            engine.swap(0u8);
            turn.wait();
            if engine.me() == 0 {
                let before = engine.counters();
                (0..COUNT).for_each(|_| engine.tell(at(1, 0), b"small"));
                let counted = engine.counters().since(&before);
                // The receiver may have slept once, before the barrier.
                assert!(counted.writes >= COUNT && counted.sends <= 1, "{counted:?}");
            } else {
                (0..COUNT).for_each(|_| {
                    while engine
                        .poll(|core| core.probe_matched(at(0, 0)))
                        .unwrap()
                        .is_none()
                    {}
                });
            }
        },
    );
}

#[test]
fn datagram_needs_one_queue_pair_and_survives_an_overrun() {
    const RANKS: u32 = 20;
    let flooded = std::sync::Barrier::new(RANKS as usize);
    // Rank 0 reads nothing until more has been sent to it than it has buffers for.
    let counts = job(
        RANKS as usize,
        &or_soft0(defaults().with_eager(Eager::Datagram))
            .with_ranks_per_host(std::num::NonZeroU32::MIN)
            .with_progress(Progress::Poll),
        |engine| {
            let mapping = engine.mapping();
            assert_eq!(
                (mapping.rendezvous, mapping.rma),
                (Rendezvous::Copy, Rma::Message)
            );
            if engine.me() != 0 {
                (0..32).for_each(|index| engine.tell(at(0, 0), &[index]));
            }
            flooded.wait();
            for rank in (1..RANKS).filter(|_| engine.me() == 0) {
                (0..32).for_each(|index| assert_eq!(engine.hear(at(rank, 0), 1).0, [index]));
            }
            engine
                .wait_until(|core| (!core.transport().is_sending()).then_some(()))
                .unwrap();
            engine.counters()
        },
    );
    assert!(
        counts
            .iter()
            .all(|rank| (rank.queue_pairs, rank.sends, rank.writes, rank.reads) == (1, 0, 0, 0))
    );
    assert!(counts.iter().any(|rank| rank.retransmissions > 0));
}

/// Why each of two ranks does not start.
fn refusals(settings: [Settings; 2]) -> [String; 2] {
    let mut members = InMemory::job(2, None).into_iter();
    let threads = settings.map(|settings| {
        let member = Box::new(members.next().unwrap());
        std::thread::spawn(move || Engine::start(&settings, member).err().unwrap().to_string())
    });
    threads.map(|thread| thread.join().unwrap())
}

#[test]
fn start_up_refuses_on_every_rank_with_the_reason() {
    let cases = [
        (
            [defaults(), defaults().with_eager(Eager::Send)],
            "ranks disagree on FARSIDE_EAGER: it is auto on rank 0 and send on rank 1",
        ),
        (
            [defaults().with_eager_limit(9), defaults()],
            "FARSIDE_EAGER_LIMIT: it is 9 on rank 0 and unset on rank 1",
        ),
        (
            [0; 2].map(|size| defaults().with_segment_size(size)),
            "FARSIDE_SEGMENT_SIZE cannot be 0: expected 256 to 1073741824",
        ),
        (
            [2; 2].map(|servers| defaults().with_rma(Rma::Server).with_servers(servers)),
            "FARSIDE_SERVERS is 2 in a job of 2",
        ),
        (
            [defaults(), defaults().with_device("absent0".into())],
            "absent0",
        ),
    ];
    for (settings, reason) in cases {
        for refusal in refusals(settings) {
            assert!(
                refusal.starts_with("MPI cannot start: ") && refusal.contains(reason),
                "{refusal}"
            );
        }
    }
}

#[test]
fn a_mapping_starts_or_names_what_the_device_lacks() {
    for (eager, need) in [
        (Eager::Write, "in-order placement of WRITEs"),
        (Eager::Datagram, "UD queue pairs"),
    ] {
        // A rank that is alone uses the card only if no other device is named.
        let mut settings = defaults().with_eager(eager);
        settings.device.get_or_insert("soft0".into());
        match Engine::start(&settings, Box::new(InMemory::alone())) {
            Ok(engine) => assert!(is_possible(&settings) && engine.mapping().eager == eager),
            Err(error) => assert!(
                !is_possible(&settings) && error.to_string().contains(need),
                "{error}"
            ),
        }
    }
}

#[test]
fn a_rendezvous_copies_when_the_buffer_cannot_be_registered() {
    for (rendezvous, exposer) in [(Rendezvous::Read, 0), (Rendezvous::Write, 1)] {
        job(
            2,
            &defaults()
                .with_eager(Eager::Send)
                .with_rendezvous(rendezvous),
            |engine| {
                let (bytes, mut byte) = (pattern(200_000, 6), [0]);
                // This leaves buffers for packets, which need keys too.
                engine.swap([0u8; 1024]);
                let take_key =
                    || Some(engine.expose(kept_mut(&mut byte))).filter(|it| name(it).is_ok());
                let keys: Vec<_> = std::iter::from_fn(take_key)
                    .take_while(|_| engine.me() == exposer)
                    .collect();
                match engine.me() {
                    0 => engine.tell(at(1, 0), &bytes),
                    _ => assert!(engine.hear(at(0, 0), MIB).0 == bytes),
                }
                drop(keys);
                let counted = engine.counters();
                assert!(counted.reads + counted.writes == 0 && counted.copied_bytes >= 200_000);
            },
        );
    }
}
