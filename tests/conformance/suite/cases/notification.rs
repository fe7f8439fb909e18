//! Completion events: when a completion queue wakes its program.

use std::os::fd::{AsFd, AsRawFd};
use std::thread;
use std::time::Duration;

use verbs::{PathOptions, Request, WcStatus};

use crate::rig::*;
use crate::subject::{Model, model, open_two, patience, siw_fault};

/// Sleeps in `poll(2)`, and so makes no call on the device.
fn is_readable_within(source: &impl AsFd, timeout: Duration) -> bool {
    let mut entry = libc::pollfd {
        fd: source.as_fd().as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: the call writes only the one entry.
    unsafe { libc::poll(&mut entry, 1, timeout.as_millis() as i32) == 1 }
}

#[track_caller]
fn assert_wakes_once(side: &Side) {
    assert!(is_readable_within(&side.cq, patience()), "no event came");
    assert_eq!(side.cq.clear_events().unwrap(), 1);
    assert_sleeps(side);
}

#[track_caller]
fn assert_sleeps(side: &Side) {
    assert!(!is_readable_within(&side.cq, PAUSE), "an event came");
}

/// Takes a completion without arming the queue, as a wait would.
#[track_caller]
fn polled(side: &mut Side) -> verbs::Completion {
    eventually("a completion", || side.cq.poll().unwrap())
}

#[test]
fn a_queue_that_is_not_armed_raises_no_event() {
    let (a, mut b) = pair();
    b.post_receives([1], 8);
    a.qp.send(2, b"quiet").unwrap();
    assert_eq!(polled(&mut b).id(), 1);
    assert_sleeps(&b);
}

#[test]
fn arming_gives_one_event_for_any_number_of_completions() {
    let (a, mut b) = pair();
    b.post_receives(0..6, 8);
    for first in [0, 3] {
        b.cq.arm().unwrap();
        assert_sleeps(&b);
        (0..3).for_each(|_| a.qp.send(0, b"wake").unwrap());
        assert_wakes_once(&b);
        (first..first + 3).for_each(|id| assert_eq!(polled(&mut b).id(), id));
    }
}

#[test]
fn each_kind_of_request_wakes_its_requester() {
    let (mut a, b) = pair();
    let memory = b.exposed(100_000, all_rights());
    b.post_receives([0; 2], memory.len());
    for len in [8, memory.len()] {
        for request in [
            Request::send(a.buffer(len)),
            Request::write(a.buffer(len), memory.remote()),
            Request::read(a.sink(len), memory.remote()),
        ] {
            a.cq.arm().unwrap();
            a.qp.post(request).unwrap();
            assert_wakes_once(&a);
            assert!(a.cq.poll().unwrap().expect("the event came first").is_ok());
        }
    }
}

#[test]
fn a_queue_armed_for_solicited_completions_sleeps_through_others() {
    let (a, mut b) = pair();
    b.post_receives([1, 2], 50_000);
    b.cq.arm_solicited().unwrap();
    a.qp.send(0, b"plain").unwrap();
    assert_eq!(polled(&mut b).id(), 1);
    // Soft-iWARP cannot tell the two apart, so there every completion counts.
    if siw_fault(true, false) {
        assert_wakes_once(&b);
        b.cq.arm_solicited().unwrap();
    }
    assert_sleeps(&b);
    a.qp.post(Request::send(a.buffer(50_000)).solicited())
        .unwrap();
    assert_wakes_once(&b);
    assert_eq!(polled(&mut b).id(), 2);
}

#[test]
fn a_failure_counts_as_solicited() {
    let (a, mut b) = pair();
    b.post_receives([1], 4);
    b.cq.arm_solicited().unwrap();
    a.qp.send(2, b"too long").unwrap();
    // SoftRoCE looks only at the sender's flag.
    match model() {
        Model::Rxe => assert_sleeps(&b),
        _ => assert_wakes_once(&b),
    }
    assert_ne!(polled(&mut b).status(), WcStatus::SUCCESS);
}

#[test]
fn a_shared_channel_names_the_queue_that_woke() {
    let [a_pd, b_pd] = open_two().map(|device| device.create_pd().unwrap());
    let channel = b_pd.device().create_channel().unwrap();
    let mut pairs = [(); 2].map(|()| {
        let mut a = Side::new(&a_pd, |options| options);
        let mut b = Side::with_cq(&b_pd, channel.create_cq(8).unwrap(), |options| options);
        connect(&mut a, &mut b, &PathOptions::new());
        b.post_receives([1], 8);
        b.cq.arm().unwrap();
        (a, b)
    });
    for (a, b) in pairs.iter_mut().rev() {
        a.qp.send(2, b"wake").unwrap();
        assert_eq!(channel.wait(patience()).unwrap(), b.cq.id());
        assert_eq!(b.cq.poll().unwrap().unwrap().id(), 1);
    }
    assert_eq!(channel.poll().unwrap(), None);
}

#[test]
fn two_sleepers_never_miss_each_others_message() {
    const ROUNDS: u64 = 100;
    let play = |mut side: Side, serves: bool| {
        let inbox = side.sink(8);
        for round in 0..ROUNDS {
            if serves {
                side.qp.post(Request::send(b"ping").unsignalled()).unwrap();
            }
            side.cq.arm().unwrap();
            let received = loop {
                if let Some(completion) = side.cq.poll().unwrap() {
                    break completion;
                }
                assert!(
                    is_readable_within(&side.cq, patience()),
                    "round {round} was missed"
                );
                side.cq.clear_events().unwrap();
                side.cq.arm().unwrap();
            };
            assert_eq!((received.id(), received.is_ok()), (round, true));
            side.qp.recv(round + 1, inbox.clone()).unwrap();
            if !serves {
                side.qp.post(Request::send(b"pong").unsignalled()).unwrap();
            }
        }
        side
    };
    let (a, b) = pair();
    a.post_receives([0], 8);
    b.post_receives([0], 8);
    thread::scope(|threads| {
        let answering = threads.spawn(|| play(b, false));
        drop((play(a, true), answering.join().unwrap()));
    });
}
