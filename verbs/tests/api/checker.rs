//! The checker in a Rust test. `tests/verbs_programs` has each misuse, in C.

use testkit::Run;
use verbs::settings::Check;
use verbs::{Access, Device, Locality, Peer, Request, Settings};

use crate::bytes;

fn checked_pair(card: &str) -> (Peer, Peer) {
    let mut settings = Settings::default().with_check(Check::ON);
    settings.set("card", card).unwrap();
    let device = Device::with_settings(&settings).unwrap();
    assert!(!device.path_properties(Locality::SameHost).is_direct);
    verbs::pair_on(&device).unwrap()
}

#[test]
fn a_report_fails_a_test_that_would_pass() {
    let Some(role) = testkit::role() else {
        let run = testkit::rerun_as("misuse").finishes_within(60);
        run.says("check: reuse: QP 0x")
            .says("bytes 5..6 of its 64 bytes");
        run.says("api/checker.rs:").says("1 passed");
        assert_eq!(run.status.code(), Some(66), "{run}");
        let twin = testkit::rerun_as("correct").succeeds_within(60);
        return assert!(!twin.stderr.contains("check:"), "{twin}");
    };
    let (mut a, b) = checked_pair("none");
    let source = a.pd.allocate_exposed(64, Access::empty()).unwrap();
    let target = b.pd.allocate_exposed(64, Access::REMOTE_WRITE).unwrap();
    a.qp.write(1, source.clone(), target.remote()).unwrap();
    if role == "misuse" {
        source.write_at(5, b"x");
    }
    a.complete().unwrap();
    source.write_at(6, b"y");
}

#[test]
fn data_comes_only_with_its_completion_also_on_iwarp() {
    for card in ["none", "e810-iwarp"] {
        let (mut a, mut b) = checked_pair(card);
        let sink = a.pd.allocate_read_sink(5).unwrap();
        let source = b.pd.allocate_exposed(5, Access::REMOTE_READ).unwrap();
        source.write_at(0, b"hello");
        b.qp.recv(0, b.pd.allocate(4).unwrap()).unwrap();
        a.qp.read(1, sink.clone(), source.remote()).unwrap();
        a.qp.post(Request::send(b"next").unsignalled()).unwrap();
        assert_eq!(bytes(b.complete().unwrap()), b"next");
        assert_eq!(sink.to_vec(), [0xcb; 5]);
        assert_eq!(a.complete().unwrap().id(), 1);
        assert_eq!(sink.to_vec(), b"hello");
    }
}
