//! Peers in other processes, their deaths, `fork`, and a process's limits.

use std::net::SocketAddr;
use std::{fs, thread};

use testkit::{Background, Run, rerun_as, role};
use verbs::cm::{Connection, Options};
use verbs::{Access, ErrorKind, RemoteBuffer, WcStatus};

use crate::rig::*;
use crate::subject::{open, patience};

const LEN: usize = 200_000;

/// Connects to a new process, which sends a greeting and then only sleeps, and returns the name of
/// the memory that it exposes. That process runs this same test, and never returns from here.
fn meet_a_sleeper() -> (Side, Background, RemoteBuffer) {
    let mut side: Side = Side::new(&open().create_pd().unwrap(), |options| options);
    if let Some(address) = role() {
        let (address, memory) = (
            address.parse::<SocketAddr>(),
            side.exposing(&pattern(1, LEN)),
        );
        // SoftRoCE takes 7 retries for no limit.
        let options = Options::new().retry_count(6);
        side.connection = Some(Connection::connect(&side.qp, address.unwrap(), &options).unwrap());
        side.qp.send(1, &memory.remote().to_bytes()).unwrap();
        thread::sleep(10 * patience());
        panic!("nobody killed this process");
    }
    let listener = listen(side.device());
    let sleeper = rerun_as(&listener.local_addr().to_string()).background();
    side.post_receives([1], RemoteBuffer::BYTES);
    let incoming = listener.next(patience());
    let incoming = incoming.unwrap_or_else(|error| panic!("{error}\n{sleeper}"));
    side.connection = Some(
        incoming
            .accept(&side.qp, &Options::new().ack_timeout(17))
            .unwrap(),
    );
    let remote = RemoteBuffer::from_bytes(&side.receives(1)).unwrap();
    (side, sleeper, remote)
}

/// Whether this is a process in which the test runs alone. If not, runs it in one.
fn is_alone() -> bool {
    if role().is_none() {
        rerun_as("alone")
            .succeeds_within(2 * patience().as_secs())
            .says("1 passed");
    }
    role().is_some()
}

#[test]
fn a_sleeping_process_serves_reads_and_writes() {
    let (mut side, _sleeper, remote) = meet_a_sleeper();
    let sink = side.sink(LEN);
    for seed in 1..4 {
        side.qp.read(1, sink.clone(), remote).unwrap();
        side.succeeds(1);
        assert_bytes(&sink.to_vec(), &pattern(seed, LEN));
        side.qp
            .write(2, side.holding(&pattern(seed + 1, LEN)), remote)
            .unwrap();
        side.succeeds(2);
    }
}

#[test]
fn a_peer_that_is_killed_disconnects() {
    let (mut side, mut sleeper, _) = meet_a_sleeper();
    side.post_receives([1], 8);
    sleeper.signal(libc::SIGKILL);
    side.connection
        .as_mut()
        .unwrap()
        .wait_disconnect(patience())
        .unwrap();
    side.ends(1, WcStatus::WR_FLUSH_ERR);
}

#[test]
fn a_read_from_a_peer_that_was_killed_fails() {
    let (mut side, sleeper, remote) = meet_a_sleeper();
    let sink = side.sink(8);
    side.qp.read(1, sink.clone(), remote).unwrap();
    side.succeeds(1);
    drop(sleeper);
    // A device takes a moment to learn of the death.
    let status = eventually("a READ to fail", || {
        if let refused @ Err(_) = side.qp.read(2, sink.clone(), remote) {
            assert!(is_refused_in_err(refused));
            return Some(WcStatus::WR_FLUSH_ERR);
        }
        Some(side.next().status()).filter(|&status| status != WcStatus::SUCCESS)
    });
    let expected = [WcStatus::RETRY_EXC_ERR, WcStatus::WR_FLUSH_ERR];
    assert!(expected.contains(&status), "{status}");
}

#[test]
fn a_forked_child_cannot_use_or_harm_its_parents_objects() {
    // The child of a process with other tests' threads could find their locks taken.
    if !is_alone() {
        return;
    }
    let (mut a, mut b) = pair();
    let target = b.exposed(8, Access::REMOTE_WRITE);
    // SAFETY: no other thread holds a lock, but for the device's own, which provides for this.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let refused = a.qp.write(1, b"by child", target.remote()).is_err();
        drop((a, b, target));
        let (mut c, mut d) = pair();
        assert_works(&mut c, &mut d);
        // SAFETY: this ends the child, without the test harness.
        unsafe { libc::_exit(if refused { 42 } else { 1 }) }
    }
    let mut status = 0;
    // SAFETY: the call writes only the status.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    assert_eq!(
        (libc::WIFEXITED(status), libc::WEXITSTATUS(status)),
        (true, 42)
    );
    assert_eq!(target.to_vec(), [0; 8]);
    target.write_at(0, b"........");
    a.qp.write(2, b"parent's", target.remote()).unwrap();
    a.succeeds(2);
    assert_works(&mut a, &mut b);
    assert_eq!(target.to_vec(), b"parent's");
}

#[test]
fn closing_the_device_leaves_no_descriptor_or_thread_behind() {
    if !is_alone() {
        return;
    }
    let held =
        || ["fd", "task"].map(|kind| fs::read_dir(format!("/proc/self/{kind}")).unwrap().count());
    let use_and_close = || {
        let (mut a, mut b): (Side, Side) = unconnected(|options| options);
        let _ends = connect_through_cm(&a.qp, &b.qp, &Options::new(), &Options::new());
        assert_works(&mut a, &mut b);
    };
    // librdmacm keeps what it opens at its first use.
    use_and_close();
    let before = held();
    (0..4).for_each(|_| use_and_close());
    eventually("descriptors and threads to go", || {
        held()
            .iter()
            .zip(before)
            .all(|(now, then)| *now <= then)
            .then_some(())
    });
}

#[test]
fn the_memlock_limit_binds_only_a_device_that_pins_and_is_then_named() {
    const LIMIT: libc::rlimit = libc::rlimit {
        rlim_cur: 64 << 10,
        rlim_max: 64 << 10,
    };
    if !is_alone() {
        return;
    }
    let pd = open().create_pd().unwrap();
    // SAFETY: neither call touches memory but its argument. The limit does not bind root.
    unsafe {
        assert_eq!(libc::setrlimit(libc::RLIMIT_MEMLOCK, &LIMIT), 0);
        libc::setuid(65534);
    }
    match pd.allocate(1 << 20) {
        Ok(_) => assert!(pd.device().is_software()),
        Err(error) => {
            assert!(!pd.device().is_software(), "{error}");
            assert_eq!(error.kind(), ErrorKind::Exhausted);
            let text = error.to_string();
            assert!(
                text.contains("64 KiB") && text.contains("ulimit -l"),
                "{text}"
            );
        }
    }
}
