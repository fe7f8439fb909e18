//! The process's one instance of the software device.

use std::ptr;
use std::sync::Once;
use std::sync::atomic::{AtomicPtr, Ordering};

use provider::{Error, Result};
use settings::Settings;
use soft_rdma::Device;

use crate::call::{guarded, start_log};

/// A value that is made at first use and again in a forked child, and is never freed. It is not
/// behind a lock, which a `fork` could leave held in the child.
pub struct PerProcess<T> {
    current: AtomicPtr<T>,
    is_inherited: fn(&T) -> bool,
}

impl<T: Sync> PerProcess<T> {
    pub const fn new(is_inherited: fn(&T) -> bool) -> Self {
        Self {
            current: AtomicPtr::new(ptr::null_mut()),
            is_inherited,
        }
    }

    /// The value that this process has made, or else what stands in its place.
    fn get(&self) -> std::result::Result<&T, *mut T> {
        let current = self.current.load(Ordering::Acquire);
        // SAFETY: what is stored there is never freed.
        let value = unsafe { current.as_ref() };
        value
            .filter(|value| !(self.is_inherited)(value))
            .ok_or(current)
    }

    pub fn get_or_make(&self, make: impl Fn() -> Result<T>) -> Result<&T> {
        loop {
            let seen = match self.get() {
                Ok(value) => return Ok(value),
                Err(seen) => seen,
            };
            let fresh = Box::into_raw(Box::new(make()?));
            let swap =
                (self.current).compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Relaxed);
            if swap.is_err() {
                // SAFETY: another thread's value won, so nobody else has seen this one.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

static DEVICE: PerProcess<Device> = PerProcess::new(Device::is_inherited);

/// The device behind every context.
pub fn get() -> Result<&'static Device> {
    DEVICE.get_or_make(|| {
        static PREPARE: Once = Once::new();
        PREPARE.call_once(|| {
            start_log();
            soft_rdma::guard_registered_memory();
            // SAFETY: the library is linked so that it is never unloaded.
            unsafe { libc::atexit(flush) };
        });
        Settings::from_env()
            .map_err(|error| Error::invalid(error.to_string()))
            .and_then(|settings| Device::open(&settings))
            .inspect_err(|error| runtime::error!("cannot open {}: {error}", soft_rdma::NAME))
    })
}

/// A card has sent its acknowledgements by the time a program sees a completion and exits.
extern "C" fn flush() {
    let _ = guarded(|| Ok(DEVICE.get().map(Device::flush)));
}
