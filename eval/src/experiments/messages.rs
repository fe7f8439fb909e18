//! Latency, bandwidth and message rate between two ranks.

use anyhow::Result;

use super::Sample;
use super::bench::{Bench, Buffers, DATA};
use crate::catalogue::{Metric, SMALL};
use crate::plan::ALWAYS_EAGER;
use crate::statistics::half_bandwidth_size;

/// The most sends that are started before any is waited for.
const WINDOW: usize = 64;

fn sizes(bench: Bench<'_>) -> Vec<usize> {
    let powers: &[u32] = bench.scaled(
        &[3, 7, 10, 13, 16, 18, 20],
        &[3, 6, 8, 10, 12, 14, 16, 18, 20, 22],
    );
    powers.iter().map(|power| 1 << power).collect()
}

fn latencies(bench: Bench<'_>, metric: Metric, sizes: &[usize]) -> Result<Vec<Sample>> {
    let mut buffers = Buffers::new(sizes[sizes.len() - 1]);
    let sample = |&size: &usize| {
        let seconds = bench.ping_pong(&mut buffers, size, bench.peer())?;
        Ok(Sample::new(metric, "", Some(size as u64), seconds))
    };
    sizes.iter().map(sample).collect()
}

pub fn latency(bench: Bench<'_>) -> Result<Vec<Sample>> {
    latencies(bench, Metric::Latency, &[vec![0], sizes(bench)].concat())
}

/// Latency at the sizes where either protocol might be the faster.
pub fn crossover(bench: Bench<'_>) -> Result<Vec<Sample>> {
    let powers = (8..=ALWAYS_EAGER.ilog2()).step_by(bench.scaled(2, 1));
    latencies(
        bench,
        Metric::ProtocolLatency,
        &Vec::from_iter(powers.map(|power| 1 << power)),
    )
}

pub fn bandwidth(bench: Bench<'_>) -> Result<Vec<Sample>> {
    let memory = bench.scaled(4 << 20, 8 << 20);
    let mut buffers = Buffers::new(memory);
    let (mut samples, mut curve) = (Vec::new(), Vec::new());
    for size in sizes(bench) {
        let window = WINDOW.min(memory / size);
        let seconds = buffers.checked(size * window, !bench.leads(), |outgoing, incoming| {
            bench.time(|| stream(bench, outgoing, incoming, size))
        })?;
        let rate = window as f64 / seconds;
        if size == SMALL {
            samples.push(Sample::new(Metric::MessageRate, "", None, rate));
        }
        samples.push(Sample::new(
            Metric::Bandwidth,
            "",
            Some(size as u64),
            rate * size as f64,
        ));
        curve.push((size as f64, rate * size as f64));
    }
    let peak = curve.iter().map(|point| point.1).fold(0.0, f64::max);
    samples.push(Sample::new(Metric::PeakBandwidth, "", None, peak));
    samples.push(Sample::new(
        Metric::HalfBandwidthSize,
        "",
        None,
        half_bandwidth_size(&curve),
    ));
    Ok(samples)
}

/// Moves one window of messages of `size` bytes from rank 0 to rank 1.
fn stream(bench: Bench<'_>, outgoing: &[u8], incoming: &mut [u8], size: usize) -> Result<()> {
    let peer = bench.peer();
    if bench.leads() {
        bench.world.scope(|scope| {
            outgoing
                .chunks(size)
                .try_for_each(|part| scope.send(part, peer, DATA).map(drop))
        })?;
        Ok(bench.await_signal()?)
    } else {
        bench.world.scope(|scope| {
            incoming
                .chunks_mut(size)
                .try_for_each(|part| scope.receive(part, peer, DATA).map(drop))
        })?;
        Ok(bench.signal()?)
    }
}
