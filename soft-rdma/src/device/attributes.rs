//! What the device says about itself.

use std::net::IpAddr;

use provider::abi::{
    AtomicCap, DeviceAttr, DeviceCaps, Gid, GidEntry, GidType, LINK_LAYER_ETHERNET, Mtu, PortAttr,
    PortState,
};
use provider::{Error, Result};

use crate::address::Address;
use crate::limits::{
    GID_TABLE_LEN, GIDS_IN_USE, MAX_CQ_ENTRIES, MAX_GROUPS, MAX_KEYS, MAX_MESSAGE, MAX_OBJECTS,
    MAX_QPS, MAX_QUEUE_DEPTH, MAX_READS, MAX_SGES,
};

/// What software devices report, having no vendor.
const NO_VENDOR: u32 = 0xff_ffff;

pub fn device(address: Address) -> DeviceAttr {
    // A locally administered identifier, from the end of the IP address.
    let mut guid = [0x02, 0xfa, 0x51, 0xde, 0, 0, 0, 0];
    guid[4..].copy_from_slice(&Gid::from(address.host.ip).0[12..]);
    let guid = u64::from_ne_bytes(guid);
    let (objects, keys, qps) = (MAX_OBJECTS as i32, MAX_KEYS as i32 - 1, MAX_QPS as i32);
    let (depth, sges, reads) = (
        MAX_QUEUE_DEPTH as i32,
        MAX_SGES as i32,
        i32::from(MAX_READS),
    );
    let mut attr = DeviceAttr {
        node_guid: guid,
        sys_image_guid: guid,
        max_mr_size: u64::MAX,
        page_size_cap: 0xffff_f000,
        vendor_id: NO_VENDOR,
        device_cap_flags: DeviceCaps::CURR_QP_STATE_MOD
            | DeviceCaps::SYS_IMAGE_GUID
            | DeviceCaps::RC_RNR_NAK_GEN
            | DeviceCaps::SRQ_RESIZE
            | DeviceCaps::MEM_WINDOW
            | DeviceCaps::MEM_MGT_EXTENSIONS
            | DeviceCaps::MEM_WINDOW_TYPE_2B,
        max_qp: qps,
        max_qp_wr: depth,
        max_sge: sges,
        max_sge_rd: sges,
        max_cq: objects,
        max_cqe: MAX_CQ_ENTRIES as i32,
        max_mr: keys,
        max_mw: keys,
        max_pd: objects,
        max_ah: objects,
        max_qp_rd_atom: reads,
        max_qp_init_rd_atom: reads,
        max_res_rd_atom: reads * qps,
        atomic_cap: AtomicCap::GLOB,
        max_mcast_grp: MAX_GROUPS as i32,
        max_mcast_qp_attach: qps,
        max_total_mcast_qp_attach: MAX_GROUPS as i32 * qps,
        max_srq: objects,
        max_srq_wr: depth,
        max_srq_sge: sges,
        max_pkeys: 1,
        local_ca_ack_delay: 12,
        phys_port_cnt: 1,
        ..DeviceAttr::default()
    };
    attr.fw_ver
        .iter_mut()
        .zip(env!("CARGO_PKG_VERSION").bytes())
        .for_each(|(to, from)| *to = from as _);
    attr
}

fn check_port(port: u8) -> Result<()> {
    if port == 1 {
        Ok(())
    } else {
        Err(Error::invalid(format!("soft0 has only port 1, not {port}")))
    }
}

pub fn port(port: u8, active_mtu: Mtu, is_down: bool) -> Result<PortAttr> {
    /// `IBV_PORT_CM_SUP` and `IBV_PORT_IP_BASED_GIDS`.
    const CAPABILITIES: u32 = 1 << 16 | 1 << 26;
    const GRH_REQUIRED: u8 = 1;
    const DISABLED: u8 = 3;
    const LINK_UP: u8 = 5;
    /// Four lanes of 25 Gb/s. It limits nothing.
    const WIDTH_AND_SPEED: (u8, u8) = (2, 32);
    check_port(port)?;
    Ok(PortAttr {
        state: if is_down {
            PortState::DOWN
        } else {
            PortState::ACTIVE
        },
        max_mtu: Mtu::MTU_4096,
        active_mtu,
        gid_tbl_len: GID_TABLE_LEN as i32,
        port_cap_flags: CAPABILITIES,
        max_msg_sz: MAX_MESSAGE,
        pkey_tbl_len: 1,
        max_vl_num: 1,
        active_width: WIDTH_AND_SPEED.0,
        active_speed: WIDTH_AND_SPEED.1,
        phys_state: if is_down { DISABLED } else { LINK_UP },
        link_layer: LINK_LAYER_ETHERNET,
        flags: GRH_REQUIRED,
        ..PortAttr::default()
    })
}

pub fn gid(address: Address, port: u8, index: u32) -> Result<Option<GidEntry>> {
    check_port(port)?;
    if index >= GID_TABLE_LEN {
        return Err(Error::invalid(format!(
            "the GID table has {GID_TABLE_LEN} entries, and none at {index}"
        )));
    }
    Ok((index < GIDS_IN_USE).then(|| GidEntry {
        gid: address.host.ip.into(),
        gid_index: index,
        port_num: 1,
        gid_type: GidType::ROCE_V2,
        ndev_ifindex: interface_index(address.host.ip).unwrap_or(0),
    }))
}

/// The index of the network interface that has `ip`. Loopback has addresses that it does not list.
fn interface_index(ip: IpAddr) -> Option<u32> {
    let mut interfaces = if_addrs::get_if_addrs().ok()?.into_iter();
    let has_ip = |own: IpAddr| own == ip || (own.is_loopback() && ip.is_loopback());
    interfaces.find(|interface| has_ip(interface.ip()))?.index
}
