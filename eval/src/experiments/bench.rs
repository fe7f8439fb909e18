//! What the experiments share: timing that all ranks agree on, and buffers whose data is checked.

use std::time::Instant;

use anyhow::{Result, ensure};
use mpi_shim::{Communicator, Op, Rank, Tag};
use nix::sys::resource::{UsageWho, getrusage};

/// The tag of the data that is timed.
pub const DATA: Tag = Tag(0);
/// The tag of the empty messages that pace it.
const SIGNAL: Tag = Tag(1);

/// In batches' worth of time.
const LONGEST_WARM_UP: f64 = 100.0;

fn page_faults() -> Result<i64> {
    Ok(getrusage(UsageWho::RUSAGE_SELF)?.minor_page_faults())
}

/// One rank's place in an experiment.
#[derive(Clone, Copy)]
pub struct Bench<'a> {
    pub world: &'a Communicator,
    pub quick: bool,
}

impl Bench<'_> {
    pub fn rank(self) -> usize {
        self.world.rank().0 as usize
    }

    /// Whether this is the rank whose clock counts.
    pub fn leads(self) -> bool {
        self.rank() == 0
    }

    /// The other of two ranks.
    pub fn peer(self) -> Rank {
        Rank(i32::from(self.leads()))
    }

    /// The first value in a quick run, and the second in a full one.
    pub fn scaled<T>(self, quick: T, full: T) -> T {
        if self.quick { quick } else { full }
    }

    /// The seconds of one `step` on rank 0. Every rank takes as many steps, in batches that grow
    /// until one is long enough to trust and touches no page for the first time, as early laps of
    /// a ring do. The earlier ones are its warm-up. Collective.
    pub fn time(self, mut step: impl FnMut() -> Result<()>) -> Result<f64> {
        let enough = self.scaled(0.0005, 0.002);
        step()?;
        let (mut count, mut spent) = (1, 0.0);
        loop {
            self.world.barrier()?;
            let (faults, start) = (page_faults()?, Instant::now());
            (0..count).try_for_each(|_| step())?;
            let mut seconds = [start.elapsed().as_secs_f64()];
            let faults = self
                .world
                .all_reduce_value(page_faults()? - faults, Op::Max)?;
            self.world.broadcast(&mut seconds, Rank(0))?;
            spent += seconds[0];
            // One slow step may be a stall, and not the step's own time.
            if seconds[0] < enough || count == 1 {
                count = (f64::from(count) * (1.3 * enough / seconds[0]).clamp(2.0, 50.0)) as u32;
            } else if faults == 0 || spent > LONGEST_WARM_UP * enough {
                return Ok(seconds[0] / f64::from(count));
            }
        }
    }

    /// The seconds that the slowest rank takes for `work`, from a common start. Collective.
    pub fn time_once(self, work: impl FnOnce() -> Result<()>) -> Result<f64> {
        self.world.barrier()?;
        let start = Instant::now();
        work()?;
        Ok(self
            .world
            .all_reduce_value(start.elapsed().as_secs_f64(), Op::Max)?)
    }

    pub fn signal(self) -> mpi_shim::Result<()> {
        self.world.send::<u8>(&[], self.peer(), SIGNAL)
    }

    pub fn await_signal(self) -> mpi_shim::Result<()> {
        self.world
            .receive::<u8>(&mut [], self.peer(), SIGNAL)
            .map(drop)
    }

    /// Half the round trip of `size` bytes between two ranks that receive from `source`.
    pub fn ping_pong(self, buffers: &mut Buffers, size: usize, source: Rank) -> Result<f64> {
        let (world, peer) = (self.world, self.peer());
        let round_trip = buffers.checked(size, true, |outgoing, incoming| {
            self.time(|| {
                if self.leads() {
                    world.send(outgoing, peer, DATA)?;
                    world.receive(incoming, source, DATA)?;
                } else {
                    world.receive(incoming, source, DATA)?;
                    world.send(outgoing, peer, DATA)?;
                }
                Ok(())
            })
        })?;
        Ok(round_trip / 2.0)
    }
}

/// Random bytes to send, which are the same on every rank, and room to receive them.
pub struct Buffers {
    pattern: Vec<u8>,
    incoming: Vec<u8>,
    /// Where in the pattern the next use starts, so that data left from the last is wrong.
    shift: usize,
}

impl Buffers {
    /// Shifts are multiples of this, which keeps the data's alignment.
    const STEP: usize = 64;
    const SHIFTS: usize = 64 * Self::STEP;

    pub fn new(most: usize) -> Self {
        let mut pattern = vec![0; most + Self::SHIFTS];
        fastrand::Rng::with_seed(1).fill(&mut pattern);
        Self {
            pattern,
            incoming: vec![1; most],
            shift: 0,
        }
    }

    /// Lends `len` bytes to send and as many to receive. If this rank `receives`, they must then be
    /// equal. Ranks stay in step by making the same calls.
    pub fn checked<T>(
        &mut self,
        len: usize,
        receives: bool,
        work: impl FnOnce(&[u8], &mut [u8]) -> Result<T>,
    ) -> Result<T> {
        self.shift = (self.shift + Self::STEP) % Self::SHIFTS;
        let (outgoing, incoming) = (
            &self.pattern[self.shift..][..len],
            &mut self.incoming[..len],
        );
        let value = work(outgoing, incoming)?;
        ensure!(
            !receives || incoming == outgoing,
            "a transfer of {len} bytes delivered wrong data"
        );
        Ok(value)
    }
}

#[test]
fn missing_stale_and_damaged_data_are_caught() {
    let mut buffers = Buffers::new(4096);
    let mut deliver = |len: usize| {
        let copy = |outgoing: &[u8], incoming: &mut [u8]| {
            incoming[..len].copy_from_slice(&outgoing[..len]);
            Ok(())
        };
        buffers.checked(4096, true, copy).is_ok()
    };
    assert_eq!(
        [0, 4096, 0, 4090].map(&mut deliver),
        [false, true, false, false]
    );
}
