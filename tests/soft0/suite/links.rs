//! Traffic on each link while all is well.

use std::time::Duration;

use settings::Link;
use testkit::{role, until};
use verbs::raw::Segment;
use verbs::{Access, LocalKey, Request};

use crate::rig::{self, SECONDS, exchange, links, noise, on, open, pair, peer};

#[test]
fn messages_of_every_size_arrive_whole() {
    for settings in links() {
        let (mut a, mut b) = pair(&settings, &settings);
        for len in [
            1,
            48,
            112,
            113,
            4096,
            16 << 10,
            (32 << 10) + 1,
            (128 << 10) + 1,
            5 << 20,
        ] {
            exchange(&mut a, &mut b, &noise(1, len));
            exchange(&mut b, &mut a, &noise(2, len));
        }
    }
}

#[test]
fn auto_finds_the_link_that_the_peer_takes() {
    for link in [Link::Shm, Link::Tcp] {
        let (mut a, mut b) = pair(&on(Link::Auto), &on(link));
        exchange(&mut a, &mut b, b"dialled by auto");
        let (mut a, mut b) = pair(&on(link), &on(Link::Auto));
        exchange(&mut a, &mut b, b"answered by auto");
    }
}

#[test]
fn peers_that_dial_each_other_at_once_lose_nothing() {
    for settings in links().iter().cycle().take(60) {
        let (a, b) = pair(settings, settings);
        let mut peers = [a, b];
        for peer in &peers {
            peer.qp.recv(1, peer.pd.allocate(8).unwrap()).unwrap();
        }
        let buffers = peers
            .each_ref()
            .map(|peer| peer.pd.allocate_from(b"crossing").unwrap());
        for (peer, buffer) in peers.iter().zip(buffers) {
            peer.qp.send(2, buffer).unwrap();
        }
        for peer in &mut peers {
            assert_eq!(
                peer.complete().unwrap().id() + peer.complete().unwrap().id(),
                3
            );
        }
    }
}

#[test]
fn a_device_talks_to_itself_and_to_many_others() {
    for settings in links() {
        let hub = open(&settings);
        let others = (0..5).map(|_| open(&settings)).chain([hub.clone()]);
        let mut pairs: Vec<_> = others
            .map(|other| verbs::pair_between(&hub, &other, verbs::QpOptions::new).unwrap())
            .collect();
        for round in 0..3 {
            for (a, b) in &mut pairs {
                exchange(a, b, &noise(round, 70_000));
                exchange(b, a, &noise(round, 7));
            }
        }
    }
}

#[test]
fn a_burst_is_delivered_when_neither_side_calls_again() {
    for settings in links() {
        let (a, b) = pair(&settings, &settings);
        let target =
            b.pd.allocate_exposed(800, Access::LOCAL_WRITE | Access::REMOTE_WRITE)
                .unwrap();
        for round in 1..=2u64 {
            let sources: Vec<_> = (0..50)
                .map(|_| a.pd.allocate_from(&round.to_ne_bytes()).unwrap())
                .collect();
            for (index, source) in sources.into_iter().enumerate() {
                a.qp.post(
                    Request::write(source, target.remote().slice(index * 8..index * 8 + 8))
                        .unsignalled(),
                )
                .unwrap();
            }
            until(SECONDS, "the last WRITE", || {
                (target.to_vec()[..400] == round.to_ne_bytes().repeat(50)).then_some(())
            });
        }
    }
}

#[test]
fn a_sleeping_process_is_written_and_read_and_then_stays_asleep() {
    if role().is_some() {
        return rig::be_a_target();
    }
    for link in [Link::Shm, Link::Tcp] {
        let mut own = peer(&open(&on(link)));
        let (target, memory) = rig::start_target(&mut rig::process("target", link), &own);
        let bytes = noise(3, rig::TARGET_LEN);
        own.qp
            .write(1, own.pd.allocate_from(&bytes).unwrap(), memory)
            .unwrap();
        own.qp
            .read(2, own.pd.allocate_read_sink(bytes.len()).unwrap(), memory)
            .unwrap();
        own.complete().unwrap();
        assert_eq!(
            own.complete().unwrap().into_exposed().unwrap().to_vec(),
            bytes
        );

        // Each thread's status counts its wake-ups.
        let wake_ups = || -> Vec<String> {
            let threads = std::fs::read_dir(format!("/proc/{}/task", target.id())).unwrap();
            let statuses = threads.map(|thread| {
                std::fs::read_to_string(thread.unwrap().path().join("status")).unwrap()
            });
            statuses
                .map(|status| {
                    status
                        .lines()
                        .filter(|line| line.contains("ctxt_switches"))
                        .collect()
                })
                .collect()
        };
        until(SECONDS, "the target to fall silent", || {
            let before = wake_ups();
            std::thread::sleep(Duration::from_millis(500));
            (wake_ups() == before).then_some(())
        });
    }
}

#[test]
fn the_kernel_reads_a_peers_private_memory_only_as_its_key_allows() {
    let (mut a, mut b) = pair(&on(Link::Shm), &on(Link::Shm));
    exchange(&mut a, &mut b, b"connected");
    let (mut bytes, mut sink) = (noise(3, 100_000), vec![0; 99_000]);
    let segment = Segment::new(sink.as_mut_ptr(), sink.len() as u32, LocalKey(0));
    let (start, len) = (bytes.as_mut_ptr(), bytes.len());
    let read = |key, offset: u64| {
        let target = a.qp.target_raw(key);
        // SAFETY: the sink is writable, and is looked at only afterwards.
        unsafe { target.try_read_unaided(&a.qp, start as u64 + offset, &segment) }
    };
    // SAFETY: the bytes outlive the regions, and are only read.
    let expose =
        |access| unsafe { b.pd.register(start, len, access | Access::LOCAL_WRITE) }.unwrap();
    let (readable, writable) = (expose(Access::REMOTE_READ), expose(Access::REMOTE_WRITE));
    let key = readable.remote_key();
    assert!(read(key, 1000));
    assert!(!read(key, 1001) && !read(writable.remote_key(), 0));
    drop(readable);
    assert!(!read(key, 0));
    assert!(sink == bytes[1000..]);
}
