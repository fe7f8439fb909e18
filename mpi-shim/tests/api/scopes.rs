//! Non-blocking operations never outlive the borrows of their buffers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::time::Duration;

use mpi_shim::{Class, Custom, Error, Op, Rank, Tag, run_threads};

use crate::{assert_fails, job, mpi_settings, peer};

#[test]
fn a_scope_waits_even_for_a_forgotten_request() {
    job(2, |world| {
        let (data, mut room) = (vec![7_u8; 1 << 20], vec![0_u8; 1 << 20]);
        world.scope(|scope| {
            std::mem::forget(scope.receive(&mut room, peer(world), Tag(0))?);
            std::mem::forget(scope.send(&data, peer(world), Tag(0))?);
            Ok(())
        })?;
        assert!(room == data);
        Ok(())
    });
}

#[test]
fn a_request_gives_its_buffer_back_for_another_receive() {
    job(2, |world| {
        if world.rank() == Rank(0) {
            return (0..50_i32)
                .try_for_each(|turn| world.send_synchronous(&[turn], Rank(1), Tag(turn % 2)));
        }
        let (mut even, mut odd, mut heard) = ([0], [0], Vec::new());
        world.scope(|scope| {
            let mut requests = vec![
                scope.receive(&mut even, Rank(0), Tag(0))?,
                scope.receive(&mut odd, Rank(0), Tag(1))?,
            ];
            while !requests.is_empty() {
                let (buffer, status) = requests.swap_remove(scope.wait_any(&requests)?).wait()?;
                heard.push(buffer[0]);
                if buffer[0] < 48 {
                    requests.push(scope.receive(buffer, Rank(0), status.tag)?);
                }
            }
            Ok(())
        })?;
        heard.sort();
        assert!(heard.into_iter().eq(0..50));
        Ok(())
    });
}

#[test]
fn a_failed_scope_takes_its_receives_back() {
    job(1, |world| {
        let mut room = [0_u8];
        let outcome = world.scope(|scope| {
            assert!(!scope.receive(&mut room, Rank(0), Tag(0))?.test()?);
            Err::<(), _>(Error::new(Class::Arg, "the application gave up"))
        });
        assert_fails(outcome, Class::Arg);
        let mut other = [0_u8];
        world.send_receive(&[5_u8], Rank(0), Tag(0), &mut other, Rank(0), Tag(0))?;
        assert_eq!((room, other), ([0], [5]));
        Ok(())
    });
}

#[test]
fn the_error_of_a_dropped_request_comes_out_of_the_scope() {
    job(1, |world| {
        let (mut room, mut unused) = ([0_u8], [0_u8]);
        let outcome = world.scope(|scope| {
            let mut request = scope.receive(&mut unused, Rank(0), Tag(1))?;
            request.cancel();
            assert!(request.wait()?.1.cancelled);
            scope.receive(&mut room, Rank(0), Tag(0))?;
            scope.send(&[1_u8, 2], Rank(0), Tag(0)).map(drop)
        });
        assert_fails(outcome, Class::Truncate);
        assert_eq!(room, [1]);
        Ok(())
    });
}

#[test]
fn an_error_that_wait_any_found_is_not_lost_with_its_request() {
    job(1, |world| {
        for forgets in [false, true] {
            let mut room = [0_u8];
            let outcome = world.scope(|scope| {
                let requests = [scope.receive(&mut room, Rank(0), Tag(0))?];
                scope.send(&[1_u8, 2], Rank(0), Tag(0))?;
                scope.wait_any(&requests)?;
                if forgets {
                    std::mem::forget(requests);
                }
                Ok(())
            });
            assert_fails(outcome, Class::Truncate);
        }
        Ok(())
    });
}

#[test]
fn a_reduction_that_panics_when_it_is_dropped_is_an_error() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("on purpose");
        }
    }
    let outcome = run_threads(2, &mpi_settings(), |world| {
        let mut result = [0];
        if world.rank() == Rank(1) {
            // Rank 0's collective cannot finish until it holds the only reference.
            world.receive(&mut [0_u8], Rank(0), Tag(0))?;
            return world.scope(|scope| scope.all_reduce(&[1], &mut result, Op::Max).map(drop));
        }
        let bomb = Bomb;
        let op = Custom::commutative(move |first: u8, _| (&bomb, first).1)?;
        world.scope(|scope| {
            scope.all_reduce(&[1], &mut result, &op)?;
            drop(op);
            world.send(&[0_u8], Rank(1), Tag(0))
        })
    });
    assert_fails(outcome, Class::Other);
}

#[test]
fn a_panic_in_a_scope_stops_the_rank_before_its_buffers_are_freed() {
    let outcome = run_threads(1, &mpi_settings(), |world| {
        let mut room = [0_u8];
        let work = || {
            world.scope::<()>(|scope| {
                scope.receive(&mut room, Rank(0), Tag(0))?;
                panic!("on purpose")
            })
        };
        assert!(catch_unwind(AssertUnwindSafe(work)).is_err());
        let outcome = world.send(&[9_u8], Rank(0), Tag(0));
        assert_eq!(room, [0]);
        outcome
    });
    assert!(
        outcome
            .unwrap_err()
            .to_string()
            .contains("operations in progress")
    );
}

#[test]
fn a_job_fails_with_the_error_of_the_rank_that_stopped_however_late_that_returns() {
    let has_noticed = Barrier::new(2);
    let outcome = run_threads(2, &mpi_settings(), |world| {
        let mut room = [0_u8];
        if world.rank() == Rank(1) {
            let lost = (world.barrier()).and_then(|()| world.receive(&mut room, Rank(0), Tag(0)));
            has_noticed.wait();
            return lost.map(drop);
        }
        let stop = || {
            world.barrier()?;
            world.scope::<()>(|scope| {
                scope.receive(&mut room, Rank(1), Tag(0))?;
                panic!("on purpose")
            })
        };
        assert!(catch_unwind(AssertUnwindSafe(stop)).is_err());
        has_noticed.wait();
        // Rank 1 returns first, unless the machine is busy.
        std::thread::sleep(Duration::from_millis(50));
        Err(Error::new(Class::Arg, "the cause"))
    });
    assert_fails(outcome, Class::Arg);
}

#[test]
fn a_panic_in_a_non_blocking_reduction_is_an_error() {
    let outcome = run_threads(2, &mpi_settings(), |world| {
        let (op, mut result) = (Custom::commutative(|_: u8, _| panic!("on purpose"))?, [0]);
        world.scope(|scope| scope.all_reduce(&[1], &mut result, &op).map(drop))
    });
    assert!(
        outcome
            .unwrap_err()
            .to_string()
            .contains("a reduction panicked")
    );
}

#[test]
fn collectives_in_one_scope_run_side_by_side() {
    job(2, |world| {
        let own = [world.rank().0 + 1; 2];
        let (mut copy, mut all, mut swapped, mut sum) = (own, [0; 4], [0; 2], [0; 2]);
        world.scope(|scope| {
            scope.broadcast(&mut copy, Rank(1))?;
            scope.all_gather(&own, &mut all)?;
            scope.barrier()?;
            scope.all_to_all(&own, &mut swapped)?;
            assert_eq!(scope.all_reduce(&own, &mut sum, Op::Sum)?.wait()?.0, [3, 3]);
            Ok(())
        })?;
        assert_eq!((copy, all, swapped), ([2, 2], [1, 1, 2, 2], [1, 2]));
        Ok(())
    });
}
