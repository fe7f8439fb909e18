//! Finds misuse of verbs that a card would punish only sometimes.
//!
//! A [`Checker`] wraps the software device's contexts. It holds each request back for as long as the
//! specification allows, gives data to the program only with its completion, and compares. `docs/check.md`
//! describes the rules.
//!
//! **This crate is internal.** Any release may change it. Programs turn it on with `FARSIDE_CHECK`.

mod budget;
mod buffer;
mod context;
mod inspector;
mod marks;
mod queues;
mod receives;
mod regions;
mod report;
mod request;
mod send_queue;
mod shared;

use std::sync::Arc;
use std::thread::JoinHandle;

use provider::abi::Access;
use provider::{Context, Error, MrHandle, PdHandle, QpHandle, Result};
use settings::Check;

pub use buffer::CopyBytes;
pub use regions::{PeerRequest, Regions};
pub use report::{EXIT_STATUS, REPORTS_VARIABLE};
use shared::Shared;

/// The checker of one instance of the software device.
pub struct Checker {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Checker {
    /// Starts the thread that sends what a program has posted and does not poll for. The checker touches
    /// the program's memory only through `copy`.
    pub fn start(rules: Check, copy: CopyBytes) -> Result<Self> {
        let shared = Arc::new(Shared::new(rules, copy));
        let (served, builder) = (shared.clone(), std::thread::Builder::new());
        let thread = builder.name("soft0-check".into()).spawn(move || {
            let _ignored = runtime::sanitizer::ignore();
            served.serve();
        });
        let thread = thread.map_err(|error| Error::os("cannot start the checker", error))?;
        shared.timer.get_or_init(|| thread.thread().clone());
        let thread = Some(thread);
        Ok(Self { shared, thread })
    }

    /// Checks the calls on one of the instance's contexts, which must have an implicit region.
    pub fn wrap(&self, device: Box<dyn Context>) -> Box<dyn Context> {
        let (shared, device) = (self.shared.clone(), device.into());
        Box::new(context::Wrapper { shared, device })
    }

    /// What the device must tell of each one-sided request that it serves.
    pub fn regions(&self) -> Arc<Regions> {
        self.shared.regions.clone()
    }

    /// Notes that a region has changed and kept its keys.
    ///
    /// # Safety
    /// The region must be registered.
    pub unsafe fn reregistered(
        &self,
        mr: MrHandle,
        pd: PdHandle,
        (memory, len): (*mut u8, usize),
        iova: u64,
        access: Access,
    ) {
        // SAFETY: the caller's promise.
        let key = unsafe { (*mr.0).lkey };
        self.shared
            .regions
            .add(key, pd, (memory, len), iova, access);
    }

    /// How many more requests a queue pair's send queue takes.
    pub fn send_room(&self, qp: QpHandle) -> Result<u32> {
        self.shared.with(|queues| queues.send_room(qp))?
    }

    /// Gives the device the requests that are held back. For a process that is about to exit.
    pub fn flush(&self) {
        self.shared.flush();
    }
}

impl Drop for Checker {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if self.shared.is_inherited() {
            // The thread does not exist here.
            return std::mem::forget(thread);
        }
        self.shared.stop();
        // A panic there has been printed already.
        let _ = thread.map(JoinHandle::join);
    }
}
