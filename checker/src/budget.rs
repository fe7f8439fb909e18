//! An allowance of time, which lets the checker be slow at first and at rare events, and never for long.

use std::time::{Duration, Instant};

pub struct Budget {
    left: Duration,
    most: Duration,
    /// It grows back by one part in so many of the time that passes.
    parts: u32,
    counted: Instant,
}

impl Budget {
    pub fn new(most: Duration, parts: u32) -> Self {
        Self {
            left: most,
            most,
            parts,
            counted: Instant::now(),
        }
    }

    pub fn left(&mut self) -> Duration {
        let now = Instant::now();
        // Time that has been spent in advance is still to pass.
        if now > self.counted {
            self.left = self.most.min(self.left + (now - self.counted) / self.parts);
            self.counted = now;
        }
        self.left
    }

    pub fn spend(&mut self, time: Duration) {
        self.counted += time.saturating_sub(self.left) * self.parts;
        self.left = self.left.saturating_sub(time);
    }
}

/// How long the device is kept from a request, or from its next step.
pub struct Delays(Budget);

impl Delays {
    /// Long enough for a peer to be scheduled on a busy machine, and short beside any retry's limit.
    const LONGEST: Duration = Duration::from_millis(100);
    /// Each delay takes this share of what is left.
    const SHARES: u32 = 8;

    pub fn new() -> Self {
        Self(Budget::new(Self::LONGEST * Self::SHARES, 4))
    }

    /// A delay that may never be waited for.
    pub fn offer(&mut self) -> Duration {
        self.0.left() / Self::SHARES
    }

    pub fn spend(&mut self, delay: Duration) {
        self.0.spend(delay);
    }

    pub fn take(&mut self) -> Duration {
        let delay = self.offer();
        self.spend(delay);
        delay
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_start_long_and_take_a_bounded_share_of_the_time() {
        let (start, mut delays) = (Instant::now(), Delays::new());
        assert_eq!(delays.take(), Delays::LONGEST);
        let total: Duration = (0..10_000).map(|_| delays.take()).sum();
        assert!(total <= Delays::LONGEST * Delays::SHARES + start.elapsed() / 4);
    }
}
