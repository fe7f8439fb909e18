//! What each side sees when a request on a reliable connection cannot be served.

use verbs::{
    Access, Capability, ErrorKind, PathOptions, RemoteBuffer, RemoteKey, Request, WcStatus,
};

use crate::outcome::assert_outcome;
use crate::rig::*;
use crate::subject::{by_model, has, lacks, siw_fault};

const STRICT_ACCESS: &str = "REM_ACCESS_ERR in ERR / nothing in ERR with QP_ACCESS_ERR";
const RXE_ACCESS: &str = "REM_ACCESS_ERR in ERR / nothing in ERR";
const UNREACHED: &str = "no case gets this far on siw";

/// A WRITE whose key does not allow it. On iWARP it succeeds as soon as it has left.
const DENIED_WRITE: [&str; 3] = [
    STRICT_ACCESS,
    RXE_ACCESS,
    "SUCCESS in ERR / nothing in ERR with QP_ACCESS_ERR",
];
const UNREPORTED: &str = "SUCCESS in ERR / nothing in ERR";

/// A WRITE whose key is not B's.
fn unknown_write() -> [&'static str; 3] {
    [
        STRICT_ACCESS,
        RXE_ACCESS,
        siw_fault(UNREPORTED, DENIED_WRITE[2]),
    ]
}

fn denied_read() -> [&'static str; 3] {
    let half_closed = "WR_FLUSH_ERR in ERR / nothing in RTS with QP_REQ_ERR";
    [
        STRICT_ACCESS,
        RXE_ACCESS,
        siw_fault(half_closed, STRICT_ACCESS),
    ]
}

/// Gives up on a silent peer within a tenth of a second.
fn impatient() -> PathOptions {
    PathOptions::new().timeout(12).retry_count(2)
}

fn with_wrong_key(remote: RemoteBuffer) -> RemoteBuffer {
    let key = RemoteKey(remote.key.0 ^ 0x0055_5500);
    RemoteBuffer { key, ..remote }
}

fn shifted(remote: RemoteBuffer, by: i64) -> RemoteBuffer {
    let address = remote.address.wrapping_add_signed(by);
    RemoteBuffer { address, ..remote }
}

/// Has A WRITE all of a region of B's that has `access`, by what `aim` makes of its name.
#[track_caller]
fn assert_write_fails(access: Access, aim: fn(RemoteBuffer) -> RemoteBuffer, outcome: [&str; 3]) {
    // One packet of the path, and several of any size.
    for len in by_model(&[4096, 100_000][..], &[4096, 100_000], &[4096]) {
        let (mut a, mut b) = pair();
        let target = b.exposed(*len, access);
        a.qp.write(1, a.holding(&pattern(1, *len)), aim(target.remote()))
            .unwrap();
        assert_outcome(&mut a, &mut b, outcome);
        assert_bytes(&target.to_vec(), &vec![0; *len]);
    }
}

/// As [`assert_write_fails`], for a READ.
#[track_caller]
fn assert_read_fails(access: Access, aim: fn(RemoteBuffer) -> RemoteBuffer) {
    let (mut a, mut b) = pair();
    let (source, sink) = (b.exposed(4096, access), a.sink(4096));
    source.write_at(0, &pattern(2, 4096));
    a.qp.read(1, sink.clone(), aim(source.remote())).unwrap();
    assert_outcome(&mut a, &mut b, denied_read());
    assert_bytes(&sink.to_vec(), &[0; 4096]);
}

#[test]
fn a_write_with_a_wrong_key_fails() {
    assert_write_fails(all_rights(), with_wrong_key, unknown_write());
}

#[test]
fn a_write_with_immediate_data_and_a_wrong_key_fails_its_receive() {
    if lacks(Capability::Immediate) {
        return;
    }
    let (mut a, mut b) = pair();
    let target = b.exposed(64, all_rights());
    b.post_receives([1], 8);
    let write = Request::write(a.holding(&pattern(1, 64)), with_wrong_key(target.remote()));
    a.qp.post(write.immediate(7)).unwrap();
    let strict = "REM_ACCESS_ERR in ERR / LOC_ACCESS_ERR in ERR";
    let rxe = "REM_ACCESS_ERR in ERR / REM_ACCESS_ERR in ERR";
    assert_outcome(&mut a, &mut b, [strict, rxe, UNREACHED]);
    assert_bytes(&target.to_vec(), &[0; 64]);
}

#[test]
fn a_write_that_ends_past_its_region_changes_nothing() {
    assert_write_fails(all_rights(), |remote| shifted(remote, 1), DENIED_WRITE);
}

#[test]
fn a_write_that_starts_before_its_region_changes_nothing() {
    assert_write_fails(all_rights(), |remote| shifted(remote, -1), DENIED_WRITE);
}

#[test]
fn a_write_needs_the_right_to_write() {
    assert_write_fails(
        all_rights() - Access::REMOTE_WRITE,
        |remote| remote,
        DENIED_WRITE,
    );
}

#[test]
fn a_read_with_a_wrong_key_fails() {
    assert_read_fails(all_rights(), with_wrong_key);
}

#[test]
fn a_read_that_ends_past_its_region_brings_nothing() {
    assert_read_fails(all_rights(), |remote| shifted(remote, 1));
}

#[test]
fn a_read_needs_the_right_to_read() {
    assert_read_fails(all_rights() - Access::REMOTE_READ, |remote| remote);
}

#[test]
fn an_atomic_needs_its_right_its_key_and_a_word_within_the_region() {
    if lacks(Capability::Atomics) {
        return;
    }
    let aims: [fn(_) -> _; 3] = [|remote| remote, with_wrong_key, |remote| shifted(remote, 8)];
    let rights = [
        Access::REMOTE - Access::REMOTE_ATOMIC,
        Access::REMOTE,
        Access::REMOTE,
    ];
    for (aim, access) in aims.into_iter().zip(rights) {
        let (mut a, mut b) = pair();
        let word = b.exposed(8, access);
        a.qp.post(Request::fetch_add(a.buffer(8), aim(word.remote()), 1))
            .unwrap();
        assert_outcome(&mut a, &mut b, [STRICT_ACCESS, RXE_ACCESS, UNREACHED]);
        assert_eq!(word.to_vec(), [0; 8]);
    }
}

#[test]
fn a_key_of_another_protection_domain_is_denied() {
    let (mut a, mut b) = pair();
    let other = b.device().create_pd().unwrap();
    let target = other.allocate_exposed(8, Access::REMOTE_WRITE).unwrap();
    a.qp.write(1, a.holding(b"intruder"), target.remote())
        .unwrap();
    assert_outcome(&mut a, &mut b, DENIED_WRITE);
    assert_eq!(target.to_vec(), [0; 8]);
}

#[test]
fn a_key_that_has_worked_is_denied_once_its_region_is_local() {
    let (mut a, mut b) = pair();
    let target = b.exposed(8, Access::REMOTE_WRITE);
    let remote = target.remote();
    a.qp.write(1, b"in time.", remote).unwrap();
    a.succeeds(1);
    assert_works(&mut a, &mut b);
    let local = target.into_local().unwrap();
    a.qp.write(2, a.holding(b"too late"), remote).unwrap();
    assert_outcome(&mut a, &mut b, unknown_write());
    assert_bytes(&local, b"in time.");
}

#[test]
fn an_empty_write_or_read_needs_no_key() {
    let (mut a, mut b) = pair();
    let memory = b.exposed(8, all_rights());
    let nowhere = with_wrong_key(memory.remote());
    a.qp.write(1, a.buffer(0), nowhere).unwrap();
    a.qp.read(2, a.sink(0), nowhere).unwrap();
    assert_outcome(
        &mut a,
        &mut b,
        ["SUCCESS SUCCESS in RTS / nothing in RTS"; 3],
    );
}

#[test]
fn a_queue_pair_may_forbid_what_a_region_allows() {
    if lacks(Capability::ManualConnect) {
        return;
    }
    for forbidden in [
        Access::REMOTE_WRITE,
        Access::REMOTE_READ,
        Access::REMOTE_ATOMIC,
    ] {
        let path = PathOptions::new().access(Access::REMOTE - forbidden);
        let (mut a, mut b) = pair_with(|options| options, &path);
        let (word, local) = (b.exposing(b"original"), a.exposing(b"intruder"));
        let request = match forbidden {
            Access::REMOTE_WRITE => Request::write(local.clone(), word.remote()),
            Access::REMOTE_READ => Request::read(local.clone(), word.remote()),
            _ => Request::fetch_add(local.clone(), word.remote(), 1),
        };
        a.qp.post(request).unwrap();
        let outcome = [
            "REM_INV_REQ_ERR in ERR / nothing in ERR with QP_REQ_ERR",
            "REM_INV_REQ_ERR in ERR / nothing in ERR",
            UNREACHED,
        ];
        assert_outcome(&mut a, &mut b, outcome);
        assert_eq!([word.to_vec(), local.to_vec()], [b"original", b"intruder"]);
    }
}

#[test]
fn a_fault_flushes_the_responders_receives() {
    let (mut a, mut b) = pair();
    let target = b.exposed(8, Access::REMOTE_WRITE);
    b.post_receives([1, 2], 8);
    a.qp.write(3, a.buffer(8), with_wrong_key(target.remote()))
        .unwrap();
    let outcome = [
        "REM_ACCESS_ERR in ERR / WR_FLUSH_ERR WR_FLUSH_ERR in ERR with QP_ACCESS_ERR",
        "REM_ACCESS_ERR in ERR / WR_FLUSH_ERR WR_FLUSH_ERR in ERR",
        siw_fault(
            "SUCCESS in ERR / WR_FLUSH_ERR WR_FLUSH_ERR in ERR",
            "SUCCESS in ERR / WR_FLUSH_ERR WR_FLUSH_ERR in ERR with QP_ACCESS_ERR",
        ),
    ];
    assert_outcome(&mut a, &mut b, outcome);
}

#[test]
fn requests_before_a_fault_take_effect_and_those_after_it_do_not() {
    let (mut a, b) = pair();
    let target = b.exposed(3, Access::REMOTE_WRITE);
    let place = |at| target.remote().slice(at..);
    let mut requests = vec![
        Request::write(a.holding(&[1]), place(0))
            .id(1)
            .unsignalled(),
        Request::write(a.holding(&[2]), with_wrong_key(place(1)))
            .id(2)
            .unsignalled(),
        Request::write(a.holding(&[3]), place(2)).id(3),
    ];
    a.qp.post_batch(&mut requests).unwrap();
    if has(Capability::WriteCompletionPlaces) {
        a.succeeds(1);
        a.ends(2, WcStatus::REM_ACCESS_ERR);
        a.ends(3, WcStatus::WR_FLUSH_ERR);
    } else {
        assert_eq!([(); 3].map(|()| a.next().id()), [1, 2, 3]);
    }
    eventually("B to fail", || {
        (b.state() == verbs::QpState::ERR).then_some(())
    });
    assert_eq!(target.to_vec(), [1, 0, 0]);
}

#[test]
fn a_send_longer_than_its_receive_fails_on_both_sides() {
    let lengths = [(128, 64), (1, 0), (100_001, 100_000)];
    for &(len, room) in by_model(&lengths[..], &lengths, &lengths[..1]) {
        let (mut a, mut b) = pair();
        let memory = b.sink(room + 8);
        b.qp.recv(1, memory.slice(..room)).unwrap();
        a.qp.send(2, a.holding(&pattern(3, len))).unwrap();
        let outcome = [
            "REM_INV_REQ_ERR in ERR / LOC_LEN_ERR in ERR",
            "REM_OP_ERR in ERR / LOC_QP_OP_ERR in ERR",
            "SUCCESS in ERR / LOC_LEN_ERR in ERR with QP_FATAL",
        ];
        assert_outcome(&mut a, &mut b, outcome);
        assert_eq!(memory.slice(room..).to_vec(), [0; 8]);
    }
}

#[test]
fn a_send_with_no_receive_and_no_retries_fails() {
    let (mut a, mut b) = pair_with(|options| options, &PathOptions::new().rnr_retry(0));
    a.qp.send(1, a.buffer(64)).unwrap();
    let gives_up = "RNR_RETRY_EXC_ERR in ERR / nothing in RTS";
    let breaks = siw_fault(UNREPORTED, "SUCCESS in ERR / nothing in ERR with QP_FATAL");
    assert_outcome(&mut a, &mut b, [gives_up, gives_up, breaks]);
}

#[test]
fn retries_for_a_receive_run_out() {
    if lacks(Capability::RnrRetry) {
        return;
    }
    let (mut a, mut b) = pair_with(|options| options, &PathOptions::new().rnr_retry(3));
    let target = b.exposed(8, Access::REMOTE_WRITE);
    a.qp.post(Request::write(a.buffer(8), target.remote()).immediate(1))
        .unwrap();
    a.qp.send(2, a.buffer(8)).unwrap();
    let gives_up = "RNR_RETRY_EXC_ERR WR_FLUSH_ERR in ERR / nothing in RTS";
    assert_outcome(&mut a, &mut b, [gives_up, gives_up, UNREACHED]);
}

#[test]
fn sends_wait_for_receives_that_come_late() {
    if lacks(Capability::RnrRetry) {
        return;
    }
    let (mut a, mut b) = pair();
    let lengths = [64, 100_000, 0, 5000];
    for (id, len) in (0..).zip(lengths) {
        a.qp.send(id, a.holding(&pattern(id, len))).unwrap();
    }
    for (id, len) in (0..).zip(lengths) {
        a.stays_quiet();
        b.post_receives([id], len);
        assert_bytes(&b.receives(id), &pattern(id, len));
        a.succeeds(id);
    }
}

#[test]
fn memory_that_is_not_writable_is_refused_as_a_sink() {
    let (mut a, mut b) = pair();
    let (source, constant) = (b.exposing(b"intruder"), *b"constant");
    a.pd.clone().scope(|scope| {
        let sink = || scope.lend(&constant, Access::empty()).unwrap();
        assert_refused(
            a.qp.read(1, sink(), source.remote()),
            ErrorKind::InvalidInput,
        );
        assert_refused(a.qp.recv(2, sink()), ErrorKind::InvalidInput);
    });
    assert_works(&mut a, &mut b);
}

#[test]
fn memory_of_another_protection_domain_is_refused() {
    let (mut a, mut b) = pair();
    let other = a.device().create_pd().unwrap();
    assert_refused(
        a.qp.send(1, other.allocate(8).unwrap()),
        ErrorKind::InvalidInput,
    );
    assert_refused(
        a.qp.recv(2, other.allocate(8).unwrap()),
        ErrorKind::InvalidInput,
    );
    assert_works(&mut a, &mut b);
}

#[test]
fn a_request_out_of_sequence_is_never_served() {
    if lacks(Capability::ManualConnect) {
        return;
    }
    for offset in [10, -10] {
        let (mut a, mut b): (Side, Side) = unconnected(|options| options);
        let (mut own, peer) = (a.qp.address().unwrap(), b.qp.address().unwrap());
        // Until SoftRoCE has served a request it answers a duplicate as if the number were 2^24 - 1,
        // which a requester in the upper half of the range takes for an acknowledgement.
        own.psn = 1000;
        let psn = own.psn.wrapping_add_signed(offset);
        a.qp.connect_with(&peer, &impatient().psn(psn)).unwrap();
        b.qp.connect(&own).unwrap();
        let target = b.exposed(8, Access::REMOTE_WRITE);
        a.qp.write(1, a.holding(b"mistimed"), target.remote())
            .unwrap();
        assert_outcome(&mut a, &mut b, ["RETRY_EXC_ERR in ERR / nothing in RTS"; 3]);
        assert_eq!(target.to_vec(), [0; 8]);
    }
}

#[test]
fn a_peer_that_is_not_connected_or_has_failed_serves_nothing() {
    if lacks(Capability::ManualConnect) {
        return;
    }
    for state in ["INIT", "ERR"] {
        let (mut a, mut b): (Side, Side) = unconnected(|options| options);
        a.qp.connect_with(&b.qp.address().unwrap(), &impatient())
            .unwrap();
        if state == "ERR" {
            b.qp.connect(&a.qp.address().unwrap()).unwrap();
            b.qp.set_error().unwrap();
        }
        let target = b.exposed(8, Access::REMOTE_WRITE);
        a.qp.write(1, a.holding(b"unwanted"), target.remote())
            .unwrap();
        let outcome = format!("RETRY_EXC_ERR in ERR / nothing in {state}");
        assert_outcome(&mut a, &mut b, [&outcome; 3]);
        assert_eq!(target.to_vec(), [0; 8]);
    }
}

#[test]
fn a_write_to_a_destroyed_queue_pair_fails() {
    let (mut a, b) = pair_with(|options| options, &impatient());
    let target = b.exposed(8, Access::REMOTE_WRITE);
    drop(b);
    if !has(Capability::ManualConnect) {
        eventually("A to notice", || {
            (a.state() == verbs::QpState::ERR).then_some(())
        });
    }
    let posted = a.qp.write(1, a.holding(b"too late"), target.remote());
    if is_refused_in_err(posted) {
        return;
    }
    let gives_up = WcStatus::RETRY_EXC_ERR;
    let completion = a.ends(1, by_model(gives_up, gives_up, WcStatus::WR_FLUSH_ERR));
    assert_bytes(&completion.into_buffer().unwrap(), b"too late");
    assert_eq!(target.to_vec(), [0; 8]);
}
