//! The time of a barrier, a broadcast, an all-reduce and an all-to-all.

use anyhow::{Result, ensure};
use mpi_shim::{Op, Rank};

use super::Sample;
use super::bench::{Bench, Buffers};
use crate::catalogue::Metric;

/// The most bytes that a rank sends in one all-to-all, so that a large job leaves out large sizes.
const MOST_TO_ALL: usize = 16 << 20;

pub fn all(bench: Bench<'_>) -> Result<Vec<Sample>> {
    let barrier = bench.time(|| Ok(bench.world.barrier()?))?;
    let mut samples = vec![Sample::new(Metric::BarrierTime, "", None, barrier)];
    let powers: &[u32] = bench.scaled(&[3, 10, 16], &[3, 7, 10, 13, 16, 20]);
    for size in powers.iter().map(|power| 1 << power) {
        let mut add = |metric, time| samples.push(Sample::new(metric, "", Some(size as u64), time));
        add(Metric::BroadcastTime, broadcast(bench, size)?);
        add(Metric::AllReduceTime, all_reduce(bench, size)?);
        if size * bench.world.size() <= MOST_TO_ALL {
            add(Metric::AllToAllTime, all_to_all(bench, size)?);
        }
    }
    Ok(samples)
}

/// A root that stayed would run ahead, and the loop would measure a rate.
fn broadcast(bench: Bench<'_>, size: usize) -> Result<f64> {
    let mut roots = (0..bench.world.size() as i32).cycle().map(Rank);
    Buffers::new(size).checked(size, true, |pattern, data| {
        if bench.leads() {
            data.copy_from_slice(pattern);
        }
        bench.time(|| {
            Ok(bench
                .world
                .broadcast(data, roots.next().unwrap_or(Rank(0)))?)
        })
    })
}

fn all_reduce(bench: Bench<'_>, size: usize) -> Result<f64> {
    let (count, ranks) = ((size / size_of::<u64>()) as u64, bench.world.size() as u64);
    let own = Vec::from_iter((0..count).map(|index| index + bench.rank() as u64));
    let mut sums = vec![0; own.len()];
    let seconds = bench.time(|| Ok(bench.world.all_reduce(&own, &mut sums, Op::Sum)?))?;
    let right = (0..count).map(|index| ranks * index + ranks * (ranks - 1) / 2);
    ensure!(
        right.eq(sums),
        "an all-reduce of {size} bytes gave a wrong sum"
    );
    Ok(seconds)
}

fn all_to_all(bench: Bench<'_>, size: usize) -> Result<f64> {
    let (me, peers) = (bench.rank(), 0..bench.world.size());
    let block = |from: usize, to: usize| vec![from << 16 | to; size / size_of::<usize>()];
    let outgoing = Vec::from_iter(peers.clone().flat_map(|peer| block(me, peer)));
    let mut incoming = vec![usize::MAX; outgoing.len()];
    let seconds = bench.time(|| Ok(bench.world.all_to_all(&outgoing, &mut incoming)?))?;
    let right = peers.flat_map(|peer| block(peer, me));
    ensure!(
        right.eq(incoming),
        "an all-to-all of {size} bytes delivered wrong data"
    );
    Ok(seconds)
}
