//! The fields of a datagram's IP header that its address handle chooses.

use provider::abi::GlobalRoute;

use super::Header;

/// An IPv4 header has the traffic class as its type of service, the hop limit as its time to
/// live, and no flow label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marking {
    /// The traffic class, above 20 bits of flow label, as in IPv6's first word.
    flow_info: u32,
    pub hop_limit: u8,
}

const LABEL_BITS: u32 = 20;

impl Default for Marking {
    fn default() -> Self {
        Self::new(0, 0, 64)
    }
}

impl From<&GlobalRoute> for Marking {
    fn from(route: &GlobalRoute) -> Self {
        Self::new(route.traffic_class, route.flow_label, route.hop_limit)
    }
}

impl Marking {
    pub fn new(traffic_class: u8, flow_label: u32, hop_limit: u8) -> Self {
        Self {
            flow_info: u32::from(traffic_class) << LABEL_BITS | flow_label & !(!0 << LABEL_BITS),
            hop_limit,
        }
    }

    pub fn from_flow_info(flow_info: u32, hop_limit: u8) -> Self {
        Self::new((flow_info >> LABEL_BITS) as u8, flow_info, hop_limit)
    }

    pub fn flow_info(self) -> u32 {
        self.flow_info
    }

    pub fn traffic_class(self) -> u8 {
        (self.flow_info >> LABEL_BITS) as u8
    }
}

impl Header {
    /// A datagram's own marking. Every other packet has the default.
    pub fn marking(&self) -> Marking {
        let word = self.extension.address;
        match self.opcode.is_datagram() {
            true => Marking::from_flow_info(word as u32, (word >> 32) as u8),
            false => Marking::default(),
        }
    }

    /// Does nothing unless the packet is a datagram.
    pub fn set_marking(&mut self, marking: Marking) {
        if self.opcode.is_datagram() {
            self.extension.address =
                u64::from(marking.hop_limit) << 32 | u64::from(marking.flow_info);
        }
    }
}
