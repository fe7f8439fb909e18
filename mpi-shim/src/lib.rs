//! Safe MPI over Farside's verbs, with a choice of MPI-over-RDMA mappings.
//!
//! ```
//! use mpi_shim::{Mpi, Op};
//!
//! let mpi = Mpi::init()?;
//! let world = mpi.world();
//! let ranks = world.all_reduce_value(1_usize, Op::Sum)?;
//! assert_eq!(ranks, world.size());
//! mpi.finalize()?;
//! # Ok::<(), mpi_shim::Error>(())
//! ```
//!
//! Run a program with `farside mpirun -n 4 PROGRAM`, or under Hydra or Slurm. [`run_threads`] runs
//! a job inside one process, for tests. Start reading at [`Communicator`].
//!
//! Whatever these pages hide serves Farside's own C library, benchmarks and fuzz targets. Any
//! release may change it.

mod base;
mod collective;
mod comm;
mod construct;
mod datatype;
#[doc(hidden)]
pub mod engine;
mod error;
#[doc(hidden)]
pub mod file;
mod group;
mod job;
mod mapping;
mod op;
mod partitioned;
mod path;
#[doc(hidden)]
pub mod pmi;
mod point_to_point;

mod protocol;
#[doc(hidden)]
pub mod raw;
mod request;
#[doc(hidden)]
pub mod rma;
mod safe;
mod staging;
#[cfg(test)]
mod tests;
mod topology;
mod types;

pub use base::Counters;
pub use bytemuck::Pod;
pub use error::{Class, Error, Result};
pub use mapping::Mapping;
pub use rma::{Delivery, Handler, Hints, Lock};
pub use safe::{ActiveMessages, Epoch, Window};
pub use safe::{Communicator, Custom, Element, Mpi, Op, Reduction, Request, Scope, run_threads};
pub use settings::{self, Settings};
pub use types::{Rank, Status, Tag};
