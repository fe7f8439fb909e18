//! The ring at its real size, in one thread.

use std::collections::VecDeque;

use super::ring::{Consumer, MAX_PAYLOAD, Producer, Ring, RingMemory};
use crate::os::{Mapping, sealed_memfd};
use crate::wire::{Header, Opcode};

#[test]
fn packets_of_any_size_arrive_whole_and_in_order() {
    let file = sealed_memfd("ring", size_of::<Ring>() as u64).unwrap();
    let mapping = Mapping::new(&file, 0, size_of::<Ring>()).unwrap();
    let mut bulk = vec![0; super::FIRST_BULK_LEN];
    let memory = RingMemory {
        ring: mapping.start().cast(),
        bulk: (&mut bulk[..]).into(),
    };
    // SAFETY: the mapping is zeroed, and it and the bytes outlive both.
    let (mut producer, mut consumer) = unsafe { (Producer::new(memory), Consumer::new(memory)) };
    let mut random = fastrand::Rng::with_seed(3);
    let source: Vec<u8> = (0..2 * MAX_PAYLOAD).map(|_| random.u8(..)).collect();
    let (mut queued, mut refusals) = (VecDeque::new(), 0);
    for _ in 0..300 {
        let most = [100, 200, 5000, MAX_PAYLOAD][random.usize(..4)];
        for _ in 0..random.usize(..300) {
            let opcode = if random.bool() {
                Opcode::FETCH_ADD
            } else {
                Opcode::default()
            };
            let header = Header {
                opcode,
                len: random.u32(..=most),
                ..Header::default()
            };
            let bytes = &source[random.usize(..1000)..][..header.len as usize];
            match producer.push(&header, &[bytes.into()]) {
                Ok(()) => queued.push_back((header, bytes)),
                Err(_) => refusals += 1,
            }
        }
        for _ in 0..random.usize(..400) {
            let mut arrived = None;
            consumer
                .pop(|header, payload| arrived.replace((*header, payload.to_vec())).is_none())
                .unwrap();
            assert_eq!(
                arrived,
                queued
                    .pop_front()
                    .map(|(header, bytes)| (header, bytes.to_vec()))
            );
        }
    }
    assert!(refusals > 0 && consumer.take_wish_for_room());
}
