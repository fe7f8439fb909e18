//! Windows and active messages, with ranks as threads.

mod active;
mod mappings;
mod memory;
mod windows;

use std::num::NonZeroU32;

use settings::{Eager, Link, Progress, Rendezvous, Rma, Settings};

use crate::{Class, Communicator, Rank, Result};

fn on(link: Link, rma: Rma) -> Settings {
    testkit::mpi_settings().with_link(link).with_rma(rma)
}

/// For what holds only of plain `soft0` within a host, wherever the other tests run.
fn on_soft0(link: Link, rma: Rma) -> Settings {
    let settings = Settings::default().with_device("soft0".into());
    settings.with_link(link).with_rma(rma)
}

/// Hosts of two ranks, with `card` between them.
fn on_hosts(card: &str) -> Settings {
    let settings = Settings::default().with_card(card.into());
    settings.with_ranks_per_host(NonZeroU32::new(2).unwrap())
}

/// Each one-sided mapping on each link, among which every value of the other axes occurs; and
/// hosts whose card has no atomics, or atomics that race with the CPU's.
fn every_mapping() -> [Settings; 10] {
    [
        on_hosts("connectx6-ib"),
        on_hosts("e810-iwarp"),
        on(Link::Shm, Rma::Shared),
        on(Link::Shm, Rma::Native),
        on(Link::Tcp, Rma::Native).with_eager(Eager::Write),
        on(Link::Tcp, Rma::Native).with_progress(Progress::Poll),
        on(Link::Shm, Rma::Message)
            .with_rendezvous(Rendezvous::Write)
            .with_progress(Progress::Thread),
        on(Link::Tcp, Rma::Message)
            .with_eager(Eager::Datagram)
            .with_rendezvous(Rendezvous::Copy),
        on(Link::Shm, Rma::Server)
            .with_eager(Eager::Send)
            .with_progress(Progress::Poll),
        on(Link::Tcp, Rma::Server)
            .with_rendezvous(Rendezvous::Read)
            .with_servers(2),
    ]
    .map(testkit::made_possible)
}

fn job<T: Send>(
    size: usize,
    settings: &Settings,
    rank: impl Fn(&Communicator) -> Result<T> + Sync,
) -> Vec<T> {
    println!("{size} ranks with {settings:?}");
    crate::run_threads(size, settings, rank).unwrap()
}

fn under_every_mapping(size: usize, rank: impl Fn(&Communicator) -> Result<()> + Sync) {
    for settings in every_mapping() {
        job(size, &settings, &rank);
    }
}

/// The ranks after and before this one, in a ring.
fn neighbours(world: &Communicator) -> (Rank, Rank) {
    let ahead = |steps| Rank::from((world.rank().index() + steps) % world.size());
    (ahead(1), ahead(world.size() - 1))
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T>, class: Class) {
    assert_eq!(outcome.unwrap_err().class(), class);
}
