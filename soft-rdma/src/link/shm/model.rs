//! The ring and the doorbell under `loom`, which tries every order that the memory model allows.
//! Their own source is compiled again here, with its atomics and with a ring of two slots.
#![allow(
    dead_code,
    clippy::duplicate_mod,
    reason = "the second copies are used in part"
)]

#[path = "../../memory/doorbell.rs"]
mod doorbell;
#[path = "ring.rs"]
mod ring;

use std::ptr::NonNull;
use std::sync::Arc;

use loom::sync::atomic;
use loom::thread;

use self::doorbell::{Doorbell, Interest};
use self::ring::{Consumer, Producer, Ring, RingMemory};
use crate::wire::{Header, Psn};

const SLOTS: u32 = 2;

/// Runs `test` on a new ring, in every order.
fn on_a_ring(test: fn(Producer, Consumer)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let (ring, mut bulk) = (Box::new(Ring::empty()), [0; 512]);
        let memory = RingMemory {
            ring: NonNull::from(&*ring),
            bulk: NonNull::from(&mut bulk[..]),
        };
        // SAFETY: the ring is empty, and the test has finished with both ends when it returns.
        unsafe { test(Producer::new(memory), Consumer::new(memory)) };
    });
}

fn push(producer: &mut Producer, number: u8, len: usize) -> bool {
    let header = Header {
        psn: Psn::new(number.into()),
        len: len as u32,
        ..Header::default()
    };
    producer
        .push(&header, &[vec![number; len][..].into()])
        .is_ok()
}

/// Takes what is there, and checks that it follows the `count` packets before it.
fn drain(consumer: &mut Consumer, count: &mut u8) {
    let mut check = |header: &Header, payload: crate::memory::Span<'_>| {
        *count += 1;
        assert_eq!(header.psn.get(), u32::from(*count));
        assert!(payload.to_vec().iter().all(|byte| byte == count));
        true
    };
    while consumer.pop(&mut check).unwrap() {}
}

#[test]
fn no_packet_is_torn_or_overwritten_as_the_rings_wrap() {
    on_a_ring(|mut producer, mut consumer| {
        let sender = thread::spawn(move || {
            let mut sent = 0;
            for len in [300, 8, 300, 8, 200] {
                sent += u8::from(push(&mut producer, sent + 1, len));
            }
            sent
        });
        let mut received = 0;
        drain(&mut consumer, &mut received);
        drain(&mut consumer, &mut received);
        let sent = sender.join().unwrap();
        drain(&mut consumer, &mut received);
        assert_eq!(received, sent);
    });
}

/// A sender publishes a packet while the owner does `prepare` and looks at the ring for the last
/// time before it sleeps.
fn no_wake_up_is_lost(
    mut producer: Producer,
    mut consumer: Consumer,
    doorbell: Doorbell,
    prepare: fn(&Doorbell),
) {
    let doorbell = Arc::new(doorbell);
    let theirs = doorbell.clone();
    let sender =
        thread::spawn(move || push(&mut producer, 1, 8) && theirs.should_ring(Interest::SERVICE));
    let mut received = 0;
    prepare(&doorbell);
    drain(&mut consumer, &mut received);
    let has_rung = sender.join().unwrap();
    assert!(received == 1 || has_rung);
}

#[test]
fn an_owner_that_leaves_sees_the_packet_or_is_woken() {
    on_a_ring(|producer, consumer| {
        no_wake_up_is_lost(producer, consumer, Doorbell::default(), |doorbell| {
            doorbell.set_interest(Interest::SERVICE)
        })
    });
}

#[test]
fn an_owner_that_answers_an_earlier_ring_sees_the_packet_or_is_woken_again() {
    on_a_ring(|producer, consumer| {
        let doorbell = Doorbell::default();
        doorbell.set_interest(Interest::SERVICE);
        assert!(doorbell.claim_ring());
        no_wake_up_is_lost(producer, consumer, doorbell, Doorbell::answer_ring);
    });
}
