//! The frame that keeps a delayed packet in its ring until it is due.
//!
//! A packet that waited in its sender's process would leave late whenever that went computing. In
//! the ring it is on the wire: the receiver takes it on time, by the clock that a host's processes share.

use std::time::{Duration, Instant};

use crate::link::control::HOLD;
use crate::memory::Span;
use crate::os::clock;
use crate::wire::{Header, Opcode};

/// How long before it is due a packet enters the ring. A sender that has stopped polling is
/// noticed within two ticks, which are 1.6 ms.
pub const LONGEST_HOLD: Duration = Duration::from_millis(4);

/// The device's clock at `due`, unless that has come.
pub fn stamp(due: Instant) -> Option<u64> {
    let wait = due.checked_duration_since(Instant::now())?;
    Some(clock() + wait.as_nanos() as u64)
}

/// The header of the frame, whose payload is a [`stamp`].
pub fn header() -> Header {
    Header {
        opcode: Opcode::CONTROL,
        detail: HOLD,
        len: size_of::<u64>() as u32,
        ..Header::default()
    }
}

#[inline(always)]
pub fn is_hold(header: &Header) -> bool {
    header.opcode == Opcode::CONTROL && header.detail == HOLD
}

/// How much longer the frame with `payload` holds its ring, if it does.
#[cold]
pub fn remaining(payload: Span<'_>) -> Option<Duration> {
    let stamp: u64 = bytemuck::try_pod_read_unaligned(&payload.to_vec()).ok()?;
    let wait = Duration::from_nanos(stamp.checked_sub(clock())?);
    // A longer wait is by the clock of another time namespace.
    (wait <= LONGEST_HOLD).then_some(wait)
}

#[test]
fn a_stamp_that_has_passed_or_is_of_another_clock_holds_nothing() {
    for stamp in [0, clock() - 1, u64::MAX] {
        assert_eq!(remaining(Span::from(&stamp.to_ne_bytes()[..])), None);
    }
    assert_eq!(remaining(Span::from(&[0xff; 3][..])), None);
}
