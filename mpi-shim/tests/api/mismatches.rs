//! Ranks that disagree on a collective get an error: no hang, no wrong result and no stray store.

use std::hint::black_box;
use std::time::Duration;

use mpi_shim::{ActiveMessages, Class, Communicator, Op, Rank, Result, Tag, Window};

use crate::{assert_fails, job, peer};

#[track_caller]
fn assert_disagrees<T>(outcome: Result<T>) {
    let error = outcome.err().expect("the call should fail").to_string();
    assert!(error.contains("the ranks disagree"), "{error}");
}

fn assert_still_works(world: &Communicator) -> Result<()> {
    assert_eq!(world.all_reduce_value(1, Op::Sum)?, world.size());
    Ok(())
}

/// Rank 1 plays its part in rank 0's window with ordinary collectives, and names an address of rank 0's.
#[test]
fn ordinary_collectives_cannot_stand_in_for_a_window() {
    job(2, |world| {
        let victim = Box::new(1_u64);
        let address = (&raw const *victim).expose_provenance() as u64;
        let mut theirs = [0_u64];
        world.send_receive(
            &[address],
            peer(world),
            Tag(0),
            &mut theirs,
            peer(world),
            Tag(0),
        )?;
        if world.rank() == Rank(0) {
            assert_disagrees(Window::<u64>::allocate(world, 1));
            assert_disagrees(Window::<u64>::allocate(world, 1));
        } else {
            assert_disagrees(world.duplicate());
            // As long as what the first exchange of a window sends.
            assert_disagrees(world.all_gather(&[theirs[0] as u32; 5], &mut [0; 10]));
        }
        assert_eq!(*black_box(&*victim), 1);
        assert_still_works(world)
    });
}

#[test]
fn no_two_ways_of_making_something_are_taken_for_each_other() {
    let makers: [fn(&Communicator) -> Result<()>; 6] = [
        |world| world.duplicate().map(drop),
        |world| world.split(Some(0), 0).map(drop),
        |world| Window::<u8>::allocate(world, 8).map(drop),
        |world| Window::<u8>::allocate_shared(world, 8).map(drop),
        |world| Window::create(world, vec![0_u8; 8]).map(drop),
        |world| ActiveMessages::new(world).map(drop),
    ];
    job(3, |world| {
        for usual in 0..makers.len() {
            for odd in (0..makers.len()).filter(|&odd| odd != usual) {
                assert_disagrees(makers[[usual, odd, usual][world.rank().index()]](world));
            }
        }
        assert_still_works(world)
    });
}

#[test]
fn a_fence_is_not_taken_for_the_end_of_a_window() {
    job(2, |world| {
        let window = Window::<u8>::allocate(world, 8)?;
        match world.rank() {
            Rank(0) => assert_disagrees(window.free()),
            _ => assert_disagrees(window.fence(|_| Ok(()))),
        }
        assert_still_works(world)
    });
}

#[test]
fn ranks_whose_windows_hold_different_types_stay_inside_each_others_parts() {
    job(2, |world| {
        if world.rank() == Rank(0) {
            let window = Window::<u64>::allocate(world, 2)?;
            window.fence(|epoch| {
                assert_fails(epoch.write(Rank(1), 2, &[u64::MAX]), Class::RmaRange);
                epoch.update(Rank(1), 1, &[u64::MAX], Op::BitOr)
            })?;
            return window.free();
        }
        let (window, mut own) = (Window::<u8>::allocate(world, 9)?, [0; 9]);
        window.fence(|_| Ok(()))?;
        window.read(0, &mut own)?;
        assert_eq!(own, [0, 255, 255, 255, 255, 255, 255, 255, 255]);
        window.free()
    });
}

#[test]
fn a_count_of_zero_on_one_side_fails_the_waiter_and_spoils_no_later_call() {
    job(2, |world| {
        let (root, is_root) = (Rank(0), world.rank() == Rank(0));
        world.broadcast(&mut vec![1; usize::from(is_root)], root)?;
        let mut item = [if is_root { 2 } else { 0 }];
        world.broadcast(&mut item, root)?;
        assert_eq!(item, [2]);
        let outcome = world.broadcast(&mut vec![3; usize::from(!is_root)], root);
        assert_eq!(
            outcome.err().map(|it| it.class()),
            (!is_root).then_some(Class::Count)
        );
        assert_still_works(world)
    });
}

#[test]
fn counts_that_lead_to_different_algorithms_fail_on_every_rank() {
    job(3, |world| {
        let mut data = vec![1_u64; [100_000, 100_000, 4][world.rank().index()]];
        assert_disagrees(world.all_reduce_in_place(&mut data, Op::Sum));
        assert_still_works(world)
    });
}

#[test]
fn no_rank_takes_data_that_was_cut_short_on_its_way() {
    job(4, |world| {
        let mut data = vec![1_u64; if world.rank() == Rank(3) { 2 } else { 4 }];
        assert_disagrees(world.all_reduce_in_place(&mut data, Op::Sum));
        assert_still_works(world)
    });
}

#[test]
fn ranks_that_each_expect_a_block_that_the_other_does_not_send_both_fail() {
    job(2, |world| {
        let mut counts = [0; 2];
        counts[peer(world).index()] = 1;
        assert_disagrees(world.all_to_all_varying(&[], &[0; 2], &mut [0_u8], &counts));
        assert_still_works(world)
    });
}

#[test]
fn non_blocking_broadcasts_that_each_wait_for_the_other_as_root_both_fail() {
    job(2, |world| {
        let mut item = [0_u8];
        assert_disagrees(world.scope(|scope| scope.broadcast(&mut item, peer(world)).map(drop)));
        assert_still_works(world)
    });
}

#[test]
fn a_collective_that_a_rank_has_finalized_without_fails() {
    job(2, |world| {
        if world.rank() == Rank(0) {
            assert_disagrees(world.barrier());
        }
        Ok(())
    });
}

#[test]
fn a_rank_that_is_only_late_is_waited_for() {
    job(3, |world| {
        let (own, mut sums) = (vec![1_u64; 100_000], vec![0; 100_000]);
        world.scope(|scope| {
            if world.rank() == Rank(2) {
                std::thread::sleep(Duration::from_millis(1600));
            }
            scope.all_reduce(&own, &mut sums, Op::Sum)?;
            world.all_to_all_varying(&[1_u8; 3], &[1; 3], &mut [0; 3], &[1; 3])
        })?;
        assert!(sums.iter().all(|&sum| sum == 3));
        Ok(())
    });
}
