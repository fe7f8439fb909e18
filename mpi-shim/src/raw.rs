//! The untyped layer under the safe API and the C face. It checks every argument that can be
//! checked, and takes memory only as a [`Buffer`], whose maker vouches for it.
#![forbid(unsafe_code)]

pub use crate::base::{Lent, LentMut};
pub use crate::collective::{Blocks, Collective, Role};
pub use crate::comm::{Attached, Comm, Process, Session};
pub use crate::datatype::{Basic, Buffer, Combiner, Contents, Datatype, Layout, TypeClass};
pub use crate::group::{Group, Likeness};
pub use crate::job::Job;
pub use crate::op::{Builtin, Kernel, Op, UserOp};
pub use crate::partitioned::{PartitionedReceive, PartitionedSend};
pub use crate::point_to_point::{Message, Mode};
pub use crate::request::{Callbacks, Completer, Found, Operation, Request, Requests};
pub use crate::topology::{Cartesian, DistGraph, Graph, Topology, balance_dims};
