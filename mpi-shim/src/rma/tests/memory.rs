//! `MPI_Alloc_mem`, and memory that is attached to dynamic windows.

use std::collections::BTreeMap;

use super::*;
use crate::raw::{Basic, Buffer, Builtin};
use crate::rma::{self, Assertions, Hints, Target};

fn allocate(world: &Communicator, len: usize) -> Result<*mut u8> {
    let process = world.raw().process();
    world.raw().service().allocate(process.engine(), len)
}

fn free(world: &Communicator, start: *mut u8) -> Result<()> {
    world.raw().service().free(start)
}

#[test]
fn a_freed_buffer_is_used_again_with_no_new_registration() {
    job(1, &on(Link::Shm, Rma::Native), |world| {
        let before = world.counters();
        for round in 1..20 {
            for start in [0, 24 << 20, 40 << 20].map(|len| allocate(world, len + round)) {
                free(world, start?)?;
            }
        }
        assert_eq!(world.counters().since(&before).registrations, 3);
        Ok(())
    });
}

#[test]
fn small_blocks_share_pages_and_keys() {
    const COUNT: u64 = 50_000;
    job(1, &on(Link::Shm, Rma::Native), |world| {
        let before = world.counters();
        (0..COUNT).try_for_each(|_| allocate(world, 32).map(drop))?;
        let used = world.counters().since(&before);
        assert!(
            used.registrations < 20 && used.registered_bytes < 96 * COUNT,
            "{used:?}"
        );
        Ok(())
    });
}

#[test]
fn blocks_are_aligned_never_overlap_and_merge_when_freed() {
    job(1, &on(Link::Shm, Rma::Native), |world| {
        let (mut random, mut live) = (fastrand::Rng::with_seed(1), BTreeMap::new());
        let mut starts = Vec::new();
        for round in 0..6000 {
            if round >= 5000 || (!starts.is_empty() && random.u8(..5) < 2) {
                let Some(last) = starts.len().checked_sub(1) else {
                    break;
                };
                let start: *mut u8 = starts.swap_remove(random.usize(..=last));
                assert_fails(free(world, start.wrapping_add(1)), Class::Base);
                free(world, start)?;
                assert_fails(free(world, start), Class::Base);
                live.remove(&start.addr());
                continue;
            }
            let order = random.u32(..19);
            let len = random.usize(..1 << order);
            let start = allocate(world, len)?;
            let (first, end) = (start.addr(), start.addr() + len.max(1));
            assert_eq!(first % if len < 4096 { 64 } else { 4096 }, 0);
            assert!(
                live.range(..end)
                    .next_back()
                    .is_none_or(|(_, &other)| other <= first)
            );
            live.insert(first, end);
            starts.push(start);
        }
        starts
            .into_iter()
            .try_for_each(|start| free(world, start))?;
        let before = world.counters();
        allocate(world, 1 << 20)?;
        assert_eq!(world.counters().since(&before).registrations, 0);
        assert_fails(allocate(world, usize::MAX), Class::NoMem);
        Ok(())
    });
}

#[test]
fn a_window_over_allocated_blocks_is_mapped_only_under_shared() {
    const LEN: usize = 100;
    let shared = on_soft0(Link::Shm, Rma::Shared);
    for settings in [
        shared.clone().with_eager(Eager::Send),
        shared,
        on_soft0(Link::Shm, Rma::Native),
    ] {
        job(3, &settings, |world| {
            let (_before, start) = (allocate(world, 8)?, allocate(world, 8 * LEN)?);
            let (ones, datatype) = ([1.0_f64; LEN], Basic::Double.datatype());
            // SAFETY: the block and the array outlive the window, and the block is read after that.
            let own = unsafe {
                let origin = Buffer::new(ones.as_ptr().cast_mut().cast(), LEN as i64, datatype)?;
                start.write_bytes(0, 8 * LEN);
                let window = rma::Window::create(world.raw(), start, 8 * LEN, 8, Hints::default())?;
                window.lock_all(Assertions::empty())?;
                for rank in (0..30).map(|round| Rank(round % 3)) {
                    window.accumulate(origin, Target::like(origin, rank, 0), Builtin::Sum)?;
                }
                window.unlock_all().and(window.free())?;
                start.cast::<[f64; LEN]>().read()
            };
            assert_eq!(own, [30.0; LEN]);
            let mapped = if settings.rma == Rma::Shared { 30 } else { 10 };
            let counters = world.counters();
            assert_eq!(
                (counters.rma_shared, counters.rma_native),
                (mapped, 30 - mapped)
            );
            free(world, start)
        });
    }
}

#[test]
fn attached_regions_take_a_bounded_number_of_keys_and_give_them_back() {
    const LARGE: usize = 16 << 10;
    job(2, &on(Link::Shm, Rma::Native), |world| {
        let window = rma::Window::dynamic(world.raw(), Hints::default())?;
        let mut memory = vec![0_u8; 5000 * LARGE];
        let start = memory.as_mut_ptr();
        for (len, keys) in [(8, 0), (LARGE, 4096), (LARGE, 4096)] {
            let before = world.counters();
            let mut regions = (0..5000).map(|index| start.wrapping_add(index * len));
            // SAFETY: the memory is detached before it is dropped.
            let attach = |at| unsafe { window.attach(at, len) };
            regions.clone().try_for_each(attach)?;
            // A connection's buffers may be registered meanwhile.
            let taken = world.counters().since(&before).registrations;
            assert!((keys..keys + 8).contains(&taken), "{taken}");
            regions.try_for_each(|at| window.detach(at))?;
        }
        window.free()
    });
}
