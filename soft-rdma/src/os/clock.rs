//! The clock that stamps completions.

use rustix::time::{ClockId, clock_gettime};

/// The device's clock, in nanoseconds. It is `CLOCK_MONOTONIC`, so a host's processes agree on it.
#[cold]
pub fn clock() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
