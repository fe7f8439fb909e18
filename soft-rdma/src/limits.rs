//! The device's limits. `docs/soft0.md` lists them for users.

/// Bits of a queue pair number that index the process's table; the rest are its slot.
pub const QP_INDEX_BITS: u32 = 14;
pub const MAX_QPS: usize = 1 << QP_INDEX_BITS;
/// How many threads can work on queue pairs of their own and share nothing.
pub const LANES: usize = 8;
/// Slot 0 would hold the management queue pairs' numbers, and slot 1023 the multicast one.
pub const SLOTS: std::ops::Range<u16> = 1..1023;
/// Bits of a key that index the key table.
pub const KEY_INDEX_BITS: u32 = 18;
/// Regions and windows together.
pub const MAX_KEYS: usize = 1 << KEY_INDEX_BITS;
/// Of each other kind: protection domains, completion queues, shared queues, address handles.
pub const MAX_OBJECTS: usize = 1 << 20;
pub const MAX_QUEUE_DEPTH: u32 = 1 << 15;
pub const MAX_CQ_ENTRIES: u32 = (1 << 22) - 1;
pub const MAX_SGES: usize = 32;
pub const MAX_INLINE: u32 = 1024;
/// READs and atomics in flight on one queue pair. As many as SoftRoCE allows, since perftest asks
/// for as many as its peer has.
pub const MAX_READS: u8 = 128;
pub const MAX_MESSAGE: u32 = 1 << 31;
pub const PORT_MTU: u32 = 4096;
pub const GID_TABLE_LEN: u32 = 16;
/// The entries at the front of the GID table that hold the address; programs assume one or the other.
pub const GIDS_IN_USE: u32 = 2;
/// Device instances on one host that may join one multicast group.
pub const MAX_GROUP_MEMBERS: usize = 64;
pub const MAX_GROUPS: usize = 256;
