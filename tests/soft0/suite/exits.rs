//! Receivers that leave by `_exit` at their last completion, with no chance to send what they hold back.

use std::time::Duration;

use settings::Link;
use testkit::{Background, role};
use verbs::{Access, Device, PathOptions, Peer, RemoteBuffer, Request, WcStatus};

use crate::rig::{self, SECONDS, on, open, peer};

/// Starts the peer. Requests to it never time out: a slow one would be sent a probe, and one that
/// leaves with that unread resets its connection.
fn start(role: &str, link: Link, own: &Peer) -> (Background, RemoteBuffer) {
    let patient = PathOptions::new().timeout(0);
    rig::start_target_with(&mut rig::process(role, link), own, &patient)
}

/// Polls for long enough to count as present, so that no background thread acknowledges for it.
fn spin_for_message(own: &mut Peer) {
    while own
        .cq
        .poll()
        .unwrap()
        .is_none_or(|completion| completion.id() != 1)
    {}
}

/// Answers `rounds` messages, and leaves when the next has come.
fn be_a_receiver(rounds: usize) -> ! {
    let mut own = peer(&Device::open("soft0").unwrap());
    (0..=rounds).for_each(|_| own.qp.recv(1, own.pd.allocate(8).unwrap()).unwrap());
    rig::introduce(&own, own.pd.allocate_read_sink(8).unwrap().remote());
    for _ in 0..rounds {
        spin_for_message(&mut own);
        own.qp.send(2, b"answer").unwrap();
    }
    spin_for_message(&mut own);
    // SAFETY: it ends the process.
    unsafe { libc::_exit(0) }
}

/// Posts a request to a peer that has left, and checks that it is the first to fail.
#[track_caller]
fn assert_only_the_next_fails(own: &mut Peer, case: &str) {
    // It is flushed if one before it fails.
    own.qp.send(4, b"too late").unwrap();
    let mut ends = std::iter::repeat_with(|| own.cq.wait(Duration::from_secs(SECONDS)).unwrap());
    let failed = ends.find(|end| end.status() != WcStatus::SUCCESS).unwrap();
    let found = (failed.id(), failed.status());
    assert_eq!(found, (4, WcStatus::RETRY_EXC_ERR), "{case}");
}

#[test]
fn a_placed_write_does_not_fail_though_its_target_leaves_at_once() {
    if role().is_some() {
        let mut own = peer(&Device::open("soft0").unwrap());
        let memory = own.pd.allocate_exposed(8, Access::REMOTE_WRITE).unwrap();
        rig::introduce(&own, memory.remote());
        while memory.to_vec() != b"the last" {
            assert!(own.cq.poll().unwrap().is_none());
        }
        // SAFETY: it ends the process.
        unsafe { libc::_exit(0) }
    }
    for link in [Link::Shm, Link::Tcp] {
        for is_signalled in [true, false] {
            let mut own = peer(&open(&on(link)));
            let (target, memory) = start("target", link, &own);
            own.qp.write(2, b"earlier!", memory).unwrap();
            own.complete().unwrap();
            let last = Request::write(b"the last", memory).id(3);
            let last = if is_signalled {
                last
            } else {
                last.unsignalled()
            };
            own.qp.post(last).unwrap();
            target.succeeds_within(SECONDS);
            assert_only_the_next_fails(&mut own, &format!("{link:?} {is_signalled}"));
        }
    }
}

#[test]
fn a_delivered_send_succeeds_though_its_receiver_leaves_at_once() {
    if let Some(rounds) = role() {
        be_a_receiver(rounds.parse().unwrap());
    }
    for link in [Link::Shm, Link::Tcp] {
        for (rounds, is_signalled) in [(0, true), (0, false), (5, true), (5, false)] {
            let mut own = peer(&open(&on(link)));
            let (receiver, _) = start(&rounds.to_string(), link, &own);
            for _ in 0..rounds {
                own.qp.recv(1, own.pd.allocate(8).unwrap()).unwrap();
                own.qp.send(2, b"question").unwrap();
                spin_for_message(&mut own);
            }
            let last = Request::send(b"last").id(3);
            own.qp
                .post(if is_signalled {
                    last
                } else {
                    last.unsignalled()
                })
                .unwrap();
            receiver.succeeds_within(SECONDS);
            assert_only_the_next_fails(&mut own, &format!("{link:?} {rounds} {is_signalled}"));
        }
    }
}
