//! What a card file says. Each field is the key of the same name.

use std::fmt;

use provider::cm::{REJECT_BY_PEER, REJECT_NO_LISTENER};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Costs, QueueSizes};

/// The description of a card.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Card {
    /// The version of the file format: [`FORMAT`](crate::FORMAT).
    pub format: u32,
    /// The built-in card that gave whatever the file leaves out.
    pub extends: Option<String>,
    /// One line for people.
    #[serde(default)]
    pub description: String,
    /// Its transport and link layer.
    pub fabric: Fabric,
    /// How much memory one process may lock.
    #[serde(default)]
    pub memlock: Memlock,
    /// The most that it has of each thing.
    pub limits: Limits,
    /// Its one port.
    #[serde(default)]
    pub port: Port,
    /// What it can do.
    #[serde(default)]
    pub features: Features,
    /// Its driver's habits.
    #[serde(default)]
    pub behaviour: Behaviour,
    /// Its connection manager's habits.
    #[serde(default)]
    pub cm: ConnectionManager,
    /// How it rounds the sizes of queues.
    #[serde(default)]
    pub rounding: QueueSizes,
    /// What its operations cost, if that is known.
    pub costs: Option<Costs>,
}

/// A transport with its link layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fabric {
    /// InfiniBand, addressed by LID.
    #[serde(alias = "InfiniBand")]
    InfiniBand,
    /// InfiniBand's transport on Ethernet, addressed by GID.
    #[serde(alias = "RoCE")]
    Roce,
    /// RDMA over TCP, connected only by the connection manager.
    #[serde(alias = "iWARP")]
    Iwarp,
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::InfiniBand => "InfiniBand",
            Self::Roce => "RoCE",
            Self::Iwarp => "iWARP",
        })
    }
}

/// Limits, under the names that `ibv_devinfo -v` gives them.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// Queue pairs, of all the processes of a host together.
    pub max_qp: u32,
    /// Requests in a send or receive queue.
    pub max_qp_wr: u32,
    /// Requests in a send queue, where fewer fit than `max_qp_wr` says.
    pub max_send_wr: Option<u32>,
    /// Entries in a request's list.
    pub max_sge: u32,
    /// Entries in a send request's list, where more fit than `max_sge` says.
    pub max_send_sge: Option<u32>,
    /// Entries in a READ's list.
    pub max_sge_rd: u32,
    /// Bytes in an inline request.
    pub max_inline_data: u32,
    /// READs and atomics that a queue pair serves at once.
    pub max_qp_rd_atom: u32,
    /// READs and atomics that a queue pair issues at once.
    pub max_qp_init_rd_atom: u32,
    /// Bytes in a message.
    pub max_msg_sz: u32,
    /// Completion queues.
    pub max_cq: u32,
    /// Entries in a completion queue.
    pub max_cqe: u32,
    /// Memory regions.
    pub max_mr: u32,
    /// Receives in a shared queue; by default `max_qp_wr`.
    pub max_srq_wr: Option<u32>,
}

/// A port.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Port {
    /// The active MTU, in bytes.
    pub mtu: u32,
    /// The length of the GID table, most of which is empty.
    pub gid_tbl_len: u32,
    /// On InfiniBand, whether the port has an IP address, which the connection manager needs.
    pub ipoib: bool,
}

impl Default for Port {
    fn default() -> Self {
        Self {
            mtu: 1024,
            gid_tbl_len: 8,
            ipoib: true,
        }
    }
}

/// What a card can do beyond SEND, WRITE and READ on reliable connections; by default nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Features {
    /// What its atomics are atomic against.
    pub atomic_cap: Atomics,
    /// Unreliable datagram queue pairs, and multicast.
    pub ud: bool,
    /// Unreliable connected queue pairs.
    pub uc: bool,
    /// Shared receive queues.
    pub srq: bool,
    /// Resizing a shared receive queue.
    pub srq_resize: bool,
    /// Resizing a completion queue.
    pub cq_resize: bool,
    /// Memory windows.
    pub windows: bool,
    /// Whether it sets the capability flags of memory windows even if it has none.
    pub claims_windows: bool,
    /// Immediate data on a SEND.
    pub send_with_imm: bool,
    /// Immediate data on a WRITE.
    pub write_with_imm: bool,
    /// Whether a WRITE's bytes land in order, in a region without relaxed ordering.
    pub data_in_order: bool,
    /// Whether one region can cover the whole address space.
    pub implicit_region: bool,
    /// Whether registering pins nothing.
    pub cheap_registration: bool,
    /// Whether a thread of the peer's process serves each request, as on `soft0`.
    pub needs_peer_cpu: bool,
    /// Whether the caller's processor does one-sided requests itself, as on `soft0`'s shared memory.
    pub direct: bool,
}

/// The values of `atomic_cap`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Atomics {
    /// It has none.
    #[default]
    #[serde(alias = "NONE", alias = "ATOMIC_NONE")]
    None,
    /// Against the card's other atomics, and not against the processor's.
    #[serde(alias = "HCA", alias = "ATOMIC_HCA")]
    Hca,
    /// Against the processor's too.
    #[serde(alias = "GLOB", alias = "ATOMIC_GLOB")]
    Glob,
}

/// A driver's habits; each is true by default.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Behaviour {
    /// Whether the rings of queues count against `memlock`.
    pub locks_queues: bool,
    /// Whether a request that is posted in ERR is flushed. If not, the post fails.
    pub flushes_posts_in_error: bool,
    /// Whether an inline request sends its whole list. If not, it sends only the first entry.
    pub gathers_inline: bool,
    /// On iWARP, whether the side that accepted holds its requests until one has arrived.
    pub caller_sends_first: bool,
    /// On iWARP, whether the memory that a READ fills needs `REMOTE_WRITE`.
    pub read_sink_needs_remote_write: bool,
}

impl Default for Behaviour {
    fn default() -> Self {
        Self {
            locks_queues: true,
            flushes_posts_in_error: true,
            gathers_inline: true,
            caller_sends_first: true,
            read_sink_needs_remote_write: true,
        }
    }
}

/// A connection manager's habits.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConnectionManager {
    /// The RNR timer's code on the queue pairs that it connects; by default 0, which is 655 ms.
    pub min_rnr_timer: u8,
    /// The status of `REJECTED` when nothing listens; by default the fabric's usual one.
    pub reject_no_listener: Option<i32>,
    /// The status of `REJECTED` when the peer's program refuses; by default the fabric's usual one.
    pub reject_by_peer: Option<i32>,
}

impl Card {
    /// The statuses of `REJECTED` when nothing listens, and when the peer's program refuses.
    pub fn reject_statuses(&self) -> (i32, i32) {
        let usual = match self.fabric {
            Fabric::Iwarp => (-libc::ECONNRESET, -libc::ECONNREFUSED),
            _ => (REJECT_NO_LISTENER, REJECT_BY_PEER),
        };
        (
            self.cm.reject_no_listener.unwrap_or(usual.0),
            self.cm.reject_by_peer.unwrap_or(usual.1),
        )
    }
}

/// A limit on locked memory in bytes, or none. A file gives a number, a size with its unit such as
/// `"8 MiB"`, or `"unlimited"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memlock(pub Option<u64>);

impl Serialize for Memlock {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Some(bytes) => serializer.serialize_u64(bytes),
            None => serializer.serialize_str("unlimited"),
        }
    }
}

impl<'de> Deserialize<'de> for Memlock {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MemlockVisitor)
    }
}

struct MemlockVisitor;

impl de::Visitor<'_> for MemlockVisitor {
    type Value = Memlock;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a number of bytes, a size such as "8 MiB", or "unlimited""#)
    }

    fn visit_i64<E: de::Error>(self, bytes: i64) -> Result<Memlock, E> {
        let negative = |_| E::invalid_value(de::Unexpected::Signed(bytes), &self);
        Ok(Memlock(Some(bytes.try_into().map_err(negative)?)))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Memlock, E> {
        match settings::parse_bytes(text) {
            Ok(Some(bytes)) => Ok(Memlock(Some(bytes as u64))),
            _ if text.trim().eq_ignore_ascii_case("unlimited") => Ok(Memlock(None)),
            _ => Err(E::invalid_value(de::Unexpected::Str(text), &self)),
        }
    }
}
