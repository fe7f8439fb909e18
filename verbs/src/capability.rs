//! What one device can do and another cannot.

use std::fmt;

use provider::Features;
use provider::abi::{AtomicCap, DeviceAttr, DeviceCaps, Transport};

macro_rules! capabilities {
    ($($(#[$doc:meta])* $name:ident = $text:literal,)*) => {
        /// Something that a device may lack. Ask with [`Device::supports`](crate::Device::supports);
        /// using what is missing gives [`ErrorKind::Unsupported`](crate::ErrorKind::Unsupported).
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Capability {
            $($(#[$doc])* $name,)*
        }

        impl Capability {
            /// Every capability.
            pub const ALL: &'static [Self] = &[$(Self::$name),*];
        }

        impl fmt::Display for Capability {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$name => $text,)*
                })
            }
        }
    };
}

capabilities! {
    /// Unreliable connected queue pairs.
    Uc = "UC queue pairs",
    /// Unreliable datagram queue pairs.
    Ud = "UD queue pairs",
    /// Multicast groups of UD queue pairs.
    Multicast = "multicast",
    /// Connecting by an exchange of addresses. iWARP connects only through [`cm`](crate::cm).
    ManualConnect = "connections without the connection manager",
    /// Immediate data on SEND and WRITE.
    Immediate = "immediate data",
    /// A SEND that finds no receive is retried. Without this, it breaks the connection.
    RnrRetry = "retries when the receiver is not ready",
    /// Fetch-and-add and compare-and-swap, atomic among this device's requests.
    Atomics = "atomics",
    /// The device's atomics are also atomic against the processor's.
    GlobalAtomics = "atomics that are coherent with the processor",
    /// Shared receive queues.
    Srq = "shared receive queues",
    /// Resizing a shared receive queue.
    SrqResize = "resizing of shared receive queues",
    /// Resizing a completion queue. iWARP's drivers are taken to lack it.
    CqResize = "resizing of completion queues",
    /// Memory windows of type 1.
    WindowType1 = "type 1 memory windows",
    /// Memory windows of type 2, and their invalidation.
    WindowType2 = "type 2 memory windows",
    /// A WRITE's completion means that its data has been placed.
    WriteCompletionPlaces = "WRITEs that complete only once placed",
    /// A WRITE's last 8 bytes, if aligned, become visible after all its other bytes.
    WriteInOrder = "in-order placement of WRITEs",
    /// A refused [`raw`](crate::raw) post leaves nothing queued, and one in ERR is flushed.
    ExactPosting = "exact posting",
    /// One [`raw`](crate::raw) region with local rights can cover the whole address space: a null
    /// pointer, `usize::MAX` bytes and `Access::ON_DEMAND`.
    ImplicitRegion = "a region over the whole address space",
    /// Registering pins nothing, and so costs about as much as a post.
    CheapRegistration = "registration that pins nothing",
}

impl Capability {
    pub(crate) fn holds(self, transport: Transport, features: Features, attr: &DeviceAttr) -> bool {
        let has = |caps| attr.device_cap_flags.intersects(caps);
        let has_windows = |caps| has(caps) && features.contains(Features::WINDOWS);
        let has_srq = attr.max_srq > 0 && features.contains(Features::SRQ);
        match self {
            Self::Uc => features.contains(Features::UC),
            Self::Ud => features.contains(Features::UD),
            Self::Multicast => features.contains(Features::UD) && attr.max_mcast_grp > 0,
            Self::ManualConnect => transport != Transport::IWARP,
            Self::CqResize => {
                transport != Transport::IWARP && features.contains(Features::CQ_RESIZE)
            }
            Self::Immediate => features.contains(Features::IMMEDIATE),
            Self::RnrRetry => features.contains(Features::RNR_RETRY),
            Self::Atomics => attr.atomic_cap != AtomicCap::NONE,
            Self::GlobalAtomics => attr.atomic_cap == AtomicCap::GLOB,
            Self::Srq => has_srq,
            Self::SrqResize => has_srq && has(DeviceCaps::SRQ_RESIZE),
            Self::WindowType1 => has_windows(DeviceCaps::MEM_WINDOW),
            Self::WindowType2 => {
                has_windows(DeviceCaps::MEM_WINDOW_TYPE_2A | DeviceCaps::MEM_WINDOW_TYPE_2B)
            }
            Self::WriteCompletionPlaces => features.contains(Features::WRITE_COMPLETION_PLACES),
            Self::WriteInOrder => features.contains(Features::WRITE_IN_ORDER),
            Self::ExactPosting => features.contains(Features::EXACT_POSTING),
            Self::ImplicitRegion => features.contains(Features::IMPLICIT_REGION),
            Self::CheapRegistration => features.contains(Features::CHEAP_REGISTRATION),
        }
    }
}

/// Where a peer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Locality {
    /// On this host.
    SameHost,
    /// On another.
    OtherHost,
}

/// Whose processor does the work of the requests to one peer. On a card, nobody's does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PathProperties {
    /// The caller's own processor does a WRITE, READ or atomic within the call, if the peer got the
    /// memory from this library and has the same settings. A [`Target`](crate::Target) then answers `Done`.
    pub is_direct: bool,
    /// Any other request is served by a thread of the peer's process.
    pub needs_peer_cpu: bool,
}

impl PathProperties {
    pub(crate) fn new(features: Features, peer: Locality) -> Self {
        Self {
            is_direct: features.contains(Features::DIRECT_WITHIN_HOST)
                && peer == Locality::SameHost,
            needs_peer_cpu: features.contains(Features::NEEDS_PEER_CPU),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attribute_whose_call_is_missing_is_not_believed() {
        use Capability as C;
        let claims = DeviceAttr {
            device_cap_flags: DeviceCaps::all(),
            max_srq: 1,
            max_mcast_grp: 1,
            ..DeviceAttr::default()
        };
        for capability in [
            C::Srq,
            C::SrqResize,
            C::CqResize,
            C::WindowType1,
            C::WindowType2,
            C::Multicast,
        ] {
            assert!(capability.holds(Transport::IB, Features::all(), &claims));
            assert!(!capability.holds(Transport::IB, Features::empty(), &claims));
        }
    }
}
