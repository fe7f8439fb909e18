//! One workload under a pairwise covering of the links and mappings.

use std::sync::LazyLock;

use mpi_shim::settings::{Check, TABLE};
use mpi_shim::{Communicator, Op, Rank, Result, Settings, Tag, run_threads};
use testkit::Run;

const AXES: [&str; 5] = ["eager", "rendezvous", "rma", "progress", "link"];
const COVERING: [[&str; 5]; 14] = [
    ["send", "read", "native", "hybrid", "shm"],
    ["send", "write", "message", "poll", "tcp"],
    ["send", "copy", "server", "thread", "tcp"],
    ["write", "read", "message", "thread", "shm"],
    ["write", "write", "server", "hybrid", "shm"],
    ["write", "copy", "native", "poll", "tcp"],
    ["datagram", "read", "server", "poll", "shm"],
    ["datagram", "write", "native", "thread", "tcp"],
    ["datagram", "copy", "message", "hybrid", "tcp"],
    ["send", "copy", "message", "poll", "shm"],
    ["write", "read", "native", "hybrid", "tcp"],
    ["send", "write", "shared", "thread", "shm"],
    ["write", "read", "shared", "hybrid", "tcp"],
    ["datagram", "copy", "shared", "poll", "shm"],
];

fn in_segments() -> Settings {
    crate::mpi_settings().with_segment_size(200_000)
}

/// Noise whose period is a prime, so that no misplaced packet or segment can pass for the right one.
fn pattern(seed: usize, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut period = vec![0; 10_007];
        fastrand::Rng::with_seed(1).fill(&mut period);
        period.repeat(1000)
    });
    &NOISE[seed..][..len]
}

/// Messages around every limit go round a ring, before and after their receives are posted.
fn sizes(world: &Communicator, next: Rank, previous: Rank) -> Result<()> {
    let (limit, segment) = (world.mapping().eager_limit, world.mapping().segment_size);
    for len in [
        0,
        1,
        47,
        4097,
        limit,
        limit + 1,
        segment,
        2 * segment + 1,
        1 << 20,
    ] {
        let (data, expected) = (
            pattern(world.rank().index(), len),
            pattern(previous.index(), len),
        );
        let (mut early, mut late) = (vec![0; len], vec![0; len]);
        world.scope(|scope| {
            scope.receive(&mut early, previous, Tag(1))?;
            scope.send(data, next, Tag(2))?;
            world.barrier()?;
            world.send_synchronous(data, next, Tag(1))?;
            assert_eq!(world.probe(previous, Tag(2))?.bytes, len);
            world.receive(&mut late, Rank::ANY, Tag(2)).map(drop)
        })?;
        assert!(early == expected && late == expected, "{len} bytes");
    }
    Ok(())
}

/// More messages than any queue holds, short and long mixed, are received last one first.
fn flood(world: &Communicator, next: Rank, previous: Rank) -> Result<()> {
    let len = |index: usize| if index % 100 == 7 { 70_000 } else { index % 90 };
    let messages: Vec<_> = (0..400).map(|index| pattern(index, len(index))).collect();
    world.scope(|scope| {
        for message in &messages {
            scope.send(message, next, Tag(3))?;
        }
        scope.send(&[0_u8], next, Tag(4))?;
        world.receive(&mut [0_u8], previous, Tag(4))?;
        for (index, message) in messages.iter().enumerate() {
            assert!(
                world.receive_vec::<u8>(previous, Tag::ANY)?.0 == *message,
                "message {index}"
            );
        }
        Ok(())
    })
}

fn collectives(world: &Communicator) -> Result<()> {
    let (me, size) = (world.rank().index(), world.size());
    for count in [1, 10_000] {
        let (own, mut sums, mut swapped) = (
            vec![me; count * size],
            vec![0; count * size],
            vec![0; count * size],
        );
        let mut copy = own.clone();
        world.scope(|scope| {
            scope.all_reduce(&own, &mut sums, Op::Sum)?;
            world.all_to_all(&own, &mut swapped)?;
            world.broadcast(&mut copy, Rank(2))
        })?;
        assert!(sums == vec![3; count * size] && copy == vec![2; count * size]);
        assert!(
            swapped
                .chunks(count)
                .enumerate()
                .all(|(rank, block)| block == vec![rank; count])
        );
    }
    Ok(())
}

fn workload(world: &Communicator) -> Result<()> {
    assert_eq!(world.size(), 3);
    let world = &world.split(Some(0), -world.rank().0)?.unwrap();
    let [next, previous] = [1, 2].map(|step| Rank::from((world.rank().index() + step) % 3));
    sizes(world, next, previous)?;
    flood(world, next, previous)?;
    collectives(world)
}

fn passes_under(rows: &[[&str; 5]], base: &Settings) {
    for row in rows {
        println!("{row:?}");
        let mut settings = base.clone();
        AXES.iter()
            .zip(row)
            .for_each(|(axis, value)| settings.set(axis, value).unwrap());
        run_threads(3, &testkit::made_possible(settings), workload).unwrap();
    }
}

#[test]
fn the_workload_passes_under_every_pair_of_choices() {
    passes_under(&COVERING, &in_segments());
}

/// A report would fail the whole process, so it runs in one of its own.
fn passes_the_checker(rows: &[[&str; 5]], base: Settings) {
    match testkit::role() {
        Some(_) => passes_under(rows, &base.with_check(Check::ON)),
        None => _ = testkit::rerun_as("checked").succeeds_within(900),
    }
}

#[test]
fn the_checker_reports_nothing_of_any_scheme() {
    passes_the_checker(&[0, 4, 8].map(|row| COVERING[row]), in_segments());
}

#[test]
#[ignore = "is long"]
fn checked_in_full_under_every_pair_of_choices() {
    passes_the_checker(&COVERING, in_segments());
}

#[test]
#[ignore = "is long"]
fn checked_in_full_under_a_card_model() {
    let modelled = in_segments().with_card("connectx6-roce".into());
    // The card does not place a WRITE in order, which that eager scheme needs.
    let rows = Vec::from_iter(COVERING.into_iter().filter(|row| row[0] != "write"));
    passes_the_checker(&rows, modelled);
}

#[test]
fn the_workload_passes_when_every_message_needs_a_rendezvous() {
    run_threads(3, &in_segments().with_eager_limit(0), workload).unwrap();
}

#[test]
fn the_workload_passes_over_a_link_that_drops_packets() {
    for eager in ["send", "write", "datagram"] {
        println!("{eager}");
        let mut settings = in_segments();
        settings.set("eager", eager).unwrap();
        settings.set("faults", "drop=0.01,seed=7").unwrap();
        run_threads(3, &testkit::made_possible(settings), workload).unwrap();
    }
}

#[test]
fn the_rows_hold_every_pair_of_choices() {
    let values = |axis: usize| {
        let entry = TABLE.iter().find(|entry| entry.name == AXES[axis]).unwrap();
        // The `roce` link takes an address for each rank.
        entry
            .choices
            .iter()
            .filter(|&&value| value != "auto" && value != "roce")
    };
    for (first, second) in
        (0..AXES.len()).flat_map(|second| (0..second).map(move |first| (first, second)))
    {
        for pair in
            values(first).flat_map(|value| values(second).map(move |other| [*value, *other]))
        {
            let mut rows = COVERING.iter();
            assert!(
                rows.any(|row| [row[first], row[second]] == pair),
                "{pair:?}"
            );
        }
    }
}
