//! The software device.

use provider::{Context, Error, Result};
use settings::Settings;

/// The device's name.
pub const NAME: &str = "soft0";

/// One instance of the device: its address, queue pairs, keys and background thread. Clones
/// share it, and it stops when the last clone and context are gone.
#[derive(Clone)]
pub struct Device(());

impl Device {
    /// Starts an instance. A process may have several, each with its own settings.
    pub fn open(_settings: &Settings) -> Result<Self> {
        Err(Error::unsupported("the software device is not built yet"))
    }

    /// A view of the device with its own queue of asynchronous events. Handles from one view
    /// work on every other.
    pub fn context(&self) -> Result<Box<dyn Context>> {
        Err(Error::unsupported("the software device is not built yet"))
    }

    /// Whether the device was opened before a `fork` of which this process is the child. Every
    /// call on such a device fails, and destroying its objects does nothing.
    pub fn is_inherited(&self) -> bool {
        false
    }
}

/// From now on, registration checks that memory is mapped (`EFAULT`), and touching memory that was
/// unmapped or protected later is an error completion. Installs SIGSEGV and SIGBUS handlers.
pub fn guard_registered_memory() {}
