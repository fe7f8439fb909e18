//! A hash table with open addressing that is spread over the ranks. Each rank inserts keys of its
//! own, and then looks up its neighbour's.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use mpi_shim::{ActiveMessages, Rank, Window};

use super::Sample;
use super::bench::Bench;
use crate::catalogue::Metric;

/// The slots of each rank, which are never near full.
const SLOTS: usize = 4096;
/// An entry has its key in the low half and its value in the high half. No key is 0.
const EMPTY: u64 = 0;
/// What no entry is.
const UNANSWERED: u64 = u64::MAX;

fn keys(bench: Bench<'_>, rank: usize) -> impl Iterator<Item = u32> {
    let count = bench.scaled(200, 1500);
    (1..=count).map(move |index| (rank % bench.world.size()) as u32 * count + index)
}

fn entry(key: u32) -> u64 {
    u64::from(!key) << 32 | u64::from(key)
}

fn hash(key: u32) -> usize {
    (u64::from(key).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize
}

fn owner(bench: Bench<'_>, key: u32) -> Rank {
    Rank((hash(key) / SLOTS % bench.world.size()) as i32)
}

/// The slots that `key` may be in, in order.
fn slots(key: u32) -> impl Iterator<Item = usize> {
    (0..SLOTS).map(move |step| (hash(key) + step) % SLOTS)
}

fn ends_search(found: u64, key: u32) -> bool {
    found == EMPTY || found as u32 == key
}

/// Times the inserts, `settle` and the look-ups, and checks what was found.
fn measure(
    bench: Bench<'_>,
    case: &str,
    insert: impl FnMut(u32) -> mpi_shim::Result<()>,
    settle: impl FnOnce() -> mpi_shim::Result<()>,
    mut find: impl FnMut(u32) -> mpi_shim::Result<u64>,
) -> Result<Vec<Sample>> {
    let seconds = bench.time_once(|| {
        keys(bench, bench.rank()).try_for_each(insert)?;
        settle()?;
        for key in keys(bench, bench.rank() + 1) {
            ensure!(find(key)? == entry(key), "the hash table lost key {key}");
        }
        Ok(())
    })?;
    let operations = 2 * keys(bench, 0).count() * bench.world.size();
    Ok(vec![Sample::new(
        Metric::HashTableRate,
        case,
        None,
        operations as f64 / seconds,
    )])
}

pub fn by_windows(bench: Bench<'_>) -> Result<Vec<Sample>> {
    let table = Window::<u64>::allocate(bench.world, SLOTS)?;
    let samples = table.lock_all(|epoch| {
        let search = |key, probe: &dyn Fn(Rank, usize) -> mpi_shim::Result<u64>| {
            let mut probes = slots(key).map(|slot| probe(owner(bench, key), slot));
            probes
                .find(|found| !matches!(*found, Ok(found) if !ends_search(found, key)))
                .unwrap_or(Ok(EMPTY))
        };
        let insert = |key| {
            search(key, &|rank, slot| {
                epoch.compare_and_swap(rank, slot, EMPTY, entry(key))
            })
            .map(drop)
        };
        let read = |rank, slot| {
            let mut found = [EMPTY];
            epoch.read(rank, slot, &mut found).map(|()| found[0])
        };
        let settle = || epoch.flush_all().and_then(|()| bench.world.barrier());
        Ok(measure(bench, "swap and get", insert, settle, |key| {
            search(key, &read)
        }))
    })??;
    table.free()?;
    Ok(samples)
}

pub fn by_messages(bench: Bench<'_>) -> Result<Vec<Sample>> {
    const INSERT: u32 = 0;
    const FIND: u32 = 1;
    let messages = ActiveMessages::new(bench.world)?;
    let answer = Arc::new(AtomicU64::new(UNANSWERED));
    let heard = Arc::clone(&answer);
    let on_answer = messages.register(move |message| {
        heard.store(bytemuck::pod_read_unaligned(message.payload()), Relaxed);
    })?;
    let mut table = vec![EMPTY; SLOTS];
    let on_request = messages.register(move |message| {
        let [request, key]: [u32; 2] = bytemuck::pod_read_unaligned(message.payload());
        let slot = slots(key)
            .find(|&slot| ends_search(table[slot], key))
            .expect("the table has room");
        match request {
            INSERT => table[slot] = entry(key),
            _ => message
                .reply(on_answer, &[table[slot]])
                .expect("a short reply is always sent"),
        }
    })?;
    let ask = |request, key| messages.send(owner(bench, key), on_request, &[request, key]);
    let find = |key| {
        ask(FIND, key)?;
        messages.wait_until(|| answer.load(Relaxed) != UNANSWERED)?;
        Ok(answer.swap(UNANSWERED, Relaxed))
    };
    let samples = measure(
        bench,
        "active messages",
        |key| ask(INSERT, key),
        || messages.fence(),
        find,
    )?;
    messages.free()?;
    Ok(samples)
}
