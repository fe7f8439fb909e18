//! Every collective against its definition, at sizes that reach each algorithm.

mod case;
mod definitions;
mod persistent;

use self::case::{Case, item};
use self::definitions::{all_to_all, broadcast, gathers_and_scatter, reduce_scatter, reductions};
use super::{Array, assert_fails, job, job_with};
use crate::raw::{Blocks, Builtin, Cartesian, Collective, Comm, Op};
use crate::{Class, Rank, Result, Status, Tag};

/// Rows of five choices in which each two choices take all four pairs of values.
const PAIRWISE: [usize; 6] = [0b00000, 0b00111, 0b11001, 0b01110, 0b10110, 0b11101];

/// Runs every collective on the last `size` ranks of `world`, in reverse order.
fn check(world: &Comm, size: usize, counts: &[usize], choices: &[usize]) -> Result<()> {
    let from_end = world.size() - 1 - world.rank().index();
    let Some(comm) = world.split((from_end < size).then_some(0), from_end as i32)? else {
        return Ok(());
    };
    for (&count, &choices) in counts
        .iter()
        .flat_map(|count| choices.iter().map(move |it| (count, it)))
    {
        let case = Case::new(&comm, count, choices);
        case.run(&comm, Collective::Barrier)?;
        broadcast(&comm, case)?;
        reductions(&comm, case)?;
        // These have a block for each rank.
        let case = Case {
            count: count.min(2100),
            ..case
        };
        gathers_and_scatter(&comm, case)?;
        all_to_all(&comm, case)?;
        reduce_scatter(&comm, case)?;
    }
    Ok(())
}

#[test]
fn short_collectives_are_right_in_every_form() {
    job(7, |world| {
        check(world, 3, &[3], &Vec::from_iter(0..32))?;
        check(world, 2, &[0, 1, 200], &PAIRWISE)?;
        [1, 4, 6, 7]
            .into_iter()
            .try_for_each(|size| check(world, size, &[2], &PAIRWISE))
    });
    job_with(4, true, |world| check(world, 4, &[2], &PAIRWISE));
}

#[test]
fn long_collectives_are_right() {
    job(4, |world| {
        check(world, 2, &[2051], &PAIRWISE)?;
        check(world, 3, &[12_301], &[0b00000, 0b01110, 0b11011])?;
        check(world, 4, &[2051], &[0b01000, 0b01110, 0b00010, 0b10100])
    });
}

#[test]
fn a_share_too_long_to_hold_for_every_rank_is_reduced_in_turns() {
    job(4, |world| {
        let case = Case::new(world, 280_000, 0b01110);
        let (data, op) = (case.data(case.rank, case.count), &case.op());
        case.run(
            world,
            Collective::AllReduce {
                send: None,
                receive: data.all(),
                op,
            },
        )?;
        let expected = (0..case.count)
            .step_by(997)
            .flat_map(|index| case.reduced(0..4, index..index + 1));
        assert!(data.items().into_iter().step_by(997).eq(expected));
        Ok(())
    });
}

#[test]
fn collectives_that_relay_among_many_ranks_are_right() {
    job(17, |world| {
        check(world, 17, &[2], &[0b00010, 0b01101])?;
        check(world, 9, &[2], &[0b11010])?;
        check(world, 9, &[2100], &[0b01110])
    });
}

#[test]
fn an_all_to_all_among_more_ranks_than_its_window_is_right() {
    job_with(34, true, |world| {
        all_to_all(world, Case::new(world, 1, 0b10010))
    });
}

#[test]
fn no_rank_leaves_a_barrier_before_the_last_has_arrived() {
    for is_crowded in [false, true] {
        job_with(5, is_crowded, |world| {
            let (process, nothing) = (world.process(), Array::zeroed(1, 0));
            let (last, mut status) = (Rank(3), Status::EMPTY);
            if world.rank() == last {
                (0..4).try_for_each(|_| {
                    world.receive(nothing.all(), Rank::ANY, Tag(0), &mut status)
                })?;
            }
            let mut barrier = world.start(Collective::Barrier)?;
            if world.rank() != last {
                assert!((0..100).all(|_| barrier.test(process, &mut status).is_none()));
                world.send(nothing.all(), last, Tag(0), crate::raw::Mode::Standard)?;
            }
            barrier.wait(process, &mut status)
        });
    }
}

#[test]
fn non_blocking_collectives_overlap_each_other_and_blocking_ones() {
    job(3, |world| {
        let case = Case::new(world, 40, 0b00010);
        let arrays: Vec<_> = (0..9)
            .map(|round| case.data(case.rank + round, 40))
            .collect();
        let mut requests = Vec::new();
        for (round, array) in arrays.iter().enumerate() {
            let (buffer, root) = (Some(array.all()), (round % 3).into());
            requests.push(world.start(Collective::Broadcast { buffer, root })?);
            reductions(world, case)?;
        }
        for (round, request) in requests.iter_mut().enumerate().rev() {
            request.wait(world.process(), &mut { Status::EMPTY })?;
            arrays[round].assert_holds(case.data(round % 3 + round, 40).items(), round);
        }
        Ok(())
    });
}

#[test]
fn bad_arguments_and_disagreeing_counts_are_errors_that_leave_the_communicator_usable() {
    job(2, |world| {
        for choices in [0, 0b10] {
            let case = Case::new(world, 4, choices);
            let (data, root) = (case.data(0, 4), Rank(0));
            assert_fails(
                case.run(
                    world,
                    Collective::Broadcast {
                        buffer: Some(data.all()),
                        root: Rank(2),
                    },
                ),
                Class::Root,
            );
            assert_fails(
                case.run(world, Collective::Broadcast { buffer: None, root }),
                Class::Buffer,
            );
            let op = &Op::Builtin(Builtin::Replace);
            assert_fails(
                case.run(
                    world,
                    Collective::AllReduce {
                        send: None,
                        receive: data.all(),
                        op,
                    },
                ),
                Class::Op,
            );
            for (counts, class) in [([4, 2], Class::Truncate), ([2, 4], Class::Count)] {
                let buffer = Some(data.part(0, counts[case.rank]));
                let outcome = case.run(world, Collective::Broadcast { buffer, root });
                assert_eq!(
                    outcome.err().map(|error| error.class()),
                    (case.rank == 1).then_some(class)
                );
            }
            reductions(world, case)?;
        }
        Ok(())
    });
}

#[test]
fn a_periodic_dimension_of_two_keeps_its_directions_apart() {
    job(4, |world| {
        let grid = world
            .create_cartesian(Cartesian::new(&[2, 2], &[true, false])?)?
            .unwrap();
        for choices in 0..4 {
            let case = Case::new(&grid, 1, choices);
            let (input, output) = (case.data(case.rank, 4), Array::zeroed(case.stride, 4));
            let [send, receive] = [&input, &output].map(|it| Blocks::Uniform {
                all: it.all(),
                each: 1,
            });
            case.run(&grid, Collective::NeighborAllToAll { send, receive })?;
            let (across, beside) = (case.rank ^ 2, case.rank ^ 1);
            let sides = if case.rank.is_multiple_of(2) {
                [0, item(beside, 2)]
            } else {
                [item(beside, 3), 0]
            };
            output.assert_holds([item(across, 1), item(across, 0), sides[0], sides[1]], case);
        }
        Ok(())
    });
}

#[test]
fn each_group_of_an_intercommunicator_gets_the_data_of_the_other() {
    job(5, |world| {
        let is_first = world.rank().0 < 2;
        let local = world.split(Some(is_first.into()), 0)?.unwrap();
        let inter = local.create_inter(
            Rank(0),
            Some(world),
            Rank(if is_first { 2 } else { 0 }),
            Tag(1),
        )?;
        let (me, remote) = (world.rank().index(), if is_first { 2..5 } else { 0..2 });
        let root = match me {
            1 => Rank::ROOT,
            0 => Rank::NULL,
            _ => Rank(1),
        };
        for choices in 0..16 {
            let case = Case::new(&inter, 6, choices);
            let (input, op, varying) = (case.data(me, 6), &case.op(), false);
            let run = |collective| case.run(&inter, collective);
            let [sum, all, swapped, share, copy, total, gathered, piece] =
                [6, remote.len(), remote.len(), 6 / case.size, 6, 6, 3, 1]
                    .map(|count| Array::zeroed(case.stride, count));
            fn each(array: &Array) -> Blocks<'_> {
                Blocks::Uniform {
                    all: array.all(),
                    each: 1,
                }
            }
            run(Collective::Barrier)?;
            run(Collective::AllReduce {
                send: Some(input.all()),
                receive: sum.all(),
                op,
            })?;
            sum.assert_holds(case.reduced(remote.clone(), 0..6), case);
            run(Collective::AllGather {
                send: Some(input.part(0, 1)),
                receive: each(&all),
            })?;
            all.assert_holds(remote.clone().map(|rank| item(rank, 0)), case);
            run(Collective::AllToAll {
                send: Some(each(&input)),
                receive: each(&swapped),
            })?;
            swapped.assert_holds(remote.clone().map(|rank| item(rank, case.rank)), case);
            let (send, count) = (Some(input.part(0, 6)), 6 / case.size);
            run(Collective::ReduceScatter {
                send,
                receive: share.all(),
                counts: None,
                op,
            })?;
            share.assert_holds(
                case.reduced(remote.clone(), case.rank * count..(case.rank + 1) * count),
                case,
            );

            run(Collective::Broadcast {
                buffer: Some(if is_first { input.all() } else { copy.all() }),
                root,
            })?;
            run(Collective::Reduce {
                send: Some(input.all()),
                receive: Some(total.all()),
                op,
                root,
            })?;
            run(Collective::Gather {
                send: Some(input.part(0, 1)),
                receive: Some(each(&gathered)),
                root,
                varying,
            })?;
            run(Collective::Scatter {
                send: Some(each(&input)),
                receive: Some(piece.all()),
                root,
                varying,
            })?;
            if me == 1 {
                total.assert_holds(case.reduced(2..5, 0..6), case);
                gathered.assert_holds((2..5).map(|rank| item(rank, 0)), case);
            } else if !is_first {
                copy.assert_holds(case.data(1, 6).items(), case);
                piece.assert_holds([item(1, case.rank)], case);
            }
            assert_fails(
                run(Collective::AllReduce {
                    send: None,
                    receive: sum.all(),
                    op,
                }),
                Class::Buffer,
            );
        }
        Ok(())
    });
}
