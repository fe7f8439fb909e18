//! One-sided communication and active messages. `docs/one-sided.md` describes the protocols.
//!
//! A [`Window`] checks each call (`transfer`, `epoch`) and hands it to the target's `route`, which
//! `create` chose. Routes that send messages speak the `protocol`.

mod active;
mod create;
mod epoch;
mod hints;
mod locks;
mod pool;
mod protocol;
mod route;
pub(crate) mod safe;
mod segment;
mod shared;
mod span;
#[cfg(test)]
mod tests;
mod transfer;
mod update;
mod window;
mod words;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use settings::{Link, Settings};

pub use active::{Delivery, Endpoint, Handler};
pub use epoch::Assertions;
pub use hints::Hints;
pub use locks::Lock;
pub use transfer::Target;
pub use window::{Flavor, Part, Window};

use crate::Result;
use crate::engine::Engine;
use crate::process::locked;
use protocol::{Agent, Answers, Ledger, WindowId, Windows};

/// What all of a process's windows and active messages share.
pub struct Service {
    ledger: Arc<Ledger>,
    windows: Arc<Windows>,
    endpoints: Arc<active::Endpoints>,
    workspace: Arc<route::native::Workspace>,
    pool: pool::Pool,
    serial: AtomicU32,
    /// Whether the device is the software one, whose work is some CPU's work.
    is_software: bool,
    /// Whether the ranks of one host reach each other through shared memory.
    shares_memory: bool,
}

impl Service {
    /// Starts to serve other ranks' requests.
    pub(crate) fn start(engine: &Engine, settings: &Settings) -> Self {
        let is_software = engine.device_name() == "soft0";
        let service = Self {
            ledger: Arc::default(),
            windows: Arc::default(),
            endpoints: Arc::default(),
            workspace: Arc::default(),
            pool: pool::Pool::default(),
            serial: AtomicU32::new(0),
            is_software,
            shares_memory: is_software && matches!(settings.link, Link::Auto | Link::Shm),
        };
        let agent = Agent::new(Arc::clone(&service.windows));
        let answers = Answers(Arc::clone(&service.ledger));
        let dispatcher = active::Dispatcher::new(Arc::clone(&service.endpoints));
        let mut core = engine.lock();
        core.set_handler(protocol::REQUEST, Box::new(agent));
        core.set_handler(protocol::ANSWER, Box::new(answers));
        core.set_handler(protocol::APPLICATION, Box::new(dispatcher));
        service
    }

    /// `MPI_Alloc_mem`.
    pub fn allocate(&self, engine: &Engine, len: usize) -> Result<*mut u8> {
        self.pool.allocate(engine, len)
    }

    /// `MPI_Free_mem`.
    pub fn free(&self, start: *mut u8) -> Result<()> {
        self.pool.free(start)
    }

    fn new_id(&self, engine: &Engine) -> WindowId {
        WindowId {
            owner: engine.rank(),
            serial: self.serial.fetch_add(1, Relaxed),
        }
    }
}
