//! The counters show that each mapping is what it says.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::*;
use crate::{Counters, Epoch, Op, Window};

const MEGABYTE: usize = 1 << 17;

#[derive(Clone, Copy)]
enum Kind {
    Allocated(usize),
    Created(usize),
}

/// What each of two ranks counts while rank 0 runs `work` on rank 1 and flushes.
fn count(
    settings: &Settings,
    kind: Kind,
    work: impl Fn(&Epoch<u64>) -> Result<()> + Sync,
) -> [Counters; 2] {
    let counted = job(2, settings, |world| {
        let window = match kind {
            Kind::Allocated(len) => Window::allocate(world, len)?,
            Kind::Created(len) => Window::create(world, vec![0; len])?,
        };
        let counted = window.lock_all(|epoch| {
            // The first operation takes the lock, and connects.
            epoch.read(Rank(1), 0, &mut [0])?;
            let before = world.counters();
            world.barrier()?;
            if world.rank() == Rank(1) {
                return world.barrier().map(|()| world.counters().since(&before));
            }
            let before = world.counters();
            work(epoch)?;
            epoch.flush(Rank(1))?;
            let counted = world.counters().since(&before);
            world.barrier().map(|()| counted)
        })?;
        window.free().map(|()| counted)
    });
    counted.try_into().unwrap()
}

fn carriers(counters: &Counters) -> [u64; 3] {
    [
        counters.rma_native,
        counters.rma_message,
        counters.rma_server,
    ]
}

fn put_and_get(len: usize) -> impl Fn(&Epoch<u64>) -> Result<()> {
    move |epoch| {
        epoch.write(Rank(1), 0, &vec![1; len])?;
        epoch.read(Rank(1), 0, &mut vec![0; len])
    }
}

#[test]
fn a_native_put_is_a_write_and_a_get_is_a_read_with_no_copy() {
    for link in [Link::Shm, Link::Tcp] {
        for kind in [Kind::Allocated(MEGABYTE), Kind::Created(MEGABYTE)] {
            // With rings, a waiter's request to be woken would count as a WRITE too.
            let mut settings = on_soft0(link, Rma::Native);
            settings.eager = settings::Eager::Send;
            let [origin, target] = count(&settings, kind, put_and_get(MEGABYTE));
            assert_eq!(carriers(&origin), [2, 0, 0]);
            assert_eq!(
                (origin.writes, origin.reads, origin.active_messages),
                (1, 1, 0)
            );
            assert_eq!(
                (
                    origin.copied_bytes,
                    target.copied_bytes,
                    target.active_messages
                ),
                (0, 0, 0)
            );
        }
    }
}

#[test]
fn a_shared_operation_asks_nothing_of_the_device() {
    let [origin, target] = count(
        &on_soft0(Link::Shm, Rma::Shared),
        Kind::Allocated(100),
        |epoch| {
            put_and_get(100)(epoch)?;
            epoch.update(Rank(1), 0, &[1; 100], Op::Sum)?;
            epoch.compare_and_swap(Rank(1), 0, 0, 1)?;
            epoch.fetch_and_op(Rank(1), 0, 1, Op::Sum).map(drop)
        },
    );
    assert_eq!((origin.rma_shared, carriers(&origin)), (5, [0; 3]));
    assert_eq!(
        (origin.reads, origin.atomics, origin.active_messages),
        (0, 0, 0)
    );
    assert_eq!((origin.payload_bytes, target.active_messages), (0, 0));
}

#[test]
fn a_window_that_spans_hosts_is_mapped_within_each_and_has_all_its_atomics_in_the_card() {
    job(3, &on_hosts("connectx6-ib"), |world| {
        let window = Window::<u64>::allocate(world, 2)?;
        window.lock_all(|epoch| {
            for rank in (0..3).map(Rank) {
                epoch.read(rank, 1, &mut [0])?;
                let (before, is_here) = (world.counters(), rank.0 / 2 == world.rank().0 / 2);
                epoch.read(rank, 1, &mut [0])?;
                epoch.fetch_and_op(rank, 0, 1, Op::Sum)?;
                let used = world.counters().since(&before);
                assert_eq!((used.rma_shared, used.atomics), (is_here.into(), 1));
            }
            Ok(())
        })?;
        window.free()
    });
}

#[test]
fn what_cannot_be_mapped_goes_as_under_native() {
    for (link, kind) in [
        (Link::Shm, Kind::Created(8)),
        (Link::Tcp, Kind::Allocated(8)),
    ] {
        let [origin, _] = count(&on(link, Rma::Shared), kind, put_and_get(8));
        assert_eq!((origin.rma_shared, carriers(&origin)), (0, [2, 0, 0]));
    }
}

#[test]
fn auto_shares_memory_unless_something_has_to_see_the_traffic() {
    let (auto, folder) = (|link| on_soft0(link, Rma::Auto), testkit::scratch());
    for (settings, expected) in [
        (auto(Link::Auto), Rma::Shared),
        (auto(Link::Tcp), Rma::Native),
        (
            auto(Link::Auto).with_faults("delay=1us".parse().unwrap()),
            Rma::Native,
        ),
        (
            auto(Link::Auto).with_pcap(folder.path().join("capture")),
            Rma::Native,
        ),
    ] {
        assert_eq!(
            job(2, &settings, |world| Ok(world.mapping().rma)),
            [expected; 2]
        );
        let [origin, _] = count(&settings, Kind::Allocated(8), put_and_get(8));
        assert_eq!(origin.rma_shared > 0, expected == Rma::Shared);
    }
}

#[test]
fn a_long_accumulate_is_one_operation_in_many_messages() {
    let add = |epoch: &Epoch<u64>| epoch.update(Rank(1), 0, &vec![1; MEGABYTE], Op::Sum);
    let [origin, _] = count(&on(Link::Shm, Rma::Message), Kind::Created(MEGABYTE), add);
    assert_eq!(carriers(&origin), [0, 1, 0]);
    // Entry 17 counts messages of up to 128 KiB less a byte.
    assert!(
        origin.message_sizes[18..].iter().all(|&count| count == 0),
        "{origin:?}"
    );
}

#[test]
fn a_native_counter_is_one_atomic() {
    for link in [Link::Shm, Link::Tcp] {
        let add = |epoch: &Epoch<u64>| epoch.fetch_and_op(Rank(1), 0, 1, Op::Sum).map(drop);
        // With rings, a rank that falls asleep would WRITE a request to be woken.
        let settings = on_soft0(link, Rma::Native).with_eager(settings::Eager::Send);
        let [origin, _] = count(&settings, Kind::Allocated(1), add);
        assert_eq!((origin.atomics, origin.wire_messages()), (1, 1));
    }
}

#[test]
fn a_native_accumulate_is_a_message_where_the_targets_cpu_would_work_anyway() {
    let add = |epoch: &Epoch<u64>| epoch.update(Rank(1), 0, &[1; 100], Op::Sum);
    // With rings, a waiter's request to be woken would count as a WRITE too.
    let settings = on_soft0(Link::Shm, Rma::Native).with_eager(Eager::Send);
    let [origin, _] = count(&settings, Kind::Allocated(100), add);
    assert_eq!(
        (
            origin.atomics,
            origin.reads,
            origin.writes,
            origin.active_messages
        ),
        (2, 1, 1, 0)
    );
    let [origin, _] = count(&on_soft0(Link::Tcp, Rma::Native), Kind::Allocated(100), add);
    assert_eq!((carriers(&origin), origin.atomics), ([0, 1, 0], 0));
}

#[test]
fn the_message_mapping_needs_only_sends() {
    let settings = on(Link::Shm, Rma::Message)
        .with_eager(Eager::Send)
        .with_rendezvous(Rendezvous::Copy);
    let ranks = count(&settings, Kind::Allocated(MEGABYTE), |epoch| {
        put_and_get(MEGABYTE)(epoch)?;
        epoch.fetch_and_op(Rank(1), 0, 1, Op::Sum).map(drop)
    });
    assert_eq!(carriers(&ranks[0]), [0, 3, 0]);
    assert!(
        ranks
            .iter()
            .all(|it| it.sends > 0 && it.sends == it.wire_messages())
    );
}

#[test]
fn a_large_message_lands_in_place() {
    let settings = on(Link::Shm, Rma::Message).with_rendezvous(Rendezvous::Read);
    let ranks = count(&settings, Kind::Created(MEGABYTE), put_and_get(MEGABYTE));
    assert!(ranks.iter().all(|it| it.copied_bytes < 1024), "{ranks:?}");
}

#[test]
fn a_server_serves_allocated_windows_only() {
    let settings = on_soft0(Link::Shm, Rma::Server);
    let [origin, target] = count(&settings, Kind::Allocated(8), put_and_get(8));
    assert_eq!((carriers(&origin), target.active_messages), ([0, 0, 2], 0));
    let [origin, _] = count(&settings, Kind::Created(8), put_and_get(8));
    assert_eq!(carriers(&origin), [0, 2, 0]);
}

/// Left out: `message` under `poll`, which makes no progress outside MPI calls. It stands in for a
/// server on another host, and for the atomics that iWARP lacks.
#[test]
fn passive_operations_finish_while_the_target_makes_no_call() {
    let extra = [Link::Shm, Link::Tcp].map(|link| on(link, Rma::Message));
    let needs_the_target = |it: &Settings| {
        let has_hosts = it.card.is_some() || it.ranks_per_host.is_some();
        let is_unserved = it.rma == Rma::Server && has_hosts;
        it.progress == Progress::Poll && (is_unserved || testkit::is_iwarp(it))
    };
    let all = every_mapping().into_iter().chain(extra);
    for settings in all.filter(|it| !needs_the_target(it)) {
        let has_finished = AtomicBool::new(false);
        job(2, &settings, |world| {
            let window = Window::<u64>::allocate(world, MEGABYTE)?;
            if world.rank() == Rank(0) {
                let found = window.lock(crate::Lock::Exclusive, Rank(1), |epoch| {
                    epoch.write(Rank(1), 0, &vec![5; MEGABYTE])?;
                    epoch.flush(Rank(1))?;
                    epoch.update(Rank(1), 0, &[2; 1000], Op::Product)?;
                    epoch.fetch_and_op(Rank(1), 999, 0, Op::NoOp)
                });
                has_finished.store(true, SeqCst);
                assert_eq!(found?, 10);
            }
            while !has_finished.load(SeqCst) {
                std::thread::sleep(Duration::from_millis(1));
            }
            window.free()
        });
    }
}

#[test]
fn a_program_that_flushes_after_each_put_sends_no_message_for_the_flush() {
    let settings = on_soft0(Link::Shm, Rma::Message);
    let [origin, _] = count(&settings, Kind::Created(8), |epoch| {
        (0..10).try_for_each(|value| {
            epoch.write(Rank(1), 0, &[value])?;
            epoch.flush(Rank(1))
        })
    });
    assert_eq!((origin.active_messages, origin.round_trips), (11, 10));
}
