//! Drives a recorder as the library would, and reads what it wrote.

use std::time::Duration;

use crate::file::tests::{HEADER, events_in};
use crate::{
    Action, Awaited, Cause, Completion, Event, Key, Operation, Purpose, Recorder, Step, Verb,
};

fn record(work: impl FnOnce(Recorder)) -> Vec<Event> {
    let folder = tempfile::tempdir().unwrap();
    let recorder = Recorder::create(folder.path(), &HEADER).unwrap();
    recorder.begin();
    work(recorder);
    recorder.finalize();
    recorder.finish().unwrap();
    events_in(folder.path()).unwrap()
}

fn steps(events: &[Event]) -> Vec<&Step> {
    let steps = events.iter().filter_map(|event| match event {
        Event::Step(step) => Some(step),
        _ => None,
    });
    steps.collect()
}

fn waits(events: &[Event]) -> Vec<(Cause, Awaited)> {
    let waits = events.iter().filter_map(|event| match *event {
        Event::Wait { cause, awaited, .. } => Some((cause, awaited)),
        _ => None,
    });
    waits.collect()
}

#[test]
fn a_receive_waits_for_its_own_packet_and_not_for_one_that_came_before() {
    let events = record(|recorder| {
        let _call = recorder.call("MPI_Recv");
        recorder.makes(Key::Request(4));
        let waiting = recorder.waiting();
        drop(recorder.handling(1));
        let second = recorder.handling(1);
        recorder.changes(Key::Request(4));
        drop((second, waiting));
        recorder.takes(4);
    });
    let packet = Cause::Packet { from: 1, number: 2 };
    assert_eq!(steps(&events)[1].after[..], [packet, Cause::Mark(1)]);
    assert_eq!(waits(&events), [(Cause::Step(1), Awaited::Sender)]);
}

#[test]
fn what_a_step_has_sent_does_not_wait_for_what_it_needs_later() {
    let events = record(|recorder| {
        recorder.makes(Key::Request(0));
        let _step = recorder.handling(1);
        recorder.sent(1, Purpose::Notice, 0);
        recorder.needs(Key::Request(0));
        recorder.sent(1, Purpose::Eager, 8);
    });
    let steps = steps(&events);
    assert_eq!(steps[0].after[..], [Cause::Packet { from: 1, number: 1 }]);
    assert_eq!(steps[1].after[..], [Cause::Step(0), Cause::Mark(1)]);
    assert!(matches!(
        steps[1].actions[..],
        [Action::Packet { number: 2, .. }]
    ));
}

#[test]
fn a_transfer_that_waited_for_room_ends_only_after_its_registration() {
    let read = Operation {
        peer: 1,
        uses_card: true,
        verb: Verb::Read,
        len: 8,
        requests: 1,
    };
    let events = record(|recorder| {
        recorder.started_transfer(read, 5);
        let (_waiting, late) = (recorder.waiting(), recorder.preparing_late(5));
        drop(recorder.registering(8));
        drop(late);
        let end = recorder.ending_transfer(5);
        recorder.sent(1, Purpose::Notice, 0);
        drop(end);
        assert!(recorder.preparing_late(5).is_none());
    });
    let steps = steps(&events);
    assert_eq!(
        steps[0].after[..],
        [Cause::Completion(Completion::Transfer(1))]
    );
    assert!(matches!(steps[0].actions[..], [Action::Register { .. }]));
    assert_eq!(steps[1].after[..], [Cause::Step(0)]);
}

#[test]
fn every_test_of_a_spin_is_counted_once_and_a_nested_call_not_at_all() {
    let events = record(|recorder| {
        for _ in 0..1000 {
            let _call = recorder.call("MPI_Test");
            assert!(recorder.call("MPI_Comm_rank").is_none());
            drop(recorder.polling());
        }
    });
    let calls = events.iter().map(|event| match event {
        Event::Enter(0) => 1,
        Event::Spin { name: 0, calls, .. } => *calls,
        _ => 0,
    });
    assert_eq!(calls.sum::<u64>(), 1000);
}

#[test]
fn every_brief_call_is_counted_and_one_that_sends_is_in_the_record() {
    let events = record(|recorder| {
        for turn in 1..=1000 {
            let _call = recorder.call("MPI_Win_flush");
            if turn % 100 == 0 {
                recorder.sent(1, Purpose::Active, 0);
            }
        }
    });
    let (mut calls, mut is_in_call, mut sent_in_calls) = (0, false, 0);
    for event in events {
        match event {
            Event::Enter(_) => (calls, is_in_call) = (calls + 1, true),
            Event::Leave => is_in_call = false,
            Event::Act(_) => sent_in_calls += u32::from(is_in_call),
            Event::Untimed { calls: more, .. } => calls += more,
            _ => {}
        }
    }
    assert_eq!((calls, sent_in_calls), (1000, 10));
}

#[test]
fn waiting_for_a_disk_counts_as_a_programs_own_time_and_waiting_for_the_device_does_not() {
    let nap = Duration::from_millis(200);
    let own_time = |events: Vec<Event>| {
        let own = events.iter().map(|event| match event {
            Event::Run(time) => time.wall - time.excluded,
            _ => 0,
        });
        Duration::from_nanos(own.sum())
    };
    assert!(own_time(record(|_| std::thread::sleep(nap))) > nap / 2);
    let in_call = |name| {
        own_time(record(|recorder| {
            let _call = recorder.call(name);
            std::thread::sleep(nap);
        }))
    };
    assert!(in_call("MPI_File_sync") > nap / 2 && in_call("MPI_Send") < nap / 2);
    let in_device = record(|recorder| {
        let (_call, _device) = (recorder.call("MPI_Send"), recorder.in_device());
        std::thread::sleep(nap);
    });
    assert!(own_time(in_device) < nap / 2);
}
