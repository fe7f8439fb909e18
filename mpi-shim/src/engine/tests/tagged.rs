//! Tagged messages.

use super::*;
use crate::protocol::UNEXPECTED_LIMIT;
use SendMode::{Standard, Synchronous};

const SIZES: [usize; 14] = [
    0, 1, 32, 33, 256, 289, 4056, 4057, 8192, 8193, 65536, 65537, 131_073, 1_500_001,
];

#[test]
fn messages_of_every_size_arrive_whether_expected_or_not() {
    everywhere(2, |engine| {
        let other = 1 - engine.me();
        for (tag, len) in (0..).zip(SIZES) {
            let (bytes, mut buffer) = (pattern(len, len), vec![0; len]);
            let receive = engine.start_receive(at(other, tag), &mut buffer);
            engine.swap(0u8);
            engine.tell(at(other, tag), &bytes);
            assert_eq!(engine.wait(receive).unwrap().len, len);
            assert!(buffer == bytes, "{len} bytes");

            let send = engine.start_send(at(other, tag), &bytes, Standard);
            let status = engine
                .wait_until(|core| core.probe(at(other, tag)))
                .unwrap();
            assert_eq!(
                (status.len, status.tag, status.source.0),
                (len, MatchTag(tag), other)
            );
            assert!(engine.hear(at(other, tag), len).0 == bytes, "{len} bytes");
            engine.wait(send).unwrap();
        }
    });
}

/// Three ranks each send `count` messages to all, and receive with wildcards.
fn flood(engine: &Engine, count: usize) {
    let len = |index: usize| {
        if index.is_multiple_of(40) {
            150_000
        } else {
            index * 37 % 5000
        }
    };
    let messages: Vec<_> = (0..count).map(|index| pattern(len(index), index)).collect();
    let mut sends = Vec::new();
    for (tag, bytes) in (0..).zip(&messages) {
        sends.extend((0..3).map(|rank| engine.start_send(at(rank, tag), bytes, Standard)));
    }
    let mut next = [0; 3];
    for _ in 0..3 * count {
        let (bytes, status) = engine.hear(at(u32::MAX, u32::MAX), 150_000);
        let index = &mut next[status.source.index()];
        assert!(
            status.tag.0 as usize == *index && bytes == messages[*index],
            "message {index}"
        );
        *index += 1;
    }
    sends
        .into_iter()
        .for_each(|send| _ = engine.wait(send).unwrap());
}

#[test]
fn a_flood_from_every_rank_keeps_each_sender_in_order() {
    everywhere(3, |engine| flood(engine, 400));
}

#[test]
fn a_flood_gets_through_a_faulty_network() {
    despite_faults(3, |engine| flood(engine, 80));
}

#[test]
fn a_short_buffer_gets_the_beginning_and_nothing_beyond_it() {
    everywhere(2, |engine| {
        for (len, room) in [
            (10, 4),
            (10, 0),
            (12_000, 9000),
            (300_000, 200_000),
            (300_000, 0),
        ] {
            for peer in [engine.me(), 1 - engine.me()] {
                let (bytes, mut buffer) = (pattern(len, 1), vec![0; len]);
                let receive = engine.start_receive(at(peer, 0), &mut buffer[..room]);
                engine.tell(at(peer, 0), &bytes);
                let status = engine.wait(receive).unwrap();
                assert_eq!((status.len, status.truncated), (room, true));
                assert!(buffer[..room] == bytes[..room] && buffer[room..] == vec![0; len - room]);
            }
        }
    });
}

#[test]
fn a_synchronous_send_waits_for_its_receive_and_can_be_cancelled_until_then() {
    everywhere(2, |engine| {
        for (peer, len) in [
            (engine.me(), 8),
            (1 - engine.me(), 0),
            (1 - engine.me(), 8),
            (1 - engine.me(), 200_000),
        ] {
            let bytes = pattern(len, 2);
            let [withdrawn, kept] =
                [(); 2].map(|()| engine.start_send(at(peer, 1), &bytes, Synchronous));
            engine.swap(0u8);
            assert_eq!(engine.lock().peek(kept), None);
            engine.lock().cancel(withdrawn);
            assert!(engine.wait(withdrawn).unwrap().cancelled);
            engine.swap(0u8);
            assert!(engine.hear(at(peer, 1), len).0 == bytes);
            assert_eq!(engine.lock().probe(at(peer, 1)), None);
            engine.swap(0u8);
            engine.lock().cancel(kept);
            assert!(!engine.wait(kept).unwrap().cancelled);
        }
    });
}

#[test]
fn a_cancelled_receive_takes_nothing_and_a_matched_message_is_hidden() {
    job(1, &defaults(), |engine| {
        let receive = engine.start_receive(at(0, 1), &mut []);
        engine.lock().cancel(receive);
        assert!(engine.wait(receive).unwrap().cancelled);
        engine.tell(at(0, 1), b"first");
        engine.tell(at(0, 1), b"second");
        let (first, status) = engine.lock().probe_matched(at(0, u32::MAX)).unwrap();
        assert_eq!(
            (status.len, &engine.hear(at(0, 1), 9).0[..]),
            (5, &b"second"[..])
        );
        let mut buffer = [0; 5];
        let receive = engine.lock().irecv_matched(first, kept_mut(&mut buffer));
        engine.wait(receive).unwrap();
        assert_eq!(&buffer, b"first");
    });
}

#[test]
fn unexpected_payload_is_bounded_and_the_last_message_still_gets_through() {
    const LEN: usize = 16 << 10;
    const COUNT: usize = 2 * UNEXPECTED_LIMIT / LEN;
    for eager in [Eager::Write, Eager::Send] {
        job(2, &made_possible(defaults().with_eager(eager)), |engine| {
            let bytes = pattern(LEN, 3);
            if engine.me() == 0 {
                let mut sends = Vec::new();
                for _ in 0..COUNT {
                    sends.push(engine.start_send(at(1, 0), &bytes, Standard));
                    engine
                        .wait_until(|core| (!core.is_congested(WorldRank(1))).then_some(()))
                        .unwrap();
                }
                engine.tell(at(1, 1), b"last");
                sends
                    .into_iter()
                    .for_each(|send| _ = engine.wait(send).unwrap());
            } else {
                engine.hear(at(0, 1), 4);
                let peak = engine.counters().unexpected_peak_bytes as usize;
                assert!(
                    (UNEXPECTED_LIMIT / 2..UNEXPECTED_LIMIT * 5 / 4).contains(&peak),
                    "{peak}"
                );
                (0..COUNT).for_each(|_| assert!(engine.hear(at(0, 0), LEN).0 == bytes));
            }
            engine.swap(0u8);
            let before = engine.counters();
            engine.swap(0u8);
            assert_eq!(engine.counters().since(&before).eager_messages, 1);
        });
    }
}

#[test]
fn ranks_that_all_call_each_other_at_once_get_one_connection_a_pair() {
    const RANKS: u32 = 8;
    for eager in [Eager::Auto, Eager::Send] {
        let start = std::sync::Barrier::new(RANKS as usize);
        job(RANKS as usize, &defaults().with_eager(eager), |engine| {
            let own = [engine.me() as u8];
            start.wait();
            let sends: Vec<_> = (0..RANKS)
                .map(|rank| engine.start_send(at(rank, 0), &own, Standard))
                .collect();
            (0..RANKS).for_each(|rank| assert_eq!(engine.hear(at(rank, 0), 1).0, [rank as u8]));
            sends
                .into_iter()
                .for_each(|send| _ = engine.wait(send).unwrap());
            assert_eq!(engine.counters().queue_pairs, u64::from(RANKS - 1));
        });
    }
}

#[test]
fn many_sends_with_one_envelope_can_be_cancelled_in_any_order() {
    job(2, &defaults(), |engine| {
        for peer in [engine.me(), 1 - engine.me()] {
            let numbers: Vec<_> = (0..300u32).map(u32::to_ne_bytes).collect();
            let start = |number: &[u8; 4]| engine.start_send(at(peer, 1), number, Synchronous);
            let mut sends: Vec<_> = numbers.iter().map(start).collect();
            let spared = sends.remove(123);
            fastrand::Rng::with_seed(1).shuffle(&mut sends);
            sends.iter().for_each(|&send| engine.lock().cancel(send));
            assert!(
                sends
                    .iter()
                    .all(|&send| engine.wait(send).unwrap().cancelled)
            );
            engine.swap(0u8);
            assert_eq!(engine.hear(at(peer, 1), 4).0, numbers[123]);
            assert!(!engine.wait(spared).unwrap().cancelled);
            engine.swap(0u8);
        }
    });
}
