//! The process's one instance of the software device.

use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Once, OnceLock};

use log::LevelFilter;
use provider::{Error, Result};
use settings::Settings;
use soft_rdma::Device;

use crate::call::guarded;
use crate::cm::Manager;

/// The device behind every context, and librdmacm's state on it. It is never freed.
pub struct Instance {
    pub device: Device,
    pub manager: OnceLock<Manager>,
}

/// Not behind a lock, which a `fork` could leave held in the child.
static CURRENT: AtomicPtr<Instance> = AtomicPtr::new(ptr::null_mut());

impl Instance {
    /// The instance, which is opened at first use and again in a forked child.
    pub fn get() -> Result<&'static Self> {
        loop {
            let seen = CURRENT.load(Ordering::Acquire);
            if let Some(instance) = Self::own(seen) {
                return Ok(instance);
            }
            let fresh = Box::into_raw(Box::new(Self::open()?));
            let swap = CURRENT.compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Relaxed);
            if swap.is_err() {
                // SAFETY: another thread's instance won, so nobody else has seen this one.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }

    /// The instance that `current`, a value of [`CURRENT`], names, if this process opened it.
    fn own(current: *mut Self) -> Option<&'static Self> {
        // SAFETY: what is stored there is never freed.
        unsafe { current.as_ref() }.filter(|instance| !instance.device.is_inherited())
    }

    fn open() -> Result<Self> {
        static PREPARE: Once = Once::new();
        PREPARE.call_once(|| {
            start_log();
            soft_rdma::guard_registered_memory();
            // SAFETY: the library is linked so that it is never unloaded.
            unsafe { libc::atexit(flush) };
        });
        let device = Settings::from_env()
            .map_err(|error| Error::invalid(error.to_string()))
            .and_then(|settings| Device::open(&settings))
            .inspect_err(|error| log::error!("cannot open {}: {error}", soft_rdma::NAME))?;
        let manager = OnceLock::new();
        Ok(Self { device, manager })
    }
}

/// A card has sent its acknowledgements by the time a program sees a completion and exits.
extern "C" fn flush() {
    let _ = guarded(|| {
        if let Some(instance) = Instance::own(CURRENT.load(Ordering::Acquire)) {
            instance.device.flush();
        }
        Ok(())
    });
}

/// Sends the log to standard error, at the level of `FARSIDE_LOG` or else for warnings.
pub fn start_log() {
    static START: Once = Once::new();
    START.call_once(|| {
        let level = Settings::from_env().ok().and_then(|settings| settings.log);
        settings::log_to_stderr(level.unwrap_or(LevelFilter::Warn));
    });
}
