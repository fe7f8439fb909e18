//! The operating system's services, in the shapes that the device needs.

mod alarm;
mod clock;
mod events;
pub mod fork;
mod lock;
mod mapping;
pub mod placement;
mod poller;
mod read_mostly;
pub mod socket;

use rustix::process::Resource;

pub use alarm::Alarm;
pub use clock::clock;
pub use events::{Bell, EventQueue};
pub use fork::Descriptor;
pub use lock::{Guard, Lock};
pub use mapping::{Mapping, check_file_size, sealed_memfd};
pub use poller::{Listener, Poller, Token};
pub use read_mostly::{ReadGuard, ReadMostly};

/// The process's limit, which is `u64::MAX` if it has none.
pub fn limit(resource: Resource) -> u64 {
    rustix::process::getrlimit(resource)
        .current
        .unwrap_or(u64::MAX)
}

/// The positions of the bits that are set.
#[inline(always)]
pub fn bits(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = std::num::NonZero::new(mask)?.trailing_zeros();
        mask &= mask - 1;
        Some(lowest as usize)
    })
}

/// Random bytes from the kernel.
pub fn random<T: bytemuck::Pod>() -> T {
    let mut value = T::zeroed();
    getrandom::fill(bytemuck::bytes_of_mut(&mut value)).expect("Linux has getrandom");
    value
}

/// Names what was being done when the operating system refused.
pub trait Doing<T> {
    fn doing(self, what: &str) -> provider::Result<T>;
}

impl<T, E: Into<std::io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, what: &str) -> provider::Result<T> {
        self.map_err(|cause| provider::Error::os(format_args!("cannot {what}"), cause.into()))
    }
}
