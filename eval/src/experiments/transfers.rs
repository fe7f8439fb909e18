//! Put and get against send and receive. Rank 0 starts each transfer, and waits for its end.

use anyhow::Result;
use mpi_shim::{Counters, Op, Window};

use super::Sample;
use super::bench::{Bench, Buffers, DATA};
use crate::catalogue::{Metric, SMALL, TWO_SIDED};

const LARGE: usize = 1 << 20;
const SIZES: [usize; 3] = [SMALL, 64 << 10, LARGE];
/// How many transfers the counts are a mean of.
const COUNTED: u32 = 4;

/// What one transfer of some size takes, over both ranks.
struct Cost {
    seconds: f64,
    copied_bytes: f64,
    requests: f64,
    registrations: f64,
}

pub fn send_receive(bench: Bench<'_>) -> Result<Vec<Sample>> {
    let (world, peer, mut buffers) = (bench.world, bench.peer(), Buffers::new(LARGE));
    samples(TWO_SIDED, |size| {
        buffers.checked(size, !bench.leads(), |outgoing, incoming| {
            cost(bench, || {
                if bench.leads() {
                    world.send(outgoing, peer, DATA)?;
                    Ok(bench.await_signal()?)
                } else {
                    world.receive(incoming, peer, DATA)?;
                    Ok(bench.signal()?)
                }
            })
        })
    })
}

pub fn put_and_get(bench: Bench<'_>) -> Result<Vec<Sample>> {
    let (peer, mut buffers) = (bench.peer(), Buffers::new(LARGE));
    let window = Window::<u8>::allocate(bench.world, LARGE)?;
    let put = samples("put", |size| {
        buffers.checked(size, !bench.leads(), |outgoing, incoming| {
            let cost = window.lock_all(|epoch| {
                Ok(cost(bench, || {
                    if bench.leads() {
                        epoch.put(peer, 0, outgoing)?;
                        epoch.flush(peer)?;
                    }
                    Ok(())
                }))
            })?;
            window.read(0, incoming)?;
            bench.world.barrier()?;
            cost
        })
    })?;
    let get = samples("get", |size| {
        buffers.checked(size, bench.leads(), |outgoing, incoming| {
            window.write(0, outgoing)?;
            bench.world.barrier()?;
            window.lock_all(|epoch| {
                Ok(cost(bench, || {
                    if bench.leads() {
                        epoch.read(peer, 0, incoming)?;
                    }
                    Ok(())
                }))
            })?
        })
    })?;
    window.free()?;
    Ok(put.into_iter().chain(get).collect())
}

fn samples(case: &str, cost: impl FnMut(usize) -> Result<Cost>) -> Result<Vec<Sample>> {
    let costs = SIZES.into_iter().map(cost).collect::<Result<Vec<_>>>()?;
    let bandwidths = SIZES
        .iter()
        .zip(&costs)
        .map(|(&size, cost)| size as f64 / cost.seconds);
    let (small, large) = (&costs[0], &costs[SIZES.len() - 1]);
    // Rounding drops the few bytes of the collectives around the count.
    let copies = (1e3 * large.copied_bytes / LARGE as f64).round() / 1e3;
    let values = [
        (Metric::TransferBandwidth, bandwidths.fold(0.0, f64::max)),
        (Metric::TransferTime, small.seconds),
        (Metric::CopiesPerByte, copies),
        (Metric::RequestsPerTransfer, large.requests),
        (Metric::RegistrationsPerTransfer, large.registrations),
    ];
    Ok(values
        .map(|(metric, value)| Sample::new(metric, case, None, value))
        .into())
}

fn cost(bench: Bench<'_>, mut transfer: impl FnMut() -> Result<()>) -> Result<Cost> {
    let (world, seconds) = (bench.world, bench.time(&mut transfer)?);
    let mut count = |transfers| -> Result<Counters> {
        let before = world.counters();
        world.barrier()?;
        (0..transfers).try_for_each(|_| transfer())?;
        world.barrier()?;
        Ok(world.counters().since(&before))
    };
    let barriers = count(0)?;
    let counted = count(COUNTED)?.since(&barriers);
    let mean = |count: u64| world.all_reduce_value(count as f64 / f64::from(COUNTED), Op::Sum);
    Ok(Cost {
        seconds,
        copied_bytes: mean(counted.copied_bytes)?,
        requests: mean(counted.wire_messages())?,
        registrations: mean(counted.registrations)?,
    })
}
