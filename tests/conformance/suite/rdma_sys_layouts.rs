//! Holds the ABI types of `provider` against what the `rdma-sys` crate makes of the C headers.

use std::mem::offset_of;

use provider::abi::{self, objects, rdmacm};
use rdma_sys as c;

/// Compares size, alignment and the offsets of the fields named; `ours = theirs` renames one.
macro_rules! same_layout {
    ($ours:ty, $theirs:ty: $($field:ident $(= $($renamed:ident).+)?)*) => {
        let name = stringify!($theirs);
        assert_eq!(size_of::<$ours>(), size_of::<$theirs>(), "size of {name}");
        assert_eq!(align_of::<$ours>(), align_of::<$theirs>(), "alignment of {name}");
        $(
            let expected = same_layout!(@offset $theirs, $field $(, $($renamed).+)?);
            assert_eq!(offset_of!($ours, $field), expected, "{name}.{}", stringify!($field));
        )*
    };
    (@offset $theirs:ty, $field:ident) => { offset_of!($theirs, $field) };
    (@offset $theirs:ty, $field:ident, $($renamed:ident).+) => { offset_of!($theirs, $($renamed).+) };
}

#[test]
fn requests_and_completions_match() {
    same_layout!(abi::Sge, c::ibv_sge: addr length lkey);
    same_layout!(abi::SendWr, c::ibv_send_wr: wr_id next sg_list num_sge opcode send_flags
        imm_data = imm_data_invalidated_rkey_union wr remote_srqn = qp_type
        bind_mw = bind_mw_tso_union);
    same_layout!(abi::Target, c::wr_t: rdma atomic ud);
    same_layout!(abi::RdmaTarget, c::rdma_t: remote_addr rkey);
    same_layout!(abi::AtomicTarget, c::atomic_t: remote_addr compare_add swap rkey);
    same_layout!(abi::UdTarget, c::ud_t: ah remote_qpn remote_qkey);
    same_layout!(abi::BindMw, c::bind_mw_t: mw rkey bind_info);
    same_layout!(abi::MwBindInfo, c::ibv_mw_bind_info: mr addr length mw_access_flags);
    same_layout!(abi::RecvWr, c::ibv_recv_wr: wr_id next sg_list num_sge);
    same_layout!(abi::Wc, c::ibv_wc: wr_id status opcode vendor_err byte_len
        imm_data = imm_data_invalidated_rkey_union qp_num src_qp wc_flags pkey_index slid sl
        dlid_path_bits);
    same_layout!(objects::MwBind, c::ibv_mw_bind: wr_id send_flags bind_info);
}

#[test]
fn attributes_match() {
    same_layout!(abi::Gid, c::ibv_gid:);
    same_layout!(abi::GidEntry, c::ibv_gid_entry: gid gid_index port_num gid_type ndev_ifindex);
    same_layout!(abi::GlobalRoute, c::ibv_global_route: dgid flow_label sgid_index hop_limit
        traffic_class);
    same_layout!(abi::AhAttr, c::ibv_ah_attr: grh dlid sl src_path_bits static_rate is_global
        port_num);
    same_layout!(abi::QpCap, c::ibv_qp_cap: max_send_wr max_recv_wr max_send_sge max_recv_sge
        max_inline_data);
    same_layout!(abi::QpAttr, c::ibv_qp_attr: qp_state cur_qp_state path_mtu path_mig_state qkey
        rq_psn sq_psn dest_qp_num qp_access_flags cap ah_attr alt_ah_attr pkey_index alt_pkey_index
        en_sqd_async_notify sq_draining max_rd_atomic max_dest_rd_atomic min_rnr_timer port_num
        timeout retry_cnt rnr_retry alt_port_num alt_timeout rate_limit);
    same_layout!(abi::SrqAttr, c::ibv_srq_attr: max_wr max_sge srq_limit);
    same_layout!(abi::PortAttr, c::ibv_port_attr: state max_mtu active_mtu gid_tbl_len
        port_cap_flags max_msg_sz bad_pkey_cntr qkey_viol_cntr pkey_tbl_len lid sm_lid lmc
        max_vl_num sm_sl subnet_timeout init_type_reply active_width active_speed phys_state
        link_layer flags port_cap_flags2);
    same_layout!(abi::DeviceAttr, c::ibv_device_attr: fw_ver node_guid sys_image_guid max_mr_size
        page_size_cap vendor_id vendor_part_id hw_ver max_qp max_qp_wr device_cap_flags max_sge
        max_sge_rd max_cq max_cqe max_mr max_pd max_qp_rd_atom max_ee_rd_atom max_res_rd_atom
        max_qp_init_rd_atom max_ee_init_rd_atom atomic_cap max_ee max_rdd max_mw max_raw_ipv6_qp
        max_raw_ethy_qp max_mcast_grp max_mcast_qp_attach max_total_mcast_qp_attach max_ah max_fmr
        max_map_per_fmr max_srq max_srq_wr max_srq_sge max_pkeys local_ca_ack_delay phys_port_cnt);
    same_layout!(objects::SrqInitAttr, c::ibv_srq_init_attr: srq_context attr);
    same_layout!(objects::QpInitAttr, c::ibv_qp_init_attr: qp_context send_cq recv_cq srq cap
        qp_type sq_sig_all);
}

#[test]
fn objects_match() {
    same_layout!(objects::Device, c::ibv_device: ops = _ops node_type transport_type name dev_name
        dev_path ibdev_path);
    same_layout!(objects::ContextOps, c::ibv_context_ops: compat_query_device = _compat_query_device
        compat_query_port = _compat_query_port alloc_mw bind_mw dealloc_mw poll_cq req_notify_cq
        post_srq_recv post_send post_recv);
    same_layout!(objects::Context, c::ibv_context: device ops cmd_fd async_fd num_comp_vectors
        mutex abi_compat);
    same_layout!(objects::VerbsContext, c::verbs_context: query_port advise_mr alloc_null_mr
        modify_qp_rate_limit alloc_parent_domain dealloc_td alloc_td modify_cq post_srq_ops
        query_rt_values create_cq_ex private = priv_ query_device_ex open_qp create_qp_ex
        get_srq_num create_srq_ex open_xrcd close_xrcd sz context);
    same_layout!(objects::Pd, c::ibv_pd: context handle);
    same_layout!(abi::Mr, c::ibv_mr: context pd addr length handle lkey rkey);
    same_layout!(abi::Mw, c::ibv_mw: context pd rkey handle mw_type = type_);
    same_layout!(abi::Ah, c::ibv_ah: context pd handle);
    same_layout!(objects::CompChannel, c::ibv_comp_channel: context fd refcnt);
    same_layout!(objects::Cq, c::ibv_cq: context channel cq_context handle cqe mutex cond
        comp_events_completed async_events_completed);
    same_layout!(objects::Srq, c::ibv_srq: context srq_context pd handle mutex cond
        events_completed);
    same_layout!(objects::Qp, c::ibv_qp: context qp_context pd send_cq recv_cq srq handle qp_num
        state qp_type mutex cond events_completed);
    same_layout!(objects::AsyncEvent, c::ibv_async_event: element event_type);
}

#[test]
fn connection_manager_objects_match() {
    same_layout!(rdmacm::EventChannel, c::rdma_event_channel: fd);
    same_layout!(rdmacm::Addr, c::rdma_addr: src = src_addr_union dst = dst_addr_union
        sgid = addr.ibaddr.sgid dgid = addr.ibaddr.dgid pkey = addr.ibaddr.pkey);
    same_layout!(rdmacm::Route, c::rdma_route: addr path_rec num_paths);
    same_layout!(rdmacm::CmId, c::rdma_cm_id: verbs channel context qp route ps port_num event
        send_cq_channel send_cq recv_cq_channel recv_cq srq pd qp_type);
    same_layout!(rdmacm::ConnParam, c::rdma_conn_param: private_data private_data_len
        responder_resources initiator_depth flow_control retry_count rnr_retry_count srq qp_num);
    same_layout!(rdmacm::UdParam, c::rdma_ud_param: private_data private_data_len ah_attr qp_num
        qkey);
    same_layout!(rdmacm::CmEvent, c::rdma_cm_event: id listen_id event status param);
    same_layout!(rdmacm::AddrInfo, c::rdma_addrinfo: ai_flags ai_family ai_qp_type ai_port_space
        ai_src_len ai_dst_len ai_src_addr ai_dst_addr ai_src_canonname ai_dst_canonname
        ai_route_len ai_route ai_connect_len ai_connect ai_next);
}
