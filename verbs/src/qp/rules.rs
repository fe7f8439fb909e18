//! Which requests a queue pair's device takes.

use provider::abi::{QpType, SendWr, WrOpcode};

use super::Service;
use crate::ledger::{Fault, MAX_MESSAGE};
use crate::{Capability, Device, Locality, Result, Transport, WcOpcode};

/// Whatever breaks these never reaches the driver, so that a
/// refusal by the driver is rare enough to be fatal.
pub(super) struct Rules {
    immediate: bool,
    atomics: bool,
    invalidation: bool,
    /// The longest list of a READ.
    read_segments: i32,
    /// The longest list that the device gathers inline.
    pub inline_segments: i32,
    /// The port's `max_msg_sz`.
    longest: usize,
    /// On Soft-iWARP a later completion says nothing of a request's memory. A READ may still be
    /// under way, and TCP sends an unsignalled request's bytes from where they are.
    pub signal_memory: bool,
    /// iWARP gives the peer the key of what a READ fills.
    pub exposes_sinks: bool,
    /// Whether the device does any request within the call.
    pub may_be_direct: bool,
    /// The longest datagram.
    pub mtu: usize,
}

impl Rules {
    pub fn new<T: Service>(device: &Device, port: u8) -> Result<Self> {
        let port = device.port(port)?;
        let mtu = match T::TYPE {
            QpType::UD => port.active_mtu.bytes().unwrap_or(0) as usize,
            _ => MAX_MESSAGE,
        };
        Ok(Self {
            immediate: device.supports(Capability::Immediate),
            atomics: device.supports(Capability::Atomics),
            invalidation: device.supports(Capability::WindowType2),
            read_segments: match device.attributes().max_sge_rd {
                // Some drivers leave it out.
                0 => i32::MAX,
                most => most,
            },
            inline_segments: device.inline_segments(),
            longest: match port.max_msg_sz {
                // Soft-iWARP reports no limit as 0.
                0 => MAX_MESSAGE,
                most => most as usize,
            },
            signal_memory: device.transport() == Transport::IWARP,
            exposes_sinks: device.transport() == Transport::IWARP,
            may_be_direct: device.path_properties(Locality::SameHost).is_direct,
            mtu,
        })
    }

    /// The opcode of the completion of a request that moves `len` bytes.
    #[inline(always)]
    pub fn check(&self, wr: &SendWr, len: usize) -> Result<WcOpcode, Fault> {
        let given = |has: bool, needed, opcode| has.then_some(opcode).ok_or(Fault::Lacks(needed));
        let immediate = |opcode| given(self.immediate, Capability::Immediate, opcode);
        let invalidation = |opcode| given(self.invalidation, Capability::WindowType2, opcode);
        let atomic = |opcode| {
            given(self.atomics, Capability::Atomics, opcode)?;
            // SAFETY: an atomic's constructor fills this member.
            let aligned = unsafe { wr.wr.atomic.remote_addr }.is_multiple_of(8);
            (aligned && len == 8 && wr.num_sge == 1)
                .then_some(opcode)
                .ok_or(Fault::NotAWord)
        };
        match wr.opcode {
            _ if len > self.longest => Err(Fault::OverMaxMessage),
            WrOpcode::SEND => Ok(WcOpcode::SEND),
            WrOpcode::RDMA_WRITE => Ok(WcOpcode::RDMA_WRITE),
            WrOpcode::RDMA_READ if wr.num_sge > self.read_segments => Err(Fault::ReadSegments),
            WrOpcode::RDMA_READ => Ok(WcOpcode::RDMA_READ),
            WrOpcode::SEND_WITH_IMM => immediate(WcOpcode::SEND),
            WrOpcode::RDMA_WRITE_WITH_IMM => immediate(WcOpcode::RDMA_WRITE),
            WrOpcode::ATOMIC_FETCH_AND_ADD => atomic(WcOpcode::FETCH_ADD),
            WrOpcode::ATOMIC_CMP_AND_SWP => atomic(WcOpcode::COMP_SWAP),
            WrOpcode::SEND_WITH_INV => invalidation(WcOpcode::SEND),
            _ => invalidation(WcOpcode::LOCAL_INV),
        }
    }
}
