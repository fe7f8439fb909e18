//! How much of a large transfer hides behind computation. Rank 0 computes, and rank 1 waits.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use mpi_shim::Rank;
use nix::time::ClockId;

use super::Sample;
use super::bench::{Bench, Buffers, DATA};
use crate::catalogue::{BUSY_RECEIVER, BUSY_SENDER, Metric, SMALL};
use crate::statistics::Estimate;

/// The bytes in each transfer.
pub const OVERLAP_SIZE: usize = 1 << 20;
/// How many times as long as the transfer the computation takes.
const COMPUTATION: f64 = 4.0;
/// The pieces of the computation; a rank that tests does so after each.
const PIECES: u32 = 16;

/// What rank 0 does.
#[derive(Clone, Copy)]
struct Role {
    receives: bool,
    tests: bool,
}

/// The seconds of one transfer.
#[derive(Clone, Copy)]
struct Times {
    wall: f64,
    /// By the clock and on the CPU, beyond what the computation takes alone.
    lost: f64,
    cpu: f64,
}

struct Outcome {
    alone: f64,
    hidden: f64,
    cpu: f64,
    peer_wait: f64,
}

pub fn by_side(bench: Bench<'_>) -> Result<Vec<Sample>> {
    let cases = [
        (BUSY_SENDER, false, false),
        ("sender, with tests", false, true),
        (BUSY_RECEIVER, true, false),
        ("receiver, with tests", true, true),
    ];
    let (mut buffers, mut samples) = (Buffers::new(OVERLAP_SIZE), Vec::new());
    for (case, receives, tests) in cases {
        let outcome = measure(bench, &mut buffers, Role { receives, tests })?;
        samples.push(Sample::new(Metric::Overlap, case, None, outcome.hidden));
        samples.push(Sample::new(Metric::OverlapCpu, case, None, outcome.cpu));
        samples.push(Sample::new(Metric::PeerWait, case, None, outcome.peer_wait));
    }
    Ok(samples)
}

/// What a progress mode costs small messages.
pub fn latency(bench: Bench<'_>) -> Result<Vec<Sample>> {
    let seconds = bench.ping_pong(&mut Buffers::new(SMALL), SMALL, bench.peer())?;
    Ok(vec![Sample::new(
        Metric::ProgressLatency,
        "",
        None,
        seconds,
    )])
}

pub fn in_segments(bench: Bench<'_>) -> Result<Vec<Sample>> {
    let segments = Some(OVERLAP_SIZE.div_ceil(bench.world.mapping().segment_size) as u64);
    let (mut buffers, mut samples) = (Buffers::new(OVERLAP_SIZE), Vec::new());
    for (case, receives) in [(BUSY_SENDER, false), (BUSY_RECEIVER, true)] {
        let outcome = measure(
            bench,
            &mut buffers,
            Role {
                receives,
                tests: false,
            },
        )?;
        samples.push(Sample::new(
            Metric::SegmentOverlap,
            case,
            segments,
            outcome.hidden,
        ));
        samples.push(Sample::new(
            Metric::SegmentTime,
            case,
            segments,
            outcome.alone,
        ));
    }
    Ok(samples)
}

/// Arithmetic that takes longer if another thread takes the core, unlike a wait for the clock.
fn compute(steps: u64) {
    black_box((0..steps).fold(1.0_f64, |value, _| black_box(value * 0.999 + 0.5)));
}

/// The seconds of one step of [`compute`] with nothing in its way.
fn step_time() -> f64 {
    const STEPS: u64 = 20_000;
    let trial = |_| {
        let start = Instant::now();
        compute(STEPS);
        start.elapsed().as_secs_f64() / STEPS as f64
    };
    Estimate::of(&[(); 5].map(trial)).median
}

fn measure(bench: Bench<'_>, buffers: &mut Buffers, role: Role) -> Result<Outcome> {
    let receives_here = role.receives == bench.leads();
    let mut median = |steps| {
        buffers.checked(OVERLAP_SIZE, receives_here, |outgoing, incoming| {
            let trials =
                (0..bench.scaled(3, 11)).map(|_| transfer(bench, role, steps, outgoing, incoming));
            let trials = trials.collect::<Result<Vec<_>>>()?;
            let of = |time: fn(&Times) -> f64| {
                Estimate::of(&Vec::from_iter(trials.iter().map(time))).median
            };
            Ok(Times {
                wall: of(|it| it.wall),
                lost: of(|it| it.lost),
                cpu: of(|it| it.cpu),
            })
        })
    };
    let alone = median(0)?.wall;
    let step = step_time();
    // On a stalled machine, `alone` may be any length.
    let steps = ((COMPUTATION * alone).min(0.02) / step / f64::from(PIECES)) as u64;
    let busy = median(steps)?;
    let mut peer_wait = [busy.wall];
    bench.world.broadcast(&mut peer_wait, Rank(1))?;
    Ok(Outcome {
        alone,
        hidden: (1.0 - busy.lost / alone).clamp(0.0, 1.0),
        cpu: busy.cpu.max(0.0),
        peer_wait: peer_wait[0],
    })
}

/// One transfer, during which rank 0 computes `steps` in each piece. Signals make sure that the
/// receive is posted first, and that rank 0 is not inside MPI when the message comes.
fn transfer(
    bench: Bench<'_>,
    role: Role,
    steps: u64,
    outgoing: &[u8],
    incoming: &mut [u8],
) -> Result<Times> {
    let (world, peer) = (bench.world, bench.peer());
    let work = |test: &mut dyn FnMut() -> mpi_shim::Result<bool>| {
        let mut finished = !role.tests;
        for _ in 0..PIECES {
            compute(steps);
            finished = finished || test()?;
        }
        Ok(())
    };
    // Timing the same computation just before keeps the processor's changes of pace out.
    let start = Instant::now();
    if bench.leads() {
        work(&mut || Ok(true))?;
    }
    let computation = start.elapsed().as_secs_f64();
    world.barrier()?;
    if bench.leads() {
        bench.await_signal()?;
    } else {
        bench.signal()?;
        if role.receives {
            bench.await_signal()?;
        }
    }
    let cpu_clock = || ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map(Duration::from);
    let (cpu, start) = (cpu_clock()?, Instant::now());
    match (bench.leads(), role.receives) {
        (true, true) => world.scope(|scope| {
            let mut request = scope.receive(incoming, peer, DATA)?;
            bench.signal()?;
            work(&mut || request.test())
        }),
        (true, false) => world.scope(|scope| {
            let mut request = scope.send(outgoing, peer, DATA)?;
            work(&mut || request.test())
        }),
        (false, true) => world.send(outgoing, peer, DATA),
        (false, false) => world.receive(incoming, peer, DATA).map(drop),
    }?;
    let wall = start.elapsed().as_secs_f64();
    Ok(Times {
        wall,
        lost: wall - computation,
        cpu: (cpu_clock()? - cpu).as_secs_f64() - computation,
    })
}
