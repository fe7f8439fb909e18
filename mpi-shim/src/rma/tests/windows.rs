//! What windows do, which is the same under every mapping.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::*;
use crate::{Element, Hints, Lock, Op, Window};

const LARGE: usize = 50_000;

fn every_kind<T: Element>(world: &Communicator, len: usize) -> Result<[Window<T>; 3]> {
    Ok([
        Window::allocate(world, len)?,
        Window::create(world, vec![T::zeroed(); len])?,
        Window::allocate_shared(world, len)?,
    ])
}

fn own_items<T: Element>(window: &Window<T>) -> Result<Vec<T>> {
    let mut items = vec![T::zeroed(); window.len()];
    window.read(0, &mut items)?;
    Ok(items)
}

fn items_of(rank: Rank, len: usize) -> Vec<i32> {
    (0..len as i32)
        .map(|index| index * 8 + rank.0 + 1)
        .collect()
}

#[test]
fn puts_and_gets_move_exactly_their_items() {
    under_every_mapping(3, |world| {
        let (next, previous) = neighbours(world);
        for window in every_kind(world, LARGE + 2)? {
            for len in [0, 1, 300, 3000, LARGE] {
                let (items, mut back) = (items_of(world.rank(), len), vec![0; len]);
                window.fence(|epoch| epoch.put(next, 1, &items))?;
                let own = own_items(&window)?;
                assert!(
                    own[1..=len] == items_of(previous, len) && own[0] == 0 && own[len + 1] == 0
                );
                window.fence(|epoch| epoch.get(next, 1, &mut back))?;
                assert!(back == items);
            }
            window.free()?;
        }
        Ok(())
    });
}

#[test]
fn more_operations_than_any_queue_holds_all_complete() {
    const COUNT: usize = 3000;
    under_every_mapping(2, |world| {
        let (next, _) = neighbours(world);
        let window = Window::allocate(world, COUNT)?;
        let (items, mut back) = (items_of(world.rank(), COUNT), vec![0; COUNT]);
        window.lock_all(|epoch| {
            (0..COUNT).try_for_each(|at| epoch.put(next, at, &items[at..=at]))?;
            epoch.flush_all()?;
            back.chunks_mut(1)
                .enumerate()
                .try_for_each(|(at, item)| epoch.get(next, at, item))
        })?;
        assert!(back == items);
        window.free()
    });
}

#[test]
fn accumulates_from_all_ranks_lose_nothing() {
    const ROUNDS: usize = 8;
    under_every_mapping(3, |world| {
        let ones = vec![1.0; 10_000];
        for window in every_kind::<f64>(world, ones.len())? {
            window.lock_all(|epoch| {
                (0..ROUNDS).try_for_each(|_| {
                    epoch.accumulate(Rank(0), 0, &ones, Op::Sum)?;
                    epoch.fetch_and_op(Rank(0), 9000, -1.0, Op::Sum).map(drop)
                })
            })?;
            world.barrier()?;
            let mut expected = vec![(3 * ROUNDS) as f64; ones.len()];
            expected[9000] = 0.0;
            assert!(world.rank() != Rank(0) || own_items(&window)? == expected);
            window.free()?;
        }
        Ok(())
    });
}

#[test]
fn a_shared_counter_gives_each_ticket_once() {
    for settings in every_mapping() {
        let drawn = job(3, &settings, |world| {
            let draw = |window: Window<u64>| {
                let tickets = window.lock_all(|epoch| {
                    let draw = |round| {
                        if round % 2 == 0 {
                            return epoch.fetch_and_op(Rank(0), 0, 1, Op::Sum);
                        }
                        loop {
                            let seen = epoch.fetch_and_op(Rank(0), 0, 0, Op::Max)?;
                            if epoch.compare_and_swap(Rank(0), 0, seen, seen + 1)? == seen {
                                return Ok(seen);
                            }
                        }
                    };
                    (0..10).map(draw).collect::<Result<Vec<_>>>()
                });
                window.free().and(tickets)
            };
            let windows = every_kind(world, 1)?
                .into_iter()
                .chain([Window::allocate(world, 1000)?]);
            windows.map(draw).collect::<Result<Vec<_>>>()
        });
        for kind in 0..4 {
            let mut tickets: Vec<_> = drawn.iter().flat_map(|rank| rank[kind].clone()).collect();
            tickets.sort_unstable();
            assert_eq!(tickets, Vec::from_iter(0..30));
        }
    }
}

#[test]
fn one_ranks_accumulates_take_effect_in_order() {
    under_every_mapping(2, |world| {
        let (next, _) = neighbours(world);
        for hints in [
            Hints::default(),
            Hints::default().with_single_elements(true),
        ] {
            let (window, sevens) = (Window::<i64>::allocate_with(world, 2000, hints)?, [7; 2000]);
            let found = window.lock(Lock::Shared, next, |epoch| {
                epoch.accumulate(next, 0, &sevens[..], Op::Sum)?;
                epoch.accumulate(next, 1999, &[3], Op::Product)?;
                epoch.accumulate(next, 1999, &[1], Op::Sum)?;
                let old = epoch.fetch_and_op(next, 1999, -5, Op::Replace)?;
                Ok([old, epoch.fetch_and_op(next, 1999, 9, Op::NoOp)?])
            })?;
            assert_eq!(found, [22, -5]);
            window.free()?;
        }
        Ok(())
    });
}

#[test]
fn an_exclusive_lock_keeps_out_readers_and_writers() {
    const ROUNDS: i32 = 8;
    under_every_mapping(3, |world| {
        for window in every_kind::<i32>(world, 2)? {
            let mut pair = [0; 2];
            for _ in 0..ROUNDS {
                window.lock(Lock::Exclusive, Rank(1), |epoch| {
                    epoch.read(Rank(1), 0, &mut pair)?;
                    epoch.write(Rank(1), 0, &[pair[0] + 1])?;
                    epoch.flush(Rank(1))?;
                    std::thread::yield_now();
                    epoch.write(Rank(1), 1, &[pair[1] + 1])
                })?;
                window.lock_all(|epoch| epoch.get(Rank(1), 0, &mut pair))?;
                assert_eq!(pair[0], pair[1]);
            }
            world.barrier()?;
            assert!(world.rank() != Rank(1) || own_items(&window)? == [3 * ROUNDS; 2]);
            window.free()?;
        }
        Ok(())
    });
}

#[test]
fn an_exposure_ends_once_its_origins_have_completed() {
    under_every_mapping(3, |world| {
        let (next, previous) = neighbours(world);
        let window = Window::allocate(world, 2)?;
        for round in 1..4 {
            let item = [100 * round + world.rank().0];
            window.expose(&[next, previous], || {
                window.access(&[next, previous], |epoch| {
                    epoch.put(next, 0, &item)?;
                    epoch.put(previous, 1, &item)
                })
            })?;
            assert_eq!(
                own_items(&window)?,
                [previous, next].map(|it| 100 * round + it.0)
            );
        }
        window.free()
    });
}

#[test]
fn threads_of_one_rank_share_an_epoch() {
    under_every_mapping(2, |world| {
        let (next, _) = neighbours(world);
        let window = Window::<i32>::allocate(world, 1)?;
        window.lock_all(|epoch| {
            let add =
                || (0..20).try_for_each(|_| epoch.fetch_and_op(next, 0, 1, Op::Sum).map(drop));
            std::thread::scope(|scope| {
                let threads = [(); 3].map(|()| scope.spawn(add));
                threads
                    .into_iter()
                    .try_for_each(|thread| thread.join().unwrap())
            })
        })?;
        world.barrier()?;
        assert_eq!(own_items(&window)?, [60]);
        window.free()
    });
}

/// Every byte that is written has its low bit set, and a bitwise or keeps that, so any mixture does.
#[test]
fn operations_that_conflict_leave_only_bytes_that_were_written() {
    const LEN: usize = 40_000;
    let is_written = |items: &[u8]| items.iter().all(|item| [1, 3, 5, 7].contains(item));
    under_every_mapping(2, |world| {
        for window in every_kind::<u8>(world, LEN)? {
            window.write(0, &[1; LEN])?;
            world.barrier()?;
            window.lock_all(|epoch| {
                let meddle = |rank| -> Result<()> {
                    for len in [1, 500, LEN] {
                        let mut back = vec![0; len];
                        window.write(0, &vec![1; len])?;
                        epoch.write(rank, 0, &vec![3; len])?;
                        epoch.update(rank, 0, &vec![5; len], Op::BitOr)?;
                        epoch.read(rank, 0, &mut back)?;
                        assert!(is_written(&back) && is_written(&own_items(&window)?));
                    }
                    Ok(())
                };
                std::thread::scope(|scope| {
                    let other = scope.spawn(|| meddle(Rank(0)));
                    meddle(Rank(1)).and(other.join().unwrap())
                })
            })?;
            window.free()?;
        }
        Ok(())
    });
}

#[test]
fn a_panic_leaves_its_scope_only_once_the_buffers_are_free() {
    under_every_mapping(2, |world| {
        let (next, _) = neighbours(world);
        let window = Window::create(world, items_of(world.rank(), LARGE))?;
        window.lock_all(|epoch| {
            let mut back = vec![0; LARGE];
            let unwound = catch_unwind(AssertUnwindSafe(|| {
                epoch.batch::<()>(|batch| {
                    batch.get(next, 0, &mut back)?;
                    std::panic::resume_unwind(Box::new(()))
                })
            }));
            assert!(unwound.is_err() && back == items_of(next, LARGE));
            Ok(())
        })?;
        window.free()
    });
}

#[test]
fn mistakes_are_refused_and_change_nothing() {
    job(2, &on(Link::Shm, Rma::Native), |world| {
        let (next, _) = neighbours(world);
        let window = Window::<f32>::allocate(world, 4)?;
        assert_fails(window.write(3, &[1.0; 2]), Class::RmaRange);
        assert_fails(window.read(usize::MAX, &mut [0.0]), Class::RmaRange);
        assert_fails(window.lock(Lock::Shared, Rank(2), |_| Ok(())), Class::Rank);
        assert_fails(window.access(&[next, next], |_| Ok(())), Class::Rank);
        assert_fails(window.fence(|epoch| epoch.flush(next)), Class::RmaSync);
        window.lock(Lock::Shared, next, |epoch| {
            assert_fails(epoch.write(next, 3, &[1.0; 2]), Class::RmaRange);
            assert_fails(epoch.write(next, usize::MAX, &[1.0]), Class::RmaRange);
            assert_fails(epoch.write(world.rank(), 0, &[1.0]), Class::RmaSync);
            assert_fails(epoch.update(next, 0, &[1.0], Op::BitOr), Class::Op);
            assert_fails(epoch.compare_and_swap(next, 0, 0.0, 1.0), Class::Type);
            assert_fails(window.lock(Lock::Shared, next, |_| Ok(())), Class::RmaSync);
            assert_fails(window.lock_all(|_| Ok(())), Class::RmaSync);
            Ok(())
        })?;
        let too_large = if world.rank() == Rank(0) {
            usize::MAX
        } else {
            1
        };
        assert!(Window::<f32>::allocate(world, too_large).is_err());
        assert!(Window::<f32>::allocate_shared(world, too_large).is_err());
        assert_eq!(own_items(&window)?, [0.0; 4]);
        window.free()
    });
}

#[test]
fn a_part_that_was_dropped_refuses_messages() {
    job(2, &on(Link::Shm, Rma::Message), |world| {
        let window = Some(Window::create(world, vec![1; 4])?).filter(|_| world.rank() == Rank(0));
        world.barrier()?;
        if let Some(window) = window {
            let error = window.lock(Lock::Shared, Rank(1), |_| Ok(())).unwrap_err();
            assert!(error.to_string().contains("freed the window"), "{error}");
        }
        world.barrier()
    });
}

#[test]
fn a_rank_that_waits_for_the_lock_of_a_part_that_is_dropped_is_refused() {
    for settings in [
        on_soft0(Link::Shm, Rma::Shared),
        on(Link::Shm, Rma::Message),
    ] {
        job(2, &settings, |world| {
            let window = crate::rma::Window::allocate(world.raw(), 8, 1, Hints::default())?;
            let lock = || window.lock(Lock::Exclusive, Rank(1), Default::default());
            if world.rank() == Rank(1) {
                lock()?;
                world.barrier()?;
                std::thread::sleep(std::time::Duration::from_millis(50));
                drop(window);
            } else {
                world.barrier()?;
                let error = lock().unwrap_err();
                assert!(error.to_string().contains("freed the window"), "{error}");
            }
            world.barrier()
        });
    }
}

#[test]
fn a_mapped_part_that_was_dropped_refuses_operations() {
    job(2, &on_soft0(Link::Shm, Rma::Shared), |world| {
        let window = Window::<u8>::allocate(world, 1)?;
        if world.rank() == Rank(1) {
            world.barrier()?;
            drop(window);
            return world.barrier();
        }
        window.lock(Lock::Shared, Rank(1), |epoch| {
            world.barrier().and(world.barrier())?;
            assert_fails(epoch.write(Rank(1), 0, &[1]), Class::Win);
            Ok(())
        })
    });
}

#[test]
fn a_panic_releases_its_lock() {
    job(2, &on(Link::Shm, Rma::Native), |world| {
        let window = Window::<u8>::allocate(world, 1)?;
        let panic = || {
            window.lock::<()>(Lock::Exclusive, Rank(0), |_| {
                std::panic::resume_unwind(Box::new(()))
            })
        };
        assert!(catch_unwind(AssertUnwindSafe(panic)).is_err());
        window.free()
    });
}
