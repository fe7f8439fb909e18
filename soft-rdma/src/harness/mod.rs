//! The transport with no socket, thread or clock around it, for the simulation and for fuzzing.

pub mod fuzz;
#[cfg(test)]
mod rules;
#[cfg(test)]
mod simulation;

use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use provider::abi::{
    Access, AtomicTarget, Mtu, MwType, QpAttr, QpAttrMask as Mask, QpCap, QpState, QpType,
    RdmaTarget, RecvWr, SendFlags, SendWr, Sge, Wc, WcStatus, WrOpcode,
};
use settings::Faults;

use crate::address::{Address, Host};
use crate::link::faults::{DelayLine, Injector};
use crate::memory::{Directory, Heap, PeerMemory, Published, Span, Terms};
use crate::os::Lock;
use crate::transport::{
    CompletionQueue, Intake, Link, Network, Objects, Path, QpSetup, Refusal, Route, Source,
    Transport, WorkLists,
};
use crate::wire::{Header, Key, Qpn};

const HOST: Host = Host {
    ip: IpAddr::V4(std::net::Ipv4Addr::LOCALHOST),
    is_local: true,
};
const DEPTH: u32 = 64;
/// Unregistered bytes on each side of a node's memory, in words.
const MARGIN: usize = 64;

/// One direction of a cable, in virtual time.
struct Cable {
    now: Instant,
    injector: Injector,
    line: DelayLine,
    max_payload: u32,
    window: Option<u32>,
    has_probes: bool,
}

struct Wire {
    cable: Lock<Cable>,
    /// The peer's, if the two share memory.
    memory: OnceLock<Arc<PeerMemory>>,
}

impl Network for Arc<Wire> {
    fn now(&self) -> Instant {
        self.cable.lock().now
    }

    fn path(&self, _: Address) -> Option<Path> {
        let Cable {
            max_payload,
            window,
            has_probes,
            ..
        } = *self.cable.lock();
        Some(Path {
            route: Route(0),
            link: self.clone(),
            max_payload,
            window,
            has_probes,
        })
    }

    fn multicast(&self, _: IpAddr, _: &Header, _: &[Span<'_>]) -> Result<(), Refusal> {
        Ok(())
    }
}

impl Link for Wire {
    fn send(&self, _: usize, header: &Header, payload: &[Span<'_>]) -> Result<(), Refusal> {
        let bytes = payload.iter().flat_map(|piece| piece.to_vec()).collect();
        let Cable {
            now,
            injector,
            line,
            ..
        } = &mut *self.cable.lock();
        injector.inject(*now, header, bytes, line);
        Ok(())
    }

    fn memory(&self) -> Option<&Arc<PeerMemory>> {
        self.memory.get()
    }

    fn is_established(&self) -> bool {
        true
    }

    fn probe(&self) -> u64 {
        1
    }

    fn answered(&self) -> u64 {
        0
    }
}

/// A device with one queue pair, one completion queue, and one region that requests address from 0.
struct Node {
    transport: Transport,
    lists: WorkLists,
    wire: Arc<Wire>,
    cq: Arc<CompletionQueue>,
    qp: Qpn,
    service: QpType,
    key: Key,
    /// The region, with its margins.
    memory: std::ptr::NonNull<[u8]>,
    #[cfg_attr(not(test), expect(dead_code, reason = "it holds the memory"))]
    heap: Heap,
}

impl Node {
    fn new(slot: u16, service: QpType, len: usize, faults: &Faults, now: Instant) -> Self {
        let mut heap = Heap::new().unwrap();
        let directory = Arc::new(Directory::map(heap.file()).unwrap());
        let cable = Cable {
            now,
            injector: Injector::new(faults),
            line: DelayLine::default(),
            max_payload: 0,
            window: Some(16),
            has_probes: false,
        };
        let wire = Arc::new(Wire {
            cable: Lock::new(cable),
            memory: OnceLock::new(),
        });
        let own = Address { host: HOST, slot };
        let transport = Transport::new(
            own,
            directory,
            Arc::new(wire.clone()),
            Default::default(),
            slot.into(),
        );
        let mut objects = Objects::new(slot.into());
        let (domain, rights) = (
            objects.create_domain().unwrap(),
            Access::LOCAL_WRITE | Access::REMOTE,
        );
        let whole = len + 2 * 8 * MARGIN;
        let memory = heap.allocate(whole).unwrap();
        let start = memory.as_ptr().wrapping_add(8 * MARGIN);
        // SAFETY: the range lies in the heap, which the node keeps for as long as the transport.
        let key = unsafe {
            (transport.shared.keys.write()).register(domain, start, len as u64, 0, rights)
        }
        .unwrap();
        let (terms, offset) = (
            Terms { domain, rights },
            heap.offset_of(start, len).unwrap(),
        );
        (transport.shared.directory).open_key(
            key,
            &Published {
                terms,
                iova: 0,
                len: len as u64,
                offset,
            },
        );

        let cq = Arc::new(CompletionQueue::new(2 * DEPTH, None, Box::new(drop)).unwrap());
        let setup = QpSetup {
            service,
            domain,
            send_cq: cq.clone(),
            recv_cq: cq.clone(),
            srq: None,
            cap: QpCap {
                max_send_wr: DEPTH,
                max_recv_wr: DEPTH,
                max_send_sge: 2,
                max_recv_sge: 2,
                max_inline_data: 0,
            },
            signal_all: false,
            events: Box::new(drop),
        };
        let qp = objects.create_qp(&transport, setup).unwrap();
        Self {
            transport,
            lists: WorkLists::new(qp.lane()),
            wire,
            cq,
            qp,
            service,
            key,
            memory: std::ptr::NonNull::slice_from_raw_parts(memory, whole),
            heap,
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
            let host = mask.contains(Mask::AV).then_some(HOST);
            let modified = (self.transport).with_qp(self.qp, |qp| {
                qp.modify(&attributes, mask | Mask::STATE, host)
            });
            modified.unwrap().unwrap();
        }
    }

    /// The whole of the memory, with its margins. The transport is not running while it is borrowed.
    fn all_bytes(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are the heap's, and `self` is borrowed exclusively.
        unsafe { self.memory.as_mut() }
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
        let posted = self.transport.with_qp(self.qp, |qp| unsafe {
            qp.post_send(&request, MwType::TYPE_2, WcStatus::SUCCESS)
        });
        posted.unwrap().map_err(|refusal| refusal.error).unwrap();
    }

    fn post_receive(&mut self, wr_id: u64, offset: usize, len: usize) {
        let list = self.list(offset, len);
        let request = RecvWr {
            wr_id,
            sg_list: list.as_ptr(),
            num_sge: 2,
            ..RecvWr::default()
        };
        // SAFETY: the request and its list are well formed.
        unsafe { self.transport.named(self.qp).unwrap().post_recv(&request) }.unwrap();
    }

    fn receive(&mut self, from: Qpn, header: &Header, payload: &[u8]) {
        let source = Source {
            route: Route(0),
            address: Address {
                host: HOST,
                slot: from.slot(),
            },
        };
        Intake::new(&self.transport, Some(&mut self.lists)).receive(
            &source,
            header,
            payload.into(),
        );
    }

    /// Does everything that is due at `now`, and returns when a timer is next due.
    fn work(&mut self, now: Instant) -> Option<Instant> {
        self.wire.cable.lock().now = now;
        self.transport.release_acks(&mut self.lists);
        let due = self.transport.sweep_timers(&mut self.lists, now);
        if self.lists.blocked.is_empty() {
            due
        } else {
            Some(now)
        }
    }

    fn poll(&mut self) -> Option<Wc> {
        let mut out = [MaybeUninit::uninit()];
        // SAFETY: the poll has filled the entry.
        (self.transport.poll(&self.cq, &mut out) == 1).then(|| unsafe { out[0].assume_init() })
    }
}

#[cfg(test)]
impl Node {
    fn bytes(&mut self, offset: usize, len: usize) -> &mut [u8] {
        &mut self.all_bytes()[8 * MARGIN + offset..][..len]
    }

    /// Lets both nodes work at `now`, and returns the next moment at which anything will happen.
    fn step(nodes: &mut [Self; 2], now: Instant) -> Option<Instant> {
        nodes
            .iter()
            .for_each(|node| node.wire.cable.lock().now = now);
        let [a, b] = nodes;
        a.deliver_to(b, now);
        b.deliver_to(a, now);
        let due = |node: &mut Self| [node.work(now), node.wire.cable.lock().line.next_due()];
        nodes.iter_mut().flat_map(due).flatten().min()
    }

    fn deliver_to(&self, peer: &mut Self, now: Instant) {
        self.wire.cable.lock().line.release(now, |packet| {
            peer.receive(self.qp, &packet.header, &packet.payload);
            true
        });
    }

    /// Lets it do its one-sided requests on the memory of `peer` itself.
    fn map(&self, peer: &Self) {
        use crate::os::{Descriptor, Mapping, sealed_memfd};

        let len = 2 * size_of::<crate::memory::Hazards>();
        let hazards = Mapping::new(sealed_memfd("hazards", len as u64).unwrap(), 0, len).unwrap();
        let heap = Descriptor::new(rustix::io::dup(peer.heap.file()).unwrap());
        let memory = PeerMemory::new(heap, hazards, false).unwrap();
        self.wire.memory.get_or_init(|| Arc::new(memory));
    }
}
