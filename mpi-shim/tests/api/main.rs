//! The safe API as a user sees it, with ranks as threads.

mod collectives;
mod examples;
mod mappings;
mod mismatches;
mod scopes;

use mpi_shim::{Class, Communicator, Rank, Result, run_threads};
use testkit::mpi_settings;

fn job<T: Send>(size: usize, rank: impl Fn(&Communicator) -> Result<T> + Sync) -> Vec<T> {
    run_threads(size, &mpi_settings(), rank).unwrap()
}

/// The other rank of two.
fn peer(world: &Communicator) -> Rank {
    Rank(1 - world.rank().0)
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, class: Class) {
    assert_eq!(outcome.err().map(|error| error.class()), Some(class));
}

#[test]
fn a_rank_that_fails_ends_the_job_with_its_own_error() {
    let outcome = run_threads(3, &mpi_settings(), |world| match world.rank() {
        Rank(1) => world.send(&[0_u8], Rank(3), mpi_shim::Tag(0)),
        _ => world.barrier(),
    });
    assert_eq!(
        outcome.unwrap_err().to_string(),
        "there is no rank 3 in a group of 3"
    );
}

#[test]
fn the_ranks_of_one_host_stay_together_and_in_order() {
    for (per_host, expected) in [(3, [(0, 3), (1, 3), (2, 3)]), (2, [(0, 2), (1, 2), (0, 1)])] {
        let settings = mpi_settings().with_ranks_per_host(per_host.try_into().unwrap());
        let places = run_threads(3, &settings, |world| {
            let host = world.split_by_host()?;
            Ok((host.rank().0, host.size()))
        });
        assert_eq!(places.unwrap(), expected);
    }
}

#[test]
fn a_communicator_that_outlives_its_job_only_fails() {
    let world = job(2, |world| Ok(world.clone())).remove(0);
    assert_fails(world.barrier(), Class::Other);
    assert_fails(world.send(&[1_u8], Rank(1), mpi_shim::Tag(0)), Class::Other);
    let mut room = [0_u8];
    assert_fails(
        world.scope(|scope| {
            scope
                .receive(&mut room, Rank(1), mpi_shim::Tag(0))
                .map(drop)
        }),
        Class::Other,
    );
}

testkit::under_every_card!("--skip examples");
