//! The transport with no socket, thread or clock around it, for the simulation and for fuzzing.

pub mod fuzz;
#[cfg(test)]
mod rules;
#[cfg(test)]
mod simulation;

use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::time::Instant;

use provider::abi::{
    Access, AtomicTarget, Mtu, MwType, QpAttr, QpAttrMask as Mask, QpCap, QpState, QpType,
    RdmaTarget, RecvWr, SendFlags, SendWr, Sge, Wc, WcStatus, WrOpcode,
};
use settings::Faults;

use crate::address::{Address, Host};
use crate::link::faults::{Injector, Lane};
use crate::memory::{Directory, Heap, PeerMemory, Span};
use crate::transport::{Network, Owner, Path, QpSetup, Refusal, Route, Source, Transport};
use crate::wire::{Header, Key, Qpn};

const HOST: Host = Host {
    ip: IpAddr::V4(std::net::Ipv4Addr::LOCALHOST),
    is_local: true,
};
const DEPTH: u32 = 64;
/// Unregistered bytes on each side of a node's memory, in words.
const MARGIN: usize = 64;

/// One direction of a cable, in virtual time.
struct Wire {
    now: Instant,
    path: Path,
    injector: Injector,
    lane: Lane,
}

impl Network for Wire {
    fn now(&self) -> Instant {
        self.now
    }

    fn path(&mut self, _: Address) -> Option<Path> {
        Some(self.path)
    }

    fn send(&mut self, _: Route, header: &Header, payload: &[Span<'_>]) -> Result<(), Refusal> {
        let bytes = payload
            .iter()
            .map(|piece| piece.to_vec())
            .collect::<Vec<_>>()
            .concat();
        self.injector
            .inject(self.now, header, bytes, &mut self.lane);
        Ok(())
    }

    fn multicast(&mut self, _: IpAddr, _: &Header, _: &[Span<'_>]) -> Result<(), Refusal> {
        Ok(())
    }

    fn peer_memory(&self, _: Route) -> Option<&std::sync::Arc<PeerMemory>> {
        None
    }

    fn probe(&mut self, _: Route) -> u64 {
        1
    }

    fn answered(&self, _: Route) -> u64 {
        0
    }
}

/// A device with one queue pair, one completion queue, and one region that requests address from 0.
struct Node {
    transport: Transport,
    wire: Wire,
    qp: Qpn,
    service: QpType,
    key: Key,
    /// Reached only through its pointer while the region lives.
    memory: Vec<u64>,
}

impl Node {
    fn new(slot: u16, service: QpType, len: usize, faults: &Faults, now: Instant) -> Self {
        let directory = Directory::map(Heap::new().unwrap().file()).unwrap();
        let mut transport = Transport::new(Address { host: HOST, slot }, directory, slot.into());
        let mut memory = vec![0; len.div_ceil(8) + 2 * MARGIN];
        let domain = transport.create_domain().unwrap();
        // SAFETY: the range lies in `memory`, which the node keeps for as long as the transport.
        let key = unsafe {
            transport.register(
                domain,
                memory.as_mut_ptr().add(MARGIN).cast(),
                len as u64,
                0,
                Access::LOCAL_WRITE | Access::REMOTE,
            )
        }
        .unwrap();
        let cq = transport
            .create_cq(2 * DEPTH, None, Owner::default())
            .unwrap();
        let cap = QpCap {
            max_send_wr: DEPTH,
            max_recv_wr: DEPTH,
            max_send_sge: 2,
            max_recv_sge: 2,
            max_inline_data: 0,
        };
        let qp = transport
            .create_qp(&QpSetup {
                service,
                domain,
                send_cq: cq,
                recv_cq: cq,
                srq: None,
                cap,
                signal_all: false,
                owner: Owner::default(),
            })
            .unwrap();
        let path = Path {
            route: Route(0),
            max_payload: 0,
            window: Some(16),
            has_probes: false,
        };
        Self {
            transport,
            wire: Wire {
                now,
                path,
                injector: Injector::new(faults),
                lane: Lane::default(),
            },
            qp,
            service,
            key,
            memory,
        }
    }

    /// Attributes that wait for ever for a receive, and about a millisecond for a packet.
    fn attributes(psn: u32) -> QpAttr {
        QpAttr {
            port_num: 1,
            qp_access_flags: Access::REMOTE,
            path_mtu: Mtu::MTU_256,
            rq_psn: psn,
            sq_psn: psn,
            max_rd_atomic: 4,
            max_dest_rd_atomic: 4,
            min_rnr_timer: 6,
            timeout: 8,
            retry_cnt: 7,
            rnr_retry: 7,
            ..QpAttr::default()
        }
    }

    fn connect(&mut self, peer: Qpn, attributes: QpAttr) {
        let only = |applies: bool, mask: Mask| if applies { mask } else { Mask::empty() };
        let (is_connected, is_reliable) = (self.service != QpType::UD, self.service == QpType::RC);
        for (qp_state, mask) in [
            (
                QpState::INIT,
                Mask::PKEY_INDEX
                    | Mask::PORT
                    | if is_connected {
                        Mask::ACCESS_FLAGS
                    } else {
                        Mask::QKEY
                    },
            ),
            (
                QpState::RTR,
                only(
                    is_connected,
                    Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN,
                ) | only(is_reliable, Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER),
            ),
            (
                QpState::RTS,
                Mask::SQ_PSN
                    | only(
                        is_reliable,
                        Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY | Mask::MAX_QP_RD_ATOMIC,
                    ),
            ),
        ] {
            let attributes = QpAttr {
                qp_state,
                dest_qp_num: peer.get(),
                ..attributes
            };
            self.transport
                .modify_qp(
                    self.qp,
                    &attributes,
                    mask | Mask::STATE,
                    mask.contains(Mask::AV).then_some(HOST),
                )
                .unwrap();
        }
    }

    /// The whole of the memory, with its margins. The transport is not running while it is borrowed.
    fn all_bytes(&mut self) -> &mut [u8] {
        // SAFETY: the words are initialised, and `self` is borrowed exclusively.
        unsafe {
            std::slice::from_raw_parts_mut(self.memory.as_mut_ptr().cast(), 8 * self.memory.len())
        }
    }

    /// `len` bytes at `offset`, as two pieces.
    fn list(&self, offset: usize, len: usize) -> [Sge; 2] {
        let sge = |offset: usize, len: usize| Sge {
            addr: offset as u64,
            length: len as u32,
            lkey: self.key.0,
        };
        [sge(offset, len / 3), sge(offset + len / 3, len - len / 3)]
    }

    /// An atomic adds one.
    fn post(
        &mut self,
        wr_id: u64,
        opcode: WrOpcode,
        send_flags: SendFlags,
        (offset, len): (usize, usize),
        (remote, Key(rkey)): (usize, Key),
    ) {
        let (list, remote_addr) = (self.list(offset, len), remote as u64);
        let mut request = SendWr {
            wr_id,
            opcode,
            send_flags,
            sg_list: list.as_ptr(),
            num_sge: 2,
            imm_data: wr_id as u32,
            ..SendWr::default()
        };
        match opcode {
            WrOpcode::ATOMIC_FETCH_AND_ADD => {
                request.wr.atomic = AtomicTarget {
                    remote_addr,
                    compare_add: 1,
                    swap: 0,
                    rkey,
                }
            }
            _ => request.wr.rdma = RdmaTarget { remote_addr, rkey },
        }
        // SAFETY: the request and its list are well formed.
        unsafe {
            self.transport.post_send(
                self.qp,
                &request,
                MwType::TYPE_2,
                WcStatus::SUCCESS,
                &mut self.wire,
            )
        }
        .map_err(|refusal| refusal.error)
        .unwrap();
    }

    fn post_receive(&mut self, wr_id: u64, offset: usize, len: usize) {
        let list = self.list(offset, len);
        // SAFETY: the request and its list are well formed.
        unsafe {
            self.transport.post_recv(
                self.qp,
                &RecvWr {
                    wr_id,
                    sg_list: list.as_ptr(),
                    num_sge: 2,
                    ..RecvWr::default()
                },
            )
        }
        .unwrap();
    }

    fn receive(&mut self, from: Qpn, header: &Header, payload: &[u8]) {
        let source = Source {
            route: Route(0),
            address: Address {
                host: HOST,
                slot: from.slot(),
            },
        };
        self.transport.receive(&source, header, payload.into());
    }

    /// Does everything that is due at `now`, and returns when a timer is next due.
    fn work(&mut self, now: Instant) -> Option<Instant> {
        self.wire.now = now;
        self.transport.release_all_acks();
        self.transport.resume(&mut self.wire);
        self.transport.run(&mut self.wire);
        let due = self.transport.sweep_timers(&mut self.wire);
        self.transport.run(&mut self.wire);
        if self.transport.is_blocked() {
            Some(now)
        } else {
            due
        }
    }

    fn poll(&mut self) -> Option<Wc> {
        let mut out = [MaybeUninit::uninit()];
        // SAFETY: the poll has filled the entry.
        (self.transport.poll(0, &mut out).unwrap() == 1).then(|| unsafe { out[0].assume_init() })
    }
}

#[cfg(test)]
impl Node {
    fn bytes(&mut self, offset: usize, len: usize) -> &mut [u8] {
        &mut self.all_bytes()[8 * MARGIN + offset..][..len]
    }

    /// Lets both nodes work at `now`, and returns the next moment at which anything will happen.
    fn step(nodes: &mut [Self; 2], now: Instant) -> Option<Instant> {
        let [a, b] = nodes;
        a.wire.lane.release(now, |packet| {
            (b.receive(a.qp, &packet.header, &packet.payload), true).1
        });
        b.wire.lane.release(now, |packet| {
            (a.receive(b.qp, &packet.header, &packet.payload), true).1
        });
        nodes
            .iter_mut()
            .flat_map(|node| [node.work(now), node.wire.lane.next_due()])
            .flatten()
            .min()
    }
}
