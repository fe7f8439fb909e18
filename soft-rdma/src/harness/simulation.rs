//! Two queue pairs send each other random requests over a bad cable. Each message must arrive once
//! and in order, and each atomic apply once, or the connection must end in the right error. In some runs
//! a side has mapped its peer's memory, and does what it can directly, also through a prepared target.
//!
//! `SEEDS=first..end` picks other seeds.

use std::time::{Duration, Instant};

use fastrand::Rng;
use provider::abi::{QpType, SendFlags, Sge, WcStatus, WrOpcode};
use settings::Faults;

use super::Node;
use crate::transport::DirectTarget;

const REQUESTS: usize = 24;
const LONGEST: usize = 6000;
/// A node's memory: a counter, and then a piece for each of its own requests and one for each of
/// its peer's.
const COUNTER: usize = 0;
const LEN: usize = 8 + 2 * REQUESTS * LONGEST;

fn own_piece(index: usize) -> usize {
    8 + index * LONGEST
}

fn peers_piece(index: usize) -> usize {
    own_piece(REQUESTS + index)
}

/// A request that a side is to make.
struct Planned {
    opcode: WrOpcode,
    is_signalled: bool,
    /// It is offered to the prepared target before it is posted.
    tries_target: bool,
    data: Vec<u8>,
}

impl Planned {
    fn random(random: &mut Rng, is_last: bool) -> Self {
        use WrOpcode as Op;
        let opcode = [
            Op::SEND,
            Op::SEND_WITH_IMM,
            Op::RDMA_WRITE,
            Op::RDMA_WRITE_WITH_IMM,
            Op::RDMA_READ,
            Op::ATOMIC_FETCH_AND_ADD,
        ][random.usize(..6)];
        let len = [
            0,
            1,
            256,
            512,
            random.usize(..300),
            random.usize(..1000),
            random.usize(..=LONGEST),
        ][random.usize(..7)];
        let mut data = vec![
            0;
            if opcode == Op::ATOMIC_FETCH_AND_ADD {
                8
            } else {
                len
            }
        ];
        random.fill(&mut data);
        Self {
            opcode,
            is_signalled: is_last || random.bool(),
            tries_target: !is_last && random.bool(),
            data,
        }
    }

    fn takes_receive(&self) -> bool {
        matches!(
            self.opcode,
            WrOpcode::SEND | WrOpcode::SEND_WITH_IMM | WrOpcode::RDMA_WRITE_WITH_IMM
        )
    }
}

/// One node's requests, and how far they have got.
#[derive(Default)]
struct Side {
    requests: Vec<Planned>,
    posted: usize,
    /// The requests before this one have ended, well or badly.
    completed: usize,
    atomics_done: u64,
    has_failed: bool,
    /// The requests before these have a receive at the peer, and have arrived there.
    awaited: usize,
    delivered: usize,
    target: DirectTarget,
    done_by_target: usize,
}

/// Marks a receive's `wr_id`.
const RECEIVE: u64 = 1 << 32;

impl Side {
    fn post_next(&mut self, own: &mut Node, peer: &mut Node) {
        let Some(request) = self.requests.get(self.posted) else {
            return;
        };
        let (index, len) = (self.posted, request.data.len());
        let (local, mut remote) = (own_piece(index), peers_piece(index));
        match request.opcode {
            WrOpcode::RDMA_READ => peer.bytes(remote, len).copy_from_slice(&request.data),
            WrOpcode::ATOMIC_FETCH_AND_ADD => remote = COUNTER,
            _ => own.bytes(local, len).copy_from_slice(&request.data),
        }
        if request.tries_target && self.try_target(own, peer, local, remote) {
            // Nothing earlier may be left to happen, and no completion may follow.
            let written = self.requests[..index]
                .iter()
                .enumerate()
                .filter(|(_, it)| it.opcode != WrOpcode::ATOMIC_FETCH_AND_ADD);
            for (earlier, Planned { data, .. }) in written {
                let pieces = [
                    own.bytes(own_piece(earlier), data.len()),
                    peer.bytes(peers_piece(earlier), data.len()),
                ];
                assert!(
                    pieces.iter().all(|piece| *piece == data),
                    "request {index} overtook {earlier}"
                );
            }
            self.requests[index].is_signalled = false;
            (self.posted, self.done_by_target) = (index + 1, self.done_by_target + 1);
            return;
        }
        let request = &self.requests[index];
        let flags = if request.is_signalled {
            SendFlags::SIGNALED
        } else {
            SendFlags::empty()
        };
        own.post(
            index as u64,
            request.opcode,
            flags,
            (local, len),
            (remote, peer.key),
        );
        self.posted += 1;
    }

    /// Says whether the prepared target has done the next request.
    fn try_target(&mut self, own: &mut Node, peer: &Node, local: usize, remote: usize) -> bool {
        let (request, target) = (&self.requests[self.posted], &mut self.target);
        if !target.is_current() {
            own.transport
                .with_qp(own.qp, |qp| qp.prepare(peer.key, target))
                .unwrap();
        }
        let (bytes, remote) = (own.bytes(local, request.data.len()), remote as u64);
        let list = [Sge {
            addr: bytes.as_mut_ptr().expose_provenance() as u64,
            length: bytes.len() as u32,
            lkey: 0,
        }];
        // SAFETY: the target is current, and the list names the node's own memory.
        unsafe {
            match request.opcode {
                _ if !target.is_current() => false,
                WrOpcode::RDMA_WRITE => target.write(remote, &list),
                WrOpcode::RDMA_READ => target.read(remote, &list),
                WrOpcode::ATOMIC_FETCH_AND_ADD => {
                    let old = target.atomic(remote, None, 1);
                    old.inspect(|old| bytes.copy_from_slice(&old.to_ne_bytes()))
                        .is_some()
                }
                _ => false,
            }
        }
    }

    fn await_next(&mut self, peer: &mut Node) {
        let Some(request) = self.requests.get(self.awaited) else {
            return;
        };
        if request.takes_receive() {
            peer.post_receive(
                RECEIVE | self.awaited as u64,
                peers_piece(self.awaited),
                request.data.len(),
            );
        }
        self.awaited += 1;
    }

    fn check_arrival(&mut self, index: usize, len: u32, immediate: u32, peer: &mut Node) {
        let request = &self.requests[index];
        assert!(
            self.delivered <= index
                && !self.requests[self.delivered..index]
                    .iter()
                    .any(Planned::takes_receive),
            "message {index} is out of order"
        );
        assert!(
            *peer.bytes(peers_piece(index), len as usize) == request.data,
            "message {index} is wrong"
        );
        assert!(request.opcode == WrOpcode::SEND || immediate == index as u32);
        self.delivered = index + 1;
    }

    fn check_completion(
        &mut self,
        index: usize,
        status: WcStatus,
        own: &mut Node,
        peer: &mut Node,
    ) {
        assert!(
            self.completed <= index
                && !self.requests[self.completed..index]
                    .iter()
                    .any(|request| request.is_signalled),
            "request {index} completes out of order"
        );
        let succeeded = self.completed..index + usize::from(status == WcStatus::SUCCESS);
        self.completed = index + 1;
        if self.has_failed {
            return assert_eq!((status, succeeded.len()), (WcStatus::WR_FLUSH_ERR, 0));
        }
        assert!(
            matches!(status, WcStatus::SUCCESS | WcStatus::RETRY_EXC_ERR),
            "request {index} fails with {status}"
        );
        self.has_failed = status != WcStatus::SUCCESS;
        for index in succeeded {
            let Planned { opcode, data, .. } = &self.requests[index];
            match *opcode {
                WrOpcode::RDMA_READ => assert!(
                    own.bytes(own_piece(index), data.len()) == data,
                    "READ {index} is wrong"
                ),
                WrOpcode::ATOMIC_FETCH_AND_ADD => {
                    assert_eq!(
                        own.bytes(own_piece(index), 8),
                        self.atomics_done.to_ne_bytes()
                    );
                    self.atomics_done += 1;
                }
                _ => assert!(
                    peer.bytes(peers_piece(index), data.len()) == data,
                    "request {index} completed before it arrived"
                ),
            }
        }
    }
}

/// Returns whether the connection survived, and how many requests prepared targets did.
fn simulate(seed: u64) -> (bool, usize) {
    let mut random = Rng::with_seed(seed);
    let mut now = Instant::now();
    let deadline = now + Duration::from_secs(60);
    let (worst, is_lopsided) = (
        [0.0, 0.02, 0.2, 0.2][random.usize(..4)],
        random.u8(..4) == 0,
    );
    let mut nodes = [1, 2].map(|slot| {
        let mut faults = Faults::default();
        (faults.seed, faults.delay, faults.rate) = (
            random.u64(..),
            Duration::from_micros(random.u64(1..40)),
            Some(1 << random.u32(28..36)),
        );
        // One end may have a sound link, with large packets that carry acknowledgements.
        let is_sound = is_lopsided && slot == 1;
        if !is_sound {
            [faults.drop, faults.duplicate, faults.reorder] =
                [(); 3].map(|()| worst * random.f64());
        }
        let node = Node::new(slot, QpType::RC, LEN, &faults, now);
        let (max_payload, window) = if is_sound {
            (1024, None)
        } else {
            (0, Some(random.u32(1..40)))
        };
        let mut cable = node.wire.cable.lock();
        (cable.max_payload, cable.window) = (max_payload, window);
        drop(cable);
        node
    });
    for [own, peer] in [[0, 1], [1, 0]] {
        if random.u8(..3) == 0 {
            nodes[own].map(&nodes[peer]);
        }
    }
    // The sequence numbers wrap during the run.
    let attributes = Node::attributes(0xff_ffff - random.u32(..60));
    let numbers = nodes.each_ref().map(|node| node.qp);
    nodes[0].connect(numbers[1], attributes);
    nodes[1].connect(numbers[0], attributes);
    let mut sides = [(); 2].map(|()| Side {
        requests: (1..=REQUESTS)
            .map(|count| Planned::random(&mut random, count == REQUESTS))
            .collect(),
        ..Side::default()
    });

    while sides.iter().any(|side| side.completed < REQUESTS) {
        for turn in [[0, 1], [1, 0]] {
            let ([own, peer], [side, other]) = (
                nodes.get_disjoint_mut(turn).unwrap(),
                sides.get_disjoint_mut(turn).unwrap(),
            );
            (0..random.u8(..3)).for_each(|_| side.post_next(own, peer));
            (0..random.u8(..3)).for_each(|_| side.await_next(peer));
            while let Some(wc) = own.poll() {
                match (wc.wr_id & RECEIVE, wc.status) {
                    (0, status) => side.check_completion(wc.wr_id as usize, status, own, peer),
                    (_, WcStatus::SUCCESS) => {
                        other.check_arrival(wc.wr_id as u32 as usize, wc.byte_len, wc.imm_data, own)
                    }
                    (_, status) => {
                        assert_eq!((status, side.has_failed), (WcStatus::WR_FLUSH_ERR, true))
                    }
                }
            }
        }
        let next = Node::step(&mut nodes, now);
        let is_posting = sides
            .iter()
            .any(|side| side.posted.min(side.awaited) < REQUESTS);
        let soon = now + Duration::from_micros(30);
        now = next
            .map_or(soon, |next| if is_posting { next.min(soon) } else { next })
            .max(now + Duration::from_nanos(100));
        assert!(now < deadline, "the requests never end");
    }
    for (side, peer) in sides.iter().zip(nodes.iter_mut().rev()) {
        let atomics = side
            .requests
            .iter()
            .filter(|request| request.opcode == WrOpcode::ATOMIC_FETCH_AND_ADD)
            .count() as u64;
        let counter: u64 = bytemuck::pod_read_unaligned(peer.bytes(COUNTER, 8));
        assert!(
            (side.atomics_done..=atomics).contains(&counter),
            "{atomics} atomics added {counter}"
        );
    }
    let has_failed = sides.iter().any(|side| side.has_failed);
    assert!(
        worst > 0.0 || !has_failed,
        "the connection fails with no faults"
    );
    (
        !has_failed,
        sides[0].done_by_target + sides[1].done_by_target,
    )
}

#[test]
fn a_bad_cable_loses_and_repeats_nothing() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..1000".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is first..end");
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    let run = |seed: u64| {
        std::panic::catch_unwind(|| simulate(seed))
            .unwrap_or_else(|_| panic!("replay it with SEEDS={seed}..{}", seed + 1))
    };
    let runs: Vec<_> = seeds.map(run).collect();
    let (total, survived) = (runs.len(), runs.iter().filter(|run| run.0).count());
    let direct: usize = runs.iter().map(|run| run.1).sum();
    assert!(
        total < 100 || direct > total / 10,
        "prepared targets did only {direct} requests"
    );
    println!("{survived} of {total} connections survived");
    assert!(total < 100 || survived > total * 9 / 10, "too many gave up");
}
