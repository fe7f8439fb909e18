//! The ABI's enumerations. Each is an integer with named values, because a device or a C program
//! may hand over any number.

use std::fmt;

macro_rules! enumerations {
    ($($(#[$doc:meta])* $name:ident { $($constant:ident = $value:literal),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[repr(transparent)]
        pub struct $name(pub u32);

        impl $name {
            $(pub const $constant: Self = Self($value);)*

            /// The constant's name, if the value has one.
            pub fn name(self) -> Option<&'static str> {
                match self {
                    $(Self::$constant => Some(stringify!($constant)),)*
                    _ => None,
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.name() {
                    Some(name) => f.pad(name),
                    None => write!(f, "{}({})", stringify!($name), self.0),
                }
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    )*};
}

enumerations! {
    /// `enum ibv_transport_type`.
    Transport { IB = 0, IWARP = 1 }
    /// `enum ibv_atomic_cap`.
    AtomicCap { NONE = 0, HCA = 1, GLOB = 2 }
    /// `enum ibv_mtu`.
    Mtu { MTU_256 = 1, MTU_512 = 2, MTU_1024 = 3, MTU_2048 = 4, MTU_4096 = 5 }
    /// `enum ibv_port_state`.
    PortState { NOP = 0, DOWN = 1, INIT = 2, ARMED = 3, ACTIVE = 4, ACTIVE_DEFER = 5 }
    /// `enum ibv_gid_type`.
    GidType { IB = 0, ROCE_V1 = 1, ROCE_V2 = 2 }
    /// `enum ibv_qp_type`.
    QpType { RC = 2, UC = 3, UD = 4 }
    /// `enum ibv_qp_state`.
    QpState { RESET = 0, INIT = 1, RTR = 2, RTS = 3, SQD = 4, SQE = 5, ERR = 6 }
    /// `enum ibv_mw_type`.
    MwType { TYPE_1 = 1, TYPE_2 = 2 }
    /// `enum ibv_wr_opcode`.
    WrOpcode {
        RDMA_WRITE = 0, RDMA_WRITE_WITH_IMM = 1, SEND = 2, SEND_WITH_IMM = 3, RDMA_READ = 4,
        ATOMIC_CMP_AND_SWP = 5, ATOMIC_FETCH_AND_ADD = 6, LOCAL_INV = 7, BIND_MW = 8,
        SEND_WITH_INV = 9,
    }
    /// `enum ibv_wc_opcode`.
    WcOpcode {
        SEND = 0, RDMA_WRITE = 1, RDMA_READ = 2, COMP_SWAP = 3, FETCH_ADD = 4, BIND_MW = 5,
        LOCAL_INV = 6, RECV = 128, RECV_RDMA_WITH_IMM = 129,
    }
    /// `enum ibv_wc_status`.
    WcStatus {
        SUCCESS = 0, LOC_LEN_ERR = 1, LOC_QP_OP_ERR = 2, LOC_EEC_OP_ERR = 3, LOC_PROT_ERR = 4,
        WR_FLUSH_ERR = 5, MW_BIND_ERR = 6, BAD_RESP_ERR = 7, LOC_ACCESS_ERR = 8,
        REM_INV_REQ_ERR = 9, REM_ACCESS_ERR = 10, REM_OP_ERR = 11, RETRY_EXC_ERR = 12,
        RNR_RETRY_EXC_ERR = 13, LOC_RDD_VIOL_ERR = 14, REM_INV_RD_REQ_ERR = 15, REM_ABORT_ERR = 16,
        INV_EECN_ERR = 17, INV_EEC_STATE_ERR = 18, FATAL_ERR = 19, RESP_TIMEOUT_ERR = 20,
        GENERAL_ERR = 21,
    }
    /// `enum ibv_event_type`.
    EventType {
        CQ_ERR = 0, QP_FATAL = 1, QP_REQ_ERR = 2, QP_ACCESS_ERR = 3, COMM_EST = 4, SQ_DRAINED = 5,
        PATH_MIG = 6, PATH_MIG_ERR = 7, DEVICE_FATAL = 8, PORT_ACTIVE = 9, PORT_ERR = 10,
        LID_CHANGE = 11, PKEY_CHANGE = 12, SM_CHANGE = 13, SRQ_ERR = 14, SRQ_LIMIT_REACHED = 15,
        QP_LAST_WQE_REACHED = 16, CLIENT_REREGISTER = 17, GID_CHANGE = 18, WQ_FATAL = 19,
    }
    /// `enum rdma_port_space`.
    PortSpace { TCP = 0x106, UDP = 0x111 }
    /// `enum rdma_cm_event_type`.
    CmEventType {
        ADDR_RESOLVED = 0, ADDR_ERROR = 1, ROUTE_RESOLVED = 2, ROUTE_ERROR = 3, CONNECT_REQUEST = 4,
        CONNECT_RESPONSE = 5, CONNECT_ERROR = 6, UNREACHABLE = 7, REJECTED = 8, ESTABLISHED = 9,
        DISCONNECTED = 10, DEVICE_REMOVAL = 11, MULTICAST_JOIN = 12, MULTICAST_ERROR = 13,
        ADDR_CHANGE = 14, TIMEWAIT_EXIT = 15,
    }
}

impl Mtu {
    /// The payload bytes of one packet, if the value is one of the five defined.
    pub fn bytes(self) -> Option<u32> {
        self.name().map(|_| 128 << self.0)
    }
}

/// `PortAttr::link_layer` of an InfiniBand port.
pub const LINK_LAYER_INFINIBAND: u8 = 1;
/// `PortAttr::link_layer` of a RoCE or iWARP port.
pub const LINK_LAYER_ETHERNET: u8 = 2;
/// The bytes at the front of every UD receive that are kept for the global route header.
pub const GRH_LEN: usize = 40;
/// The destination queue pair of a multicast SEND.
pub const MULTICAST_QPN: u32 = 0xff_ffff;
