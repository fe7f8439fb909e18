//! What the ranks of a built-in experiment run, and how they get orders and give results.

mod bench;
mod collectives;
mod contraction;
mod halo;
mod hash_table;
mod matching;
mod messages;
mod overlap;
mod transfers;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use anyhow::{Context, Result, ensure};
use mpi_shim::{Communicator, Mapping, Mpi, Op, Rank, Tag};
use serde::{Deserialize, Serialize};

use crate::catalogue::Metric;
use crate::results::distinct;
use bench::Bench;
pub use overlap::OVERLAP_SIZE;

/// The hidden subcommand of `farside` that calls [`run_rank`].
pub const RANK_SUBCOMMAND: &str = "eval-rank";
/// What tells a result from whatever else the ranks and their launcher print.
const MARK: &str = "farside-eval: ";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Workload {
    Probe,
    Messages,
    Crossover,
    Matching,
    Overlap,
    Segments,
    SendReceive,
    PutGet,
    Collectives,
    AlgorithmsByMessages,
    AlgorithmsByWindows,
    Memory,
    /// These two are the halo exchange as a whole program, which times nothing itself.
    HaloByMessages,
    HaloByWindows,
}

/// One value from one run.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub metric: Metric,
    pub case: String,
    pub x: Option<u64>,
    pub value: f64,
}

impl Sample {
    pub fn new(metric: Metric, case: &str, x: Option<u64>, value: f64) -> Self {
        Self {
            metric,
            case: case.into(),
            x,
            value,
        }
    }
}

/// A line that rank 0 prints.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Sample(Sample),
    Setup(Setup),
}

/// Where a job runs, and how.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub device: String,
    pub hosts: usize,
    /// What each setting came to, as `name=value`.
    pub plan: Vec<String>,
}

impl Message {
    pub fn into_sample(self) -> Option<Sample> {
        match self {
            Self::Sample(sample) => Some(sample),
            Self::Setup(_) => None,
        }
    }

    pub fn parse_all(output: &str) -> Result<Vec<Self>> {
        let lines = output.lines().filter_map(|line| line.split_once(MARK));
        let messages: Vec<_> = lines
            .map(|(_, json)| serde_json::from_str(json))
            .collect::<Result<_, _>>()?;
        ensure!(!messages.is_empty(), "the ranks printed no result");
        Ok(messages)
    }
}

/// What the ranks of one job are to do.
#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    pub workload: Workload,
    pub ranks: usize,
    pub quick: bool,
}

/// Runs one rank of the job that `order`, the argument of [`RANK_SUBCOMMAND`], describes.
pub fn run_rank(order: &str) -> Result<()> {
    let order: Order =
        serde_json::from_str(order).context("this command is for `farside eval` to run")?;
    let mpi = Mpi::init()?;
    let world = mpi.world();
    ensure!(
        world.size() == order.ranks,
        "this rank's job has {} ranks, not {}; does the launcher serve PMI-1?",
        world.size(),
        order.ranks
    );
    let bench = Bench {
        world: &world,
        quick: order.quick,
    };
    if let Workload::HaloByMessages | Workload::HaloByWindows = order.workload {
        // The check is no part of the time between `MPI_Init` and `MPI_Finalize`.
        let solution = halo::solve(bench, order.workload == Workload::HaloByWindows)?;
        mpi.finalize()?;
        return solution.check();
    }
    let messages = perform(bench, order.workload)?;
    for message in messages.iter().filter(|_| world.rank() == Rank(0)) {
        println!("{MARK}{}", serde_json::to_string(message)?);
    }
    Ok(mpi.finalize()?)
}

type Step = fn(Bench<'_>) -> Result<Vec<Sample>>;

fn perform(bench: Bench<'_>, workload: Workload) -> Result<Vec<Message>> {
    let steps: &[Step] = match workload {
        Workload::Probe => return Ok(vec![Message::Setup(setup(bench.world)?)]),
        Workload::HaloByMessages | Workload::HaloByWindows => &[],
        Workload::Messages => &[messages::latency, messages::bandwidth],
        Workload::Crossover => &[messages::crossover],
        Workload::Matching => &[matching::past_queues],
        Workload::Overlap => &[overlap::by_side, overlap::latency],
        Workload::Segments => &[overlap::in_segments],
        Workload::SendReceive => &[transfers::send_receive],
        Workload::PutGet => &[transfers::put_and_get],
        Workload::Collectives => &[collectives::all],
        Workload::AlgorithmsByMessages => &[
            halo::by_messages,
            contraction::by_messages,
            hash_table::by_messages,
        ],
        Workload::AlgorithmsByWindows => &[
            halo::by_windows,
            contraction::by_windows,
            hash_table::by_windows,
        ],
        Workload::Memory => &[memory],
    };
    let samples = steps
        .iter()
        .map(|step| step(bench))
        .collect::<Result<Vec<_>>>()?;
    Ok(samples.into_iter().flatten().map(Message::Sample).collect())
}

fn setup(world: &Communicator) -> Result<Setup> {
    let host =
        BuildHasherDefault::<DefaultHasher>::new().hash_one(nix::sys::utsname::uname()?.nodename());
    let mut hosts = vec![0; world.size()];
    world.all_gather(&[host], &mut hosts)?;
    Ok(Setup {
        device: world.device_name().into(),
        hosts: distinct(hosts).len(),
        plan: plan_of(world.mapping()),
    })
}

/// Each setting in `mapping`, as `name=value`.
pub fn plan_of(mapping: Mapping) -> Vec<String> {
    let mut plan = vec![
        format!("eager={}", mapping.eager),
        format!("rendezvous={}", mapping.rendezvous),
        format!("rma={}", mapping.rma),
        format!("progress={}", mapping.progress),
        format!("registration={}", mapping.registration),
        format!("eager-limit={}", mapping.eager_limit),
        format!("segment-size={}", mapping.segment_size),
    ];
    plan.extend((mapping.servers > 0).then(|| format!("servers={}", mapping.servers)));
    if let Some((eager, rendezvous)) = mapping.within_host {
        plan.push(format!("eager-within-a-host={eager}"));
        plan.push(format!("rendezvous-within-a-host={rendezvous}"));
    }
    plan
}

/// What a rank holds once it has exchanged a message with every other.
fn memory(bench: Bench<'_>) -> Result<Vec<Sample>> {
    let (world, me, size) = (bench.world, bench.rank(), bench.world.size());
    let (own, mut heard) = ([me], vec![me; size]);
    world.scope(|scope| {
        for (peer, slot) in heard
            .chunks_mut(1)
            .enumerate()
            .filter(|(peer, _)| *peer != me)
        {
            scope.receive(slot, peer.into(), Tag(0))?;
            scope.send(&own, peer.into(), Tag(0))?;
        }
        Ok(())
    })?;
    ensure!(heard.into_iter().eq(0..size), "rank {me} got wrong data");
    let counters = world.counters();
    let most = |(metric, count): (Metric, u64)| {
        let count = world.all_reduce_value(count, Op::Max)?;
        Ok(Sample::new(metric, "", Some(size as u64), count as f64))
    };
    [
        (Metric::QueuePairs, counters.queue_pairs),
        (Metric::BufferMemory, counters.buffer_bytes),
    ]
    .into_iter()
    .map(most)
    .collect()
}
