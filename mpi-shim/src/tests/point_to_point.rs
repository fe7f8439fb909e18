//! Sends, receives and requests.

use std::sync::mpsc;

use super::{Array, assert_fails, job};
use crate::raw::{Callbacks, Collective, Comm, Found, Mode, Request, Requests};
use crate::{Class, Rank, Result, Status, Tag};

/// Words in a message that needs a rendezvous under every mapping.
const LONG: usize = 50_000;

fn peer(world: &Comm) -> Rank {
    Rank(1 - world.rank().0)
}

fn wait(world: &Comm, request: &mut Request) -> Result<Status> {
    let mut status = Status::EMPTY;
    request.wait(world.process(), &mut status).map(|()| status)
}

fn barrier(world: &Comm) -> Result<()> {
    world.run(Collective::Barrier)
}

#[test]
fn every_mode_carries_data_between_any_two_layouts() {
    job(2, |world| {
        world
            .process()
            .attached()
            .attach(std::ptr::dangling_mut(), 2 * 8 * LONG)?;
        for mode in [
            Mode::Standard,
            Mode::Synchronous,
            Mode::Buffered,
            Mode::Ready,
        ] {
            for (count, strides) in [
                (0, [2, 2]),
                (3, [1, 2]),
                (3, [2, 1]),
                (LONG, [1, 1]),
                (LONG, [2, 2]),
            ] {
                let (data, room) = (
                    Array::new(strides[0], 1..=count as u64),
                    Array::zeroed(strides[1], count + 1),
                );
                let mut request = world.start_receive(room.all(), peer(world), Tag::ANY)?;
                barrier(world)?;
                world.send(data.all(), peer(world), Tag(i32::MAX), mode)?;
                let status = wait(world, &mut request)?;
                assert_eq!(
                    (status.source, status.tag, status.bytes),
                    (peer(world), Tag(i32::MAX), 8 * count)
                );
                room.assert_holds((1..=count as u64).chain([0]), (mode, count, strides));
            }
        }
        world.process().attached().detach(world.process()).map(drop)
    });
}

#[test]
fn a_truncated_receive_keeps_the_beginning_and_its_status() {
    job(2, |world| {
        for (count, stride) in [(5, 1), (5, 2), (LONG, 1), (LONG, 2)] {
            let (data, room) = (Array::new(1, 1..=count as u64), Array::zeroed(stride, 3));
            let (peer, mut status) = (peer(world), Status::EMPTY);
            let outcome = world.send_receive(
                data.all(),
                peer,
                Tag(4),
                room.part(0, 2),
                Rank::ANY,
                Tag(4),
                &mut status,
            );
            assert_fails(outcome, Class::Truncate);
            assert_eq!((status.source, status.bytes), (peer, 16));
            room.assert_holds([1, 2, 0], count);
        }
        Ok(())
    });
}

#[test]
fn bad_ranks_and_tags_are_refused_and_nobody_answers_at_once() {
    job(1, |world| {
        let (data, mut status) = (Array::new(1, [7]), Status::EMPTY);
        for (rank, tag, class) in [
            (1, 0, Class::Rank),
            (-2, 0, Class::Rank),
            (0, -1, Class::Tag),
        ] {
            assert_fails(
                world.send(data.all(), Rank(rank), Tag(tag), Mode::Standard),
                class,
            );
        }
        assert_fails(
            world.start_receive(data.all(), Rank(i32::MIN), Tag(0)),
            Class::Rank,
        );
        assert_fails(
            world.send_receive(
                data.all(),
                Rank(0),
                Tag(0),
                data.all(),
                Rank(0),
                Tag(-2),
                &mut status,
            ),
            Class::Tag,
        );
        assert_eq!(world.try_probe(Rank::ANY, Tag::ANY)?, None);
        world.send_receive_replace(
            data.all(),
            Rank::NULL,
            Tag(0),
            Rank::NULL,
            Tag(0),
            &mut status,
        )?;
        assert_eq!(
            [status, world.probe(Rank::NULL, Tag(3))?],
            [Status::NOBODY; 2]
        );
        assert!(world.claim(Rank::NULL, Tag(3))?.is_null());
        Ok(())
    });
}

#[test]
fn a_buffered_send_needs_room_and_gives_it_back() {
    job(1, |world| {
        let (process, data, room) = (
            world.process(),
            Array::new(1, 0..LONG as u64),
            Array::zeroed(1, LONG),
        );
        let send = || world.send(data.all(), Rank(0), Tag(0), Mode::Buffered);
        assert_fails(send(), Class::Buffer);
        let space = std::ptr::dangling_mut();
        process.attached().attach(space, 8 * LONG)?;
        assert_fails(process.attached().attach(space, 1), Class::Buffer);
        for _ in 0..3 {
            send()?;
            world.receive(room.all(), Rank(0), Tag(0), &mut { Status::EMPTY })?;
        }
        room.assert_holds(data.items(), ());
        assert_eq!(process.attached().detach(process)?, (space, 8 * LONG));
        Ok(())
    });
}

#[test]
fn a_claimed_message_is_hidden_from_other_receives() {
    job(2, |world| {
        let (data, room) = (Array::new(1, [1, 2, 3]), Array::zeroed(2, 3));
        let mut sends = [
            world.start_send(data.part(0, 2), peer(world), Tag(1), Mode::Standard)?,
            world.start_send(data.part(2, 1), peer(world), Tag(1), Mode::Standard)?,
        ];
        let (first, mut status) = (world.claim(Rank::ANY, Tag::ANY)?, Status::EMPTY);
        assert_eq!(
            (
                first.status().bytes,
                world.probe(peer(world), Tag(1))?.bytes
            ),
            (16, 8)
        );
        world.receive(room.part(2, 1), peer(world), Tag(1), &mut status)?;
        first.receive(world.process(), room.part(0, 2), &mut status)?;
        assert_eq!(status.source, peer(world));
        room.assert_holds([1, 2, 3], ());
        sends
            .iter_mut()
            .try_for_each(|send| wait(world, send).map(drop))
    });
}

#[test]
fn a_persistent_request_runs_many_times_and_can_be_cancelled() {
    job(2, |world| {
        let (process, data, room) = (world.process(), Array::zeroed(2, 1), Array::zeroed(2, 1));
        let mut send = world.send_init(data.all(), peer(world), Tag(0), Mode::Synchronous)?;
        let mut receive = world.receive_init(room.all(), Rank::ANY, Tag(0))?;
        assert_eq!(wait(world, &mut receive)?, Status::EMPTY);
        for round in 1..4 {
            // SAFETY: the array has a word, and no operation is using it.
            unsafe { data.start.write(round) };
            receive.start(process)?;
            assert_fails(receive.start(process), Class::Request);
            send.start(process)?;
            assert_eq!(wait(world, &mut receive)?.source, peer(world));
            wait(world, &mut send)?;
            room.assert_holds([round], ());
        }
        receive.start(process)?;
        receive.cancel(process)?;
        assert!(wait(world, &mut receive)?.cancelled);
        send.free(process).and(receive.free(process))
    });
}

#[test]
fn a_freed_request_still_delivers() {
    job(2, |world| {
        let (data, room) = (Array::new(2, 0..LONG as u64), Array::zeroed(2, LONG));
        world
            .start_receive(room.all(), peer(world), Tag(0))?
            .free(world.process())?;
        world
            .start_send(data.all(), peer(world), Tag(0), Mode::Standard)?
            .free(world.process())?;
        // SAFETY: the word is the array's, which is written only under the engine's lock.
        let last = || unsafe { room.start.add(2 * LONG - 2).read() };
        world.engine().wait_until(|_| (last() != 0).then_some(()))?;
        room.assert_holds(data.items(), ());
        Ok(())
    });
}

struct List(Vec<Option<Request>>, Vec<(usize, Tag)>);

impl Requests for List {
    fn count(&self) -> usize {
        self.0.len()
    }

    fn get(&mut self, index: usize) -> Option<&mut Request> {
        self.0[index].as_mut()
    }

    fn completed(&mut self, index: usize, status: Status, outcome: Result<()>) {
        outcome.unwrap();
        self.1.push((index, status.tag));
    }
}

#[test]
fn lists_report_each_completion_once() {
    job(1, |world| {
        let (process, nothing) = (world.process(), Array::zeroed(1, 0));
        let receive = |tag| world.start_receive(nothing.all(), Rank(0), Tag(tag)).ok();
        let send = |tag| world.send(nothing.all(), Rank(0), Tag(tag), Mode::Synchronous);
        let mut list = List(
            vec![None, receive(1), receive(2), receive(3), receive(4)],
            Vec::new(),
        );
        assert_eq!(process.test_any(&mut list)?, Found::Completed(0));
        [4, 2, 1].into_iter().try_for_each(send)?;
        assert!(!process.test_all(&mut list)?);
        assert_eq!(process.wait_any(&mut list)?, Found::Completed(1));
        assert_eq!(process.wait_some(&mut list)?, Found::Completed(2));
        assert_eq!(list.1.split_off(0), [(1, Tag(1)), (2, Tag(2)), (4, Tag(4))]);
        send(3)?;
        process.wait_all(&mut list)?;
        let tags: Vec<_> = list.1.iter().map(|(_, tag)| tag.0).collect();
        assert_eq!(tags, [-1, -1, -1, 3, -1]);
        assert_eq!(process.test_some(&mut list)?, Found::NoneActive);
        Ok(())
    });
}

struct Log(mpsc::Sender<&'static str>);

impl Log {
    fn note(&self, call: &'static str) -> Result<()> {
        self.0.send(call).unwrap();
        Ok(())
    }
}

impl Callbacks for Log {
    fn query(&mut self, status: &mut Status) -> Result<()> {
        status.bytes = 42;
        self.note("query")
    }

    fn free(&mut self) -> Result<()> {
        self.note("free")
    }

    fn cancel(&mut self, is_complete: bool) -> Result<()> {
        self.note(if is_complete { "late cancel" } else { "cancel" })
    }
}

#[test]
fn another_thread_completes_a_generalized_request() {
    job(1, |world| {
        let (process, (log, calls)) = (world.process(), mpsc::channel());
        let (mut request, completer) = Request::generalized(Log(log));
        assert!(request.test(process, &mut { Status::EMPTY }).is_none());
        request.cancel(process)?;
        let status = std::thread::scope(|scope| {
            scope.spawn(|| completer.complete(process));
            wait(world, &mut request)
        })?;
        assert_eq!(
            (status.bytes, Vec::from_iter(calls)),
            (42, vec!["cancel", "query", "free"])
        );
        Ok(())
    });
}
