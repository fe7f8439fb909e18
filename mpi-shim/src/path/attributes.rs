//! What a path can do. The layers above choose by these answers, and never by a device's name.

use bytemuck::{Pod, Zeroable};
use verbs::{Capability, Device, Transport};

use super::sizes::Limits;
use crate::base::Result;

/// A bit beyond those of the capabilities.
const CONNECTION_MANAGER: u64 = 1 << 63;

/// Which 64-bit atomics a path has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Atomics {
    /// None.
    None,
    /// They are atomic with others of the same device, but not with the CPU's.
    Device,
    /// They are atomic with the CPU's too.
    Global,
}

/// What a path can do on every rank of the job.
#[derive(Clone, Copy, Debug)]
pub struct PathAttributes {
    /// Whether the caller's own CPU does a one-sided operation on allocated memory, within the call.
    pub direct: bool,
    /// Whether any other transfer needs one of the peer's CPUs.
    pub needs_cpu: bool,
    /// Which atomics it has.
    pub atomics: Atomics,
    /// Whether a WRITE may complete before its bytes are in the peer's memory.
    pub writes_complete_early: bool,
    /// Whether the side that accepted a connection may send only once it has received.
    pub caller_sends_first: bool,
    /// The most bytes in a datagram.
    pub mtu: usize,
    /// The most bytes in a work request.
    pub largest_request: usize,
    pub(crate) limits: Limits,
    capabilities: u64,
}

impl PathAttributes {
    /// Whether every rank's device on this path has `capability`.
    pub fn supports(&self, capability: Capability) -> bool {
        self.capabilities & bit(capability) != 0
    }

    /// Whether every rank has an IP address on this path, and a connection manager to use it with.
    pub fn has_connection_manager(&self) -> bool {
        self.capabilities & CONNECTION_MANAGER != 0
    }

    /// Whether registered memory and queues are pinned, which is slow and limited.
    pub fn pins(&self) -> bool {
        !self.supports(Capability::CheapRegistration)
    }
}

/// One rank's attributes of a path, or the least of several ranks', as plain bytes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Survey {
    capabilities: u64,
    limits: Limits,
    mtu: u32,
    largest_request: u32,
    unused: u32,
    is_direct: u8,
    needs_cpu: u8,
    is_iwarp: u8,
    is_software: u8,
}

impl Survey {
    pub(super) fn new(device: &Device, peers: verbs::Locality) -> Result<Self> {
        let (port, path) = (
            device.port(device.default_port())?,
            device.path_properties(peers),
        );
        let supported = Capability::ALL.iter().filter(|&&it| device.supports(it));
        let has_manager = device.ip_address().is_ok() && verbs::cm::Channel::new(device).is_ok();
        let bits = supported.map(|&capability| bit(capability));
        Ok(Self {
            capabilities: bits.chain(has_manager.then_some(CONNECTION_MANAGER)).sum(),
            mtu: port.active_mtu.bytes().unwrap_or(0),
            // Soft-iWARP reports no limit as 0.
            largest_request: port.max_msg_sz.checked_sub(1).map_or(u32::MAX, |it| it + 1),
            limits: Limits::of(device),
            unused: 0,
            is_direct: path.is_direct.into(),
            needs_cpu: path.needs_peer_cpu.into(),
            is_iwarp: (device.transport() == Transport::IWARP).into(),
            is_software: device.is_software().into(),
        })
    }

    /// What all of `ranks` can do, or why their devices cannot talk to each other.
    pub fn common(ranks: &[Self]) -> std::result::Result<Self, String> {
        let first_with = |flag: fn(&Self) -> u8| {
            let is_mixed = ranks.iter().any(|rank| flag(rank) == 0);
            ranks.iter().position(|rank| is_mixed && flag(rank) != 0)
        };
        if let Some(rank) = first_with(|rank| rank.is_software) {
            return Err(format!(
                "rank {rank} has only soft0, and others have a card; set FARSIDE_DEVICE"
            ));
        } else if let Some(rank) = first_with(|rank| rank.is_iwarp) {
            return Err(format!(
                "rank {rank} has an iWARP device, and others do not; set FARSIDE_DEVICE"
            ));
        }
        Ok(ranks.iter().fold(ranks[0], |all, rank| Self {
            capabilities: all.capabilities & rank.capabilities,
            mtu: all.mtu.min(rank.mtu),
            largest_request: all.largest_request.min(rank.largest_request),
            limits: all.limits.least(rank.limits),
            is_direct: all.is_direct & rank.is_direct,
            needs_cpu: all.needs_cpu | rank.needs_cpu,
            ..all
        }))
    }

    pub fn attributes(&self) -> PathAttributes {
        let has = |capability| self.capabilities & bit(capability) != 0;
        PathAttributes {
            direct: self.is_direct != 0,
            needs_cpu: self.needs_cpu != 0,
            atomics: match (has(Capability::Atomics), has(Capability::GlobalAtomics)) {
                (true, true) => Atomics::Global,
                (true, false) => Atomics::Device,
                (false, _) => Atomics::None,
            },
            writes_complete_early: !has(Capability::WriteCompletionPlaces),
            caller_sends_first: self.is_iwarp != 0,
            mtu: self.mtu as usize,
            largest_request: self.largest_request as usize,
            limits: self.limits,
            capabilities: self.capabilities,
        }
    }
}

fn bit(capability: Capability) -> u64 {
    const { assert!(Capability::ALL.len() < 64) };
    1 << capability as u32
}
