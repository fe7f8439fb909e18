//! Borrowed memory is out of the device's reach once its scope has ended, however that happens.

use std::panic::{self, AssertUnwindSafe};
use std::{mem, thread};

use verbs::{Access, ErrorKind, Peer, QpState, Request, WcStatus};

use crate::{PATIENCE, impatient_pair, pair};

#[test]
fn lent_memory_is_sent_and_received_in_place() {
    let (mut a, mut b) = pair();
    let (source, mut sink) = (vec![7; 100_000], vec![0; 100_000]);
    a.pd.clone().scope(|sending| {
        b.pd.clone().scope(|receiving| {
            b.qp.recv(0, receiving.lend_mut(&mut sink, Access::empty()).unwrap())
                .unwrap();
            a.qp.send(0, sending.lend(&source, Access::empty()).unwrap())
                .unwrap();
            b.complete().unwrap();
            a.complete().unwrap();
        });
    });
    assert!(source == sink);
    assert_eq!(
        [a.qp.state().unwrap(), b.qp.state().unwrap()],
        [QpState::RTS; 2]
    );
}

#[test]
fn a_key_dies_with_its_scope_even_if_its_buffer_is_forgotten() {
    let (mut a, b) = pair();
    let mut bytes = [0; 4];
    let stale = b.pd.scope(|scope| {
        let lent = scope.lend_mut(&mut bytes, Access::REMOTE_WRITE).unwrap();
        a.qp.write(0, b"live", lent.remote()).unwrap();
        a.complete().unwrap();
        mem::ManuallyDrop::new(lent).remote()
    });
    a.qp.write(0, b"dead", stale).unwrap();
    assert_eq!(
        a.cq.wait(PATIENCE).unwrap().status(),
        WcStatus::REM_ACCESS_ERR
    );
    assert_eq!(&bytes, b"live");
}

#[test]
fn a_forgotten_queue_pair_is_stopped_when_the_scope_unwinds() {
    let (mut a, Peer { qp, mut cq, pd, .. }) = impatient_pair();
    let mut bytes = [0; 4];
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        pd.scope(|scope| {
            qp.recv(9, scope.lend_mut(&mut bytes, Access::empty()).unwrap())
                .unwrap();
            mem::forget(qp);
            panic::resume_unwind(Box::new(()));
        })
    }));
    assert!(outcome.is_err());
    a.qp.send(0, b"dead").unwrap();
    assert!(!a.cq.wait(PATIENCE).unwrap().is_ok());
    assert_eq!(bytes, [0; 4]);
    let flushed = cq.wait(PATIENCE).unwrap();
    assert_eq!(
        (flushed.id(), flushed.status()),
        (9, WcStatus::WR_FLUSH_ERR)
    );
}

#[test]
fn a_thread_that_sleeps_on_a_stopped_queue_pair_is_woken() {
    let (_a, Peer { qp, mut cq, pd, .. }) = pair();
    let sleeper = thread::spawn(move || cq.wait(PATIENCE * 10).unwrap().status());
    let mut bytes = [0; 4];
    pd.scope(|scope| {
        qp.recv(0, scope.lend_mut(&mut bytes, Access::empty()).unwrap())
            .unwrap();
        thread::sleep(std::time::Duration::from_millis(50));
    });
    assert_eq!(
        testkit::within(60, || sleeper.join().unwrap()),
        WcStatus::WR_FLUSH_ERR
    );
}

#[test]
fn a_buffer_that_outlives_its_scope_cannot_be_posted() {
    let (a, _b) = pair();
    let mut bytes = [0; 4];
    let escaped =
        a.pd.scope(|scope| scope.lend_mut(&mut bytes, Access::empty()).unwrap());
    let refused = a.qp.recv(0, escaped).unwrap_err();
    assert_eq!(refused.error.kind(), ErrorKind::InvalidInput);
    assert_eq!(
        a.qp.send(0, refused.memory).unwrap_err().error.kind(),
        ErrorKind::InvalidInput
    );
}

#[test]
fn a_shared_borrow_is_never_written() {
    let (a, b) = pair();
    let (bytes, target) = ([0; 8], a.pd.allocate_exposed(8, Access::REMOTE).unwrap());
    b.pd.scope(|scope| {
        assert!(scope.lend(&bytes, Access::REMOTE_WRITE).is_err());
        assert!(scope.lend(&bytes, Access::MW_BIND).is_err());
        // Some drivers fill memory without a look at its rights, so none may see these requests.
        let (lent, remote) = (
            || scope.lend(&bytes, Access::empty()).unwrap(),
            target.remote(),
        );
        for outcome in [
            b.qp.recv(0, lent()),
            b.qp.recv(0, vec![lent()]),
            b.qp.read(0, lent(), remote),
            b.qp.post(Request::fetch_add(lent(), remote, 1)),
            b.qp.post(Request::compare_swap(lent(), remote, 0, 1)),
        ] {
            assert!(outcome.unwrap_err().to_string().contains("`lend_mut`"));
        }
    });
    assert_eq!(b.qp.state().unwrap(), QpState::RTS);
}

#[test]
fn a_shared_receive_queue_takes_no_lent_memory() {
    let (a, _b) = pair();
    let (srq, mut bytes) = (a.pd.create_srq(1, 1).unwrap(), [0; 4]);
    let refused =
        a.pd.scope(|scope| srq.recv(0, scope.lend_mut(&mut bytes, Access::empty()).unwrap()));
    assert_eq!(refused.unwrap_err().error.kind(), ErrorKind::InvalidInput);
}
