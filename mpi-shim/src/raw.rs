//! The untyped layer under the safe API and the C face. It checks every argument that can be
//! checked, and trusts the caller for the memory that a buffer names.

pub use crate::datatype::{Basic, Buffer, Combiner, Contents, Datatype, Layout, TypeClass};
pub use crate::op::{Builtin, Kernel, Op, UserOp};
pub use crate::topology::{Cartesian, DistGraph, Graph, Topology, balance_dims};
