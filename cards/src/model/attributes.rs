//! What the card says about itself. Its identity and its state stay the device's.

use provider::Features;
use provider::abi::{AtomicCap, DeviceAttr, DeviceCaps, LINK_LAYER_INFINIBAND, Mtu, PortAttr};

use super::Model;
use crate::{Atomics, Fabric};

impl Model {
    pub(super) fn features(&self) -> Features {
        let (has, mut features) = (&self.card.features, Features::empty());
        features.set(Features::UC, has.uc);
        features.set(Features::UD, has.ud);
        features.set(Features::WINDOWS, has.windows);
        features.set(Features::SRQ, has.srq);
        features.set(Features::CQ_RESIZE, has.cq_resize);
        features.set(Features::GATHERS_INLINE, self.card.behaviour.gathers_inline);
        features.set(Features::IMMEDIATE, has.send_with_imm && has.write_with_imm);
        features.set(Features::WRITE_IN_ORDER, has.data_in_order);
        features.set(Features::IMPLICIT_REGION, has.implicit_region);
        features.set(Features::CHEAP_REGISTRATION, has.cheap_registration);
        features.set(Features::NEEDS_PEER_CPU, has.needs_peer_cpu);
        features.set(Features::DIRECT_WITHIN_HOST, has.direct);
        let acknowledged = Features::RNR_RETRY | Features::WRITE_COMPLETION_PLACES;
        features.set(acknowledged, !self.is_iwarp());
        features
    }

    pub(super) fn device_attributes(&self, own: DeviceAttr) -> DeviceAttr {
        let (limits, has) = (&self.card.limits, &self.card.features);
        let only = |has: bool, limit: i32| if has { limit } else { 0 };
        let claims_windows = has.windows || has.claims_windows;
        let mut flags = own.device_cap_flags;
        let windows = DeviceCaps::MEM_WINDOW | DeviceCaps::MEM_WINDOW_TYPE_2B;
        flags.set(windows, claims_windows);
        flags.set(DeviceCaps::SRQ_RESIZE, has.srq && has.srq_resize);
        flags.set(DeviceCaps::RC_RNR_NAK_GEN, !self.is_iwarp());
        DeviceAttr {
            device_cap_flags: flags,
            max_qp: limits.max_qp as i32,
            max_qp_wr: limits.max_qp_wr as i32,
            max_sge: limits.max_sge as i32,
            max_sge_rd: limits.max_sge_rd as i32,
            max_cq: limits.max_cq as i32,
            max_cqe: limits.max_cqe as i32,
            max_mr: limits.max_mr as i32,
            max_qp_rd_atom: limits.max_qp_rd_atom as i32,
            max_qp_init_rd_atom: limits.max_qp_init_rd_atom as i32,
            max_res_rd_atom: (limits.max_qp_rd_atom as i32).saturating_mul(limits.max_qp as i32),
            atomic_cap: match has.atomic_cap {
                Atomics::None => AtomicCap::NONE,
                Atomics::Hca => AtomicCap::HCA,
                Atomics::Glob => AtomicCap::GLOB,
            },
            max_mw: only(claims_windows, own.max_mw),
            max_ah: only(has.ud, own.max_ah),
            max_mcast_grp: only(has.ud, own.max_mcast_grp),
            max_mcast_qp_attach: only(has.ud, own.max_mcast_qp_attach),
            max_total_mcast_qp_attach: only(has.ud, own.max_total_mcast_qp_attach),
            max_srq: only(has.srq, own.max_srq),
            max_srq_wr: only(has.srq, self.max_srq_wr() as i32),
            max_srq_sge: only(has.srq, limits.max_sge as i32),
            ..own
        }
    }

    pub(super) fn port_attributes(&self, own: PortAttr) -> PortAttr {
        /// `IBV_PORT_IP_BASED_GIDS`.
        const IP_BASED_GIDS: u32 = 1 << 26;
        let mut port = PortAttr {
            active_mtu: own.active_mtu.min(self.mtu()),
            gid_tbl_len: self.card.port.gid_tbl_len as i32,
            max_msg_sz: self.card.limits.max_msg_sz,
            lid: self.addressing.lid(),
            ..own
        };
        if self.card.fabric != Fabric::Roce {
            // The one flag is that every address needs a GID.
            port.flags = 0;
            port.port_cap_flags &= !IP_BASED_GIDS;
        }
        if self.card.fabric == Fabric::InfiniBand {
            (port.link_layer, port.sm_lid) = (LINK_LAYER_INFINIBAND, 1);
        }
        port
    }

    pub(super) fn mtu(&self) -> Mtu {
        Mtu(self.card.port.mtu.ilog2() - 7)
    }

    pub(super) fn max_srq_wr(&self) -> u32 {
        let limits = &self.card.limits;
        limits.max_srq_wr.unwrap_or(limits.max_qp_wr)
    }
}
