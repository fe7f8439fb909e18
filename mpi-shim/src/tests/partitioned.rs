//! Partitioned sends and receives.

use super::{Array, assert_fails, job};
use crate::raw::{Comm, Request};
use crate::{Class, Rank, Result, Status, Tag};

fn wait(comm: &Comm, request: &mut Request) -> Result<Status> {
    let mut status = Status::EMPTY;
    request.wait(comm.process(), &mut status).map(|()| status)
}

fn other(comm: &Comm) -> Rank {
    Rank(comm.size() as i32 - 1 - comm.rank().0)
}

#[test]
fn a_partition_arrives_as_soon_as_the_senders_that_cover_it_are_ready() {
    let cases = [
        (6, 4, 12, 1),
        (3, 5, 15, 2),
        (2, 6, 60_000, 2),
        (4, 2, 0, 1),
    ];
    job(2, |world| {
        let (process, peer) = (world.process(), other(world));
        for (sent, received, items, stride) in cases {
            let data = Array::new(stride, 1..=items as u64);
            let room = Array::zeroed(3 - stride, items);
            let (mut send, sender) = world.partitioned_send_init(data.all(), sent, peer, Tag(3))?;
            let (mut receive, receiver) =
                world.partitioned_receive_init(room.all(), received, peer, Tag(3))?;
            for _ in 0..2 {
                send.start(process)?;
                receive.start(process)?;
                for ready in (0..sent).rev() {
                    sender.mark_ready(process, [ready as i32])?;
                    let whole = (ready * received).div_ceil(sent) as i32;
                    for partition in whole..received as i32 {
                        while !receiver.has_arrived(process, partition)? {}
                    }
                    for partition in 0..whole {
                        assert!(!receiver.has_arrived(process, partition)?);
                    }
                    world.run(crate::raw::Collective::Barrier)?;
                }
                let status = wait(world, &mut receive)?;
                assert_eq!(
                    (status.source, status.tag, status.bytes),
                    (peer, Tag(3), 8 * items)
                );
                wait(world, &mut send)?;
                room.assert_holds(1..=items as u64, (sent, received));
            }
        }
        Ok(())
    });
}

#[test]
fn sends_match_in_the_order_of_their_making_and_no_ordinary_receive() {
    job(2, |world| {
        let (process, peer) = (world.process(), other(world));
        let (data, room) = (Array::new(1, 1..=4), Array::zeroed(1, 4));
        let (mut sends, mut receives) = (Vec::new(), Vec::new());
        for first in [0, 2] {
            sends.push(world.partitioned_send_init(data.part(first, 2), 2, peer, Tag(0))?);
        }
        for (send, sender) in sends.iter_mut().rev() {
            send.start(process)?;
            sender.mark_ready(process, [1, 0])?;
        }
        world.run(crate::raw::Collective::Barrier)?;
        assert_eq!(world.try_probe(Rank::ANY, Tag::ANY)?, None);
        for first in [0, 2] {
            receives.push(
                world
                    .partitioned_receive_init(room.part(first, 2), 1, peer, Tag(0))?
                    .0,
            );
        }
        for receive in receives.iter_mut().rev() {
            receive.start(process)?;
            wait(world, receive)?;
        }
        room.assert_holds(1..=4, "both");
        sends
            .iter_mut()
            .try_for_each(|it| wait(world, &mut it.0).map(drop))
    });
}

#[test]
fn threads_mark_partitions_ready_while_another_waits() {
    job(2, |world| {
        let (process, peer) = (world.process(), other(world));
        let (data, room) = (Array::new(1, 0..6000), Array::zeroed(1, 6000));
        let (mut send, sender) = world.partitioned_send_init(data.all(), 60, peer, Tag(0))?;
        let (mut receive, _) = world.partitioned_receive_init(room.all(), 8, peer, Tag(0))?;
        send.start(process)?;
        receive.start(process)?;
        std::thread::scope(|scope| {
            for first in 0..3 {
                let ready = |partition| sender.mark_ready(process, [partition]).unwrap();
                scope.spawn(move || (first..60).step_by(3).for_each(ready));
            }
            wait(world, &mut send)
        })?;
        wait(world, &mut receive)?;
        room.assert_holds(0..6000, "all");
        Ok(())
    });
}

#[test]
fn a_refused_partition_sends_nothing_and_a_wrong_length_is_reported() {
    job(1, |world| {
        let (process, me) = (world.process(), Rank(0));
        let data = Array::new(1, 1..=4);
        for (items, expected) in [(3, vec![1, 2, 3]), (6, vec![1, 2, 3, 4, 0, 0])] {
            let room = Array::zeroed(2, items);
            let (mut send, sender) = world.partitioned_send_init(data.all(), 4, me, Tag(0))?;
            let (mut receive, receiver) =
                world.partitioned_receive_init(room.all(), 3, me, Tag(0))?;
            assert_fails(sender.mark_ready(process, [0]), Class::Request);
            assert_fails(receiver.has_arrived(process, 3), Class::Arg);
            send.start(process)?;
            receive.start(process)?;
            assert_fails(sender.mark_ready(process, [0, 1, 4]), Class::Arg);
            assert_fails(sender.mark_ready(process, [2, 2]), Class::Request);
            sender.mark_ready(process, 0..4)?;
            match items {
                3 => assert_fails(wait(world, &mut receive), Class::Truncate),
                _ => assert_eq!(wait(world, &mut receive)?.bytes, 32),
            }
            wait(world, &mut send)?;
            room.assert_holds(expected, items);
        }
        let refused = |from, tag| world.partitioned_receive_init(data.all(), 1, from, tag);
        assert_fails(refused(Rank::ANY, Tag(0)), Class::Rank);
        assert_fails(refused(me, Tag::ANY), Class::Tag);
        Ok(())
    });
}
