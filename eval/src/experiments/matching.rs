//! The cost of matching a message past a queue of others.

use anyhow::{Result, ensure};
use mpi_shim::{Rank, Tag};

use super::Sample;
use super::bench::{Bench, Buffers};
use crate::catalogue::{Metric, SMALL};

/// The tag of the first entry in a queue; each has its own.
const FIRST_TAG: i32 = 100;

#[derive(Clone, Copy)]
enum Queue {
    Posted,
    Unexpected,
}

pub fn past_queues(bench: Bench<'_>) -> Result<Vec<Sample>> {
    let cases = [
        ("posted", Queue::Posted, bench.peer()),
        ("posted, wildcards", Queue::Posted, Rank::ANY),
        ("unexpected", Queue::Unexpected, bench.peer()),
        ("unexpected, wildcards", Queue::Unexpected, Rank::ANY),
    ];
    let depths: &[u64] = bench.scaled(&[0, 64, 4096], &[0, 4, 16, 64, 256, 1024, 4096]);
    let mut samples = Vec::new();
    for (case, queue, source) in cases {
        for &depth in depths {
            let seconds = latency_past(bench, queue, depth, source)?;
            samples.push(Sample::new(
                Metric::MatchingLatency,
                case,
                Some(depth),
                seconds,
            ));
        }
    }
    Ok(samples)
}

/// Starts one half of `depth` transfers each way, times a ping-pong, and starts the other half.
fn latency_past(bench: Bench<'_>, queue: Queue, depth: u64, source: Rank) -> Result<f64> {
    let (sent, mut received): (Vec<u64>, _) = ((1..=depth).collect(), vec![0; depth as usize]);
    let tags = || (FIRST_TAG..).map(Tag);
    let seconds = bench.world.scope(|scope| {
        let mut sends = sent
            .chunks(1)
            .zip(tags())
            .map(|(item, tag)| scope.send(item, bench.peer(), tag).map(drop));
        let mut receives = received
            .chunks_mut(1)
            .zip(tags())
            .map(|(item, tag)| scope.receive(item, source, tag).map(drop));
        match queue {
            Queue::Posted => receives.try_for_each(|started| started)?,
            Queue::Unexpected => sends.try_for_each(|started| started)?,
        }
        let seconds = bench.ping_pong(&mut Buffers::new(SMALL), SMALL, source);
        // The peer's queue must last until it has been timed too.
        bench.world.barrier()?;
        receives.chain(sends).try_for_each(|started| started)?;
        Ok(seconds)
    })?;
    ensure!(
        received == sent,
        "a queued message reached the wrong receive"
    );
    seconds
}
