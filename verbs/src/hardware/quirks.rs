//! Faults of particular drivers that the back end can make up for.

use provider::abi::{DeviceAttr, Wc, WcFlags};

/// The driver, as far as its faults matter.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Quirks {
    #[default]
    None,
    SoftRoce,
    SoftIwarp,
    Irdma,
}

impl Quirks {
    pub fn of(device: &DeviceAttr) -> Self {
        match device.vendor_id {
            0xff_ffff => Self::SoftRoce,
            0x62_6d74 => Self::SoftIwarp,
            0x8086 => Self::Irdma,
            _ => Self::None,
        }
    }

    /// Soft-iWARP never wakes a queue that is armed for solicited completions only.
    pub fn heeds_solicited(self) -> bool {
        self != Self::SoftIwarp
    }

    /// Before rdma-core 44, irdma sends only the first entry of an inline request. Some earlier
    /// releases have the fix, and nothing tells them apart.
    pub fn gathers_inline(self) -> bool {
        self != Self::Irdma
    }

    /// SoftRoCE marks an invalidation with the kernel's flag, which is not libibverbs'.
    #[inline]
    pub fn mend(self, completions: &mut [Wc]) {
        const KERNELS_WITH_INV: WcFlags = WcFlags::from_bits_retain(1 << 2);
        if self == Self::SoftRoce {
            for completion in completions {
                if completion.wc_flags.contains(KERNELS_WITH_INV) {
                    completion.wc_flags ^= KERNELS_WITH_INV | WcFlags::WITH_INV;
                }
            }
        }
    }
}
