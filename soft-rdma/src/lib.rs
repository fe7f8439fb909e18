//! `soft0`, an RDMA device in user space. It needs no root, kernel module or daemon.
//!
//! Programs reach it through the `verbs` crate or the drop-in C libraries. Inside, `transport` is
//! InfiniBand's state machine, `link` carries its packets, `memory` checks and moves the bytes,
//! `cm` is the connection manager, and `engine` drives them.

mod address;
mod cm;
mod device;
mod engine;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod harness;
mod limits;
mod link;
mod memory;
mod os;
pub mod traffic;
mod transport;
mod wire;

pub use device::{DataPath, Device};
pub use os::clock;
pub use os::placement::GuardedAllocator;
pub use transport::{DirectTarget, MappedRange};

/// The device's name.
pub const NAME: &str = "soft0";

/// From now on, registration checks that memory is mapped (`EFAULT`), and touching memory that was
/// unmapped or protected later is an error completion. Installs SIGSEGV and SIGBUS handlers.
pub fn guard_registered_memory() {
    memory::guard::install();
}
