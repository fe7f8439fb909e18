//! MPI-IO on POSIX files.
//!
//! A call becomes an `access`: the `pieces` of the file that the `view` selects, and the `data` in
//! memory that goes with them. A rank carries it out alone, or with the others by `two_phase`
//! I/O. Either way `buffering` turns pieces into few system calls. A non-blocking call is the same
//! work on a `worker` thread.

mod access;
mod aggregator;
mod buffering;
mod client;
mod completion;
mod coverage;
mod data;
mod descriptor;
mod executor;
mod flight;
mod hints;
mod members;
mod mode;
mod name;
mod open_file;
mod opening;
mod pieces;
mod pointers;
mod representation;
mod service;
mod shared_pointer;
#[cfg(test)]
mod tests;
mod transfer;
mod two_phase;
mod view;
mod worker;

pub use hints::{Hints, Info};
pub use mode::{Direction, Mode};
pub use name::delete;
pub use open_file::File;
pub use pointers::{Place, Whence};
pub use representation::{Conversion, Convert};
pub use service::Service;
pub use transfer::Transfer;
pub use view::{Displacement, View};
