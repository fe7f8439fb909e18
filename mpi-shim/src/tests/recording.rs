//! Records real jobs, and replays them on a card so slow that only its costs count: a prediction is
//! then the number of trips on the job's longest path, however the ranks were scheduled.

use cards::{Card, Costs, Range, Verb};
use replay::{Record, Run};
use settings::{Eager, Link, Progress, Registration, Rendezvous, Rma, Settings};

use crate::{Communicator, Op, Rank, Result, Tag, Window, run_threads};

const CARD: &str = "connectx6-ib";
/// The seconds of one trip, and of a registration where that is what is counted.
const TRIP: f64 = 1e4;
const LONG: usize = 1 << 18;

fn modelled() -> Settings {
    Settings::default()
        .with_device("soft0".into())
        .with_card(CARD.into())
}

fn card(latency: f64, registration: f64) -> Card {
    let range = |verbs: &[Verb], trips: f64| Range {
        verbs: verbs.into(),
        latency_us: trips * latency * 1e6,
        ..Range::default()
    };
    let costs = Costs {
        registration_us: registration * 1e6,
        range: vec![
            range(&[Verb::Send, Verb::Write, Verb::Datagram], 1.0),
            range(&[Verb::Read, Verb::Atomic], 2.0),
        ],
        ..Costs::default()
    };
    let mut card = Card::load(CARD).unwrap();
    card.costs = Some(costs);
    card
}

fn replay_on(
    card: &Card,
    (ranks, settings): (usize, &Settings),
    work: impl Fn(&Communicator) -> Result<()> + Sync,
) -> Run {
    let folder = tempfile::tempdir().unwrap();
    run_threads(
        ranks,
        &settings.clone().with_record(folder.path().into()),
        work,
    )
    .unwrap();
    let record = Record::open(folder.path()).unwrap();
    let (measured, predicted) = (record.measured(&mut ()), record.predict(card, &mut ()));
    assert_eq!(
        measured.unwrap().traffic,
        predicted.as_ref().unwrap().traffic
    );
    predicted.unwrap()
}

fn replay(
    ranks: usize,
    settings: &Settings,
    work: impl Fn(&Communicator) -> Result<()> + Sync,
) -> Run {
    replay_on(&card(TRIP, 0.0), (ranks, settings), work)
}

fn trips(seconds: f64) -> u32 {
    (seconds / TRIP).round() as u32
}

/// The trips in all ranks' calls of `name`.
fn trips_in(run: &Run, name: &str) -> u32 {
    trips(run.calls.iter().find(|it| it.name == name).unwrap().seconds)
}

fn one_message(len: usize) -> impl Fn(&Communicator) -> Result<()> {
    move |world| match world.rank() {
        Rank(0) => world.send(&vec![1u8; len], Rank(1), Tag(0)),
        _ => world
            .receive(&mut vec![0u8; len], Rank(0), Tag(0))
            .map(drop),
    }
}

fn ping_pong(world: &Communicator) -> Result<()> {
    let (peer, mut ball) = (Rank(1 - world.rank().0), [0u8; 8]);
    for turn in 0..20 {
        match turn % 2 == world.rank().0 {
            true => world.send(&ball, peer, Tag(0))?,
            false => drop(world.receive(&mut ball, peer, Tag(0))?),
        }
    }
    Ok(())
}

#[test]
fn a_short_message_takes_one_trip_under_every_eager_mapping_and_progress() {
    for (eager, progress) in [
        (Eager::Write, Progress::Hybrid),
        (Eager::Send, Progress::Thread),
        (Eager::Datagram, Progress::Poll),
    ] {
        let run = replay(
            2,
            &modelled().with_eager(eager).with_progress(progress),
            ping_pong,
        );
        assert_eq!(trips(run.seconds), 20, "{eager}");
        assert_eq!((run.traffic[0].messages, run.traffic[0].bytes), (10, 80));
        assert_eq!((&*run.calls[0].name, run.calls[0].count), ("MPI_Recv", 20));
    }
}

#[test]
fn recording_changes_neither_the_packets_nor_their_kind() {
    let counts = |settings: &Settings| {
        let count = |world: &Communicator| {
            ping_pong(world)?;
            let all = world.counters();
            Ok([
                all.eager_messages,
                all.rendezvous_messages,
                all.sends,
                all.wire_bytes,
            ])
        };
        run_threads(2, settings, count).unwrap()
    };
    let settings = modelled()
        .with_eager(Eager::Send)
        .with_progress(Progress::Poll);
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(
        counts(&settings),
        counts(&settings.clone().with_record(folder.path().into()))
    );
}

#[test]
fn a_long_message_takes_the_trips_of_its_rendezvous() {
    for (rendezvous, sender, receiver) in [
        (Rendezvous::Read, 4, 3),
        (Rendezvous::Write, 4, 5),
        (Rendezvous::Copy, 2, 3),
    ] {
        let run = replay(
            2,
            &modelled().with_rendezvous(rendezvous),
            one_message(LONG),
        );
        let found = (trips_in(&run, "MPI_Send"), trips_in(&run, "MPI_Recv"));
        assert_eq!(found, (sender, receiver), "{rendezvous}");
        assert_eq!(
            (run.traffic[0].messages, run.traffic[0].bytes),
            (1, LONG as u64)
        );
    }
}

#[test]
fn both_sides_wait_for_both_registrations_of_a_rendezvous() {
    let settings = modelled().with_registration(Registration::Each);
    let run = replay_on(&card(0.0, TRIP), (2, &settings), one_message(LONG));
    assert_eq!(trips(run.seconds), 2);
    for rank in run.ranks {
        assert_eq!(trips(rank.waiting.registration), 2);
    }
}

#[test]
fn a_collective_takes_the_rounds_of_its_algorithm_whether_or_not_it_blocks() {
    let blocking = replay(4, &modelled(), |world| {
        world.all_reduce_value(1, Op::Sum).map(drop)
    });
    let started = replay(4, &modelled(), |world| {
        let mut sum = [0];
        world.scope(|scope| scope.all_reduce(&[1], &mut sum, Op::Sum).map(drop))
    });
    assert_eq!([blocking, started].map(|run| trips(run.seconds)), [2, 2]);
}

#[test]
fn a_get_takes_a_round_trip_and_a_long_one_by_message_a_rendezvous_more() {
    for (rma, len, each) in [
        (Rma::Native, 8, 2),
        (Rma::Native, LONG, 2),
        (Rma::Message, 8, 2),
        (Rma::Message, LONG, 4),
    ] {
        let run = replay(2, &modelled().with_rma(rma), |world| {
            let window = Window::<u8>::allocate(world, len)?;
            window.fence(|epoch| match world.rank() {
                Rank(0) => (0..3).try_for_each(|_| epoch.read(Rank(1), 0, &mut vec![0; len])),
                _ => Ok(()),
            })?;
            window.free()
        });
        assert_eq!(trips_in(&run, "MPI_Get"), 3 * each, "{rma}, {len} bytes");
    }
}

#[test]
fn loads_and_stores_on_a_mapped_window_are_in_the_matrix_and_the_sizes() {
    let settings = Settings::default().with_device("soft0".into());
    let run = replay(
        2,
        &settings.with_link(Link::Shm).with_rma(Rma::Shared),
        |world| {
            let window = Window::<u8>::allocate(world, LONG)?;
            window.fence(|epoch| match world.rank() {
                Rank(0) => (0..3).try_for_each(|_| epoch.read(Rank(1), 0, &mut vec![0; LONG])),
                _ => Ok(()),
            })?;
            let (counters, gets) = (world.counters(), 3 * u64::from(world.rank() == Rank(0)));
            assert_eq!(
                [counters.message_sizes[19], counters.one_sided_sizes[19]],
                [gets; 2]
            );
            window.free()
        },
    );
    let long = |from: usize| run.traffic[from].bytes / LONG as u64;
    assert_eq!([long(0), long(1)], [0, 3]);
}

#[test]
fn contended_accumulates_and_atomics_replay_under_every_one_sided_mapping() {
    for (rma, ranks_per_host) in [
        (Rma::Native, 1),
        (Rma::Message, 1),
        (Rma::Server, 4),
        (Rma::Auto, 2),
    ] {
        let settings = modelled()
            .with_rma(rma)
            .with_ranks_per_host(ranks_per_host.try_into().unwrap());
        let run = replay(3, &settings, |world| {
            let window = Window::<i64>::allocate(world, 4096)?;
            window.lock_all(|epoch| {
                (0..5).try_for_each(|_| {
                    epoch.fetch_and_op(Rank(0), 0, 1, Op::Sum)?;
                    epoch.update(Rank(2), 0, &[1; 4096], Op::Sum)?;
                    epoch.flush(Rank(2))
                })
            })?;
            window.free()
        });
        let fetches = run.calls.iter().find(|it| it.name == "MPI_Fetch_and_op");
        assert_eq!(fetches.unwrap().count, 15);
        assert_eq!(
            trips(run.seconds) >= 20,
            ranks_per_host < 4,
            "{rma}: {run:?}"
        );
    }
}

#[test]
fn a_probe_that_spins_on_any_source_waits_for_its_message_and_is_warned_of() {
    let run = replay(2, &modelled(), |world| {
        while world.rank() == Rank(1) && world.try_probe(Rank::ANY, Tag(0))?.is_none() {}
        one_message(8)(world)
    });
    assert_eq!(
        (trips_in(&run, "MPI_Iprobe"), trips_in(&run, "MPI_Recv")),
        (1, 0)
    );
    assert!(
        run.warnings.iter().any(|it| it.contains("MPI_ANY_SOURCE")),
        "{run:?}"
    );
}
