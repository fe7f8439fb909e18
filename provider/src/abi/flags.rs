//! The ABI's bit sets.

macro_rules! flags {
    ($($(#[$doc:meta])* $name:ident { $($flag:ident = $bit:literal),* $(,)? })*) => {
        bitflags::bitflags! {$(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
            #[repr(transparent)]
            pub struct $name: u32 {
                $(const $flag = 1 << $bit;)*
            }
        )*}
    };
}

flags! {
    /// `enum ibv_access_flags`.
    Access {
        LOCAL_WRITE = 0, REMOTE_WRITE = 1, REMOTE_READ = 2, REMOTE_ATOMIC = 3, MW_BIND = 4,
        ZERO_BASED = 5, ON_DEMAND = 6, HUGETLB = 7, RELAXED_ORDERING = 20,
    }
    /// `enum ibv_send_flags`.
    SendFlags { FENCE = 0, SIGNALED = 1, SOLICITED = 2, INLINE = 3 }
    /// `enum ibv_wc_flags`.
    WcFlags { GRH = 0, WITH_IMM = 1, WITH_INV = 3 }
    /// `enum ibv_srq_attr_mask`.
    SrqAttrMask { MAX_WR = 0, LIMIT = 1 }
    /// `enum ibv_qp_attr_mask`.
    QpAttrMask {
        STATE = 0, CUR_STATE = 1, EN_SQD_ASYNC_NOTIFY = 2, ACCESS_FLAGS = 3, PKEY_INDEX = 4,
        PORT = 5, QKEY = 6, AV = 7, PATH_MTU = 8, TIMEOUT = 9, RETRY_CNT = 10, RNR_RETRY = 11,
        RQ_PSN = 12, MAX_QP_RD_ATOMIC = 13, ALT_PATH = 14, MIN_RNR_TIMER = 15, SQ_PSN = 16,
        MAX_DEST_RD_ATOMIC = 17, PATH_MIG_STATE = 18, CAP = 19, DEST_QPN = 20, RATE_LIMIT = 25,
    }
    /// `enum ibv_device_cap_flags`.
    DeviceCaps {
        RESIZE_MAX_WR = 0, BAD_PKEY_CNTR = 1, BAD_QKEY_CNTR = 2, RAW_MULTI = 3, AUTO_PATH_MIG = 4,
        CHANGE_PHY_PORT = 5, UD_AV_PORT_ENFORCE = 6, CURR_QP_STATE_MOD = 7, SHUTDOWN_PORT = 8,
        INIT_TYPE = 9, PORT_ACTIVE_EVENT = 10, SYS_IMAGE_GUID = 11, RC_RNR_NAK_GEN = 12,
        SRQ_RESIZE = 13, N_NOTIFY_CQ = 14, MEM_WINDOW = 17, XRC = 20, MEM_MGT_EXTENSIONS = 21,
        MEM_WINDOW_TYPE_2A = 23, MEM_WINDOW_TYPE_2B = 24,
    }
}

impl Access {
    /// The rights that let a peer reach memory.
    pub const REMOTE: Self = Self::REMOTE_WRITE
        .union(Self::REMOTE_READ)
        .union(Self::REMOTE_ATOMIC);
    /// The bits that a device ignores if it does not know them.
    pub const OPTIONAL: Self = Self::from_bits_retain(0x3ff0_0000);
}
