//! Loses, repeats, reorders and delays packets. It owns no clock, so it works in virtual time too.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use settings::Faults;

use crate::wire::{Header, Opcode, ROCE_OVERHEAD};

/// How far a reordered packet falls behind.
const LAG: Duration = Duration::from_micros(50);
/// What one peer may have waiting: a round trip of a millisecond at 100 Gbit/s.
const MOST_BYTES: usize = 16 << 20;

pub struct Delayed {
    pub due: Instant,
    pub header: Header,
    pub payload: Vec<u8>,
}

/// The packets on their way to one peer, the earliest first.
#[derive(Default)]
pub struct DelayLine {
    packets: VecDeque<Delayed>,
    bytes: usize,
}

impl DelayLine {
    pub fn is_full(&self) -> bool {
        self.bytes >= MOST_BYTES
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.packets.front().map(|packet| packet.due)
    }

    fn insert(&mut self, due: Instant, header: &Header, payload: Vec<u8>) {
        self.bytes += payload.len() + ROCE_OVERHEAD;
        let index = self.packets.partition_point(|packet| packet.due <= due);
        self.packets.insert(
            index,
            Delayed {
                due,
                header: *header,
                payload,
            },
        );
    }

    /// Hands over the packets that are due, for as long as `take` accepts them.
    pub fn release(&mut self, now: Instant, mut take: impl FnMut(&Delayed) -> bool) {
        while let Some(packet) = self
            .packets
            .pop_front_if(|packet| packet.due <= now && take(packet))
        {
            self.bytes -= packet.payload.len() + ROCE_OVERHEAD;
        }
    }
}

pub struct Injector {
    faults: Faults,
    random: fastrand::Rng,
    /// When the port will have sent everything so far, at its rate.
    free_at: Option<Instant>,
}

impl Injector {
    pub fn new(faults: &Faults) -> Self {
        Self {
            faults: faults.clone(),
            random: fastrand::Rng::with_seed(faults.seed),
            free_at: None,
        }
    }

    /// Whether packets may be lost or come out of order.
    pub fn is_lossy(&self) -> bool {
        self.faults.drop > 0.0 || self.faults.reorder > 0.0 || self.faults.down.is_some()
    }

    /// Whether a packet may overtake an earlier one.
    pub fn reorders(&self) -> bool {
        self.faults.reorder > 0.0
    }

    pub fn inject(
        &mut self,
        now: Instant,
        header: &Header,
        payload: Vec<u8>,
        line: &mut DelayLine,
    ) {
        let bits = 8 * (payload.len() + ROCE_OVERHEAD) as u64;
        let sending = self.faults.rate.map_or(Duration::ZERO, |rate| {
            Duration::from_nanos(bits * 1_000_000_000 / rate.max(1))
        });
        let due = *self
            .free_at
            .insert(self.free_at.map_or(now, |free| free.max(now)) + sending)
            + self.faults.delay;
        if header.opcode == Opcode::CONTROL {
            // A probe vouches for everything before it, so it is only ever late.
            return line.insert(
                line.packets.back().map_or(due, |last| last.due.max(due)),
                header,
                payload,
            );
        }
        let [is_lost, is_repeated, lags] =
            [self.faults.drop, self.faults.duplicate, self.faults.reorder]
                .map(|share| self.random.f64() < share);
        if is_repeated {
            line.insert(due, header, payload.clone());
        }
        if !is_lost {
            line.insert(if lags { due + LAG } else { due }, header, payload);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Psn;

    fn arrivals(faults: &str, start: Instant) -> Vec<(u32, Duration)> {
        let (mut injector, mut line) = (
            Injector::new(&faults.parse().unwrap()),
            DelayLine::default(),
        );
        for psn in (0..1000).map(Psn::new) {
            injector.inject(
                start,
                &Header {
                    psn,
                    ..Header::default()
                },
                vec![0; 1000 - ROCE_OVERHEAD],
                &mut line,
            );
        }
        line.packets
            .iter()
            .map(|packet| (packet.header.psn.get(), packet.due - start))
            .collect()
    }

    #[test]
    fn each_fault_does_its_share_and_the_seed_repeats_it() {
        let now = Instant::now();
        assert!((850..950).contains(&arrivals("drop=0.1", now).len()));
        assert!((1050..1150).contains(&arrivals("duplicate=0.1", now).len()));
        assert!(!arrivals("reorder=0.1", now).is_sorted());
        assert_eq!(
            arrivals("rate=8Gbit,delay=5us", now)[999],
            (999, Duration::from_micros(1005))
        );
        assert_eq!(
            arrivals("drop=0.5,seed=1", now),
            arrivals("drop=0.5,seed=1", now)
        );
        assert_ne!(
            arrivals("drop=0.5,seed=1", now),
            arrivals("drop=0.5,seed=2", now)
        );
    }
}
