//! Posting and polling, as code that a caller can inline.

use std::mem::MaybeUninit;
use std::sync::Arc;

use provider::abi::Wc;
use provider::{CqHandle, QpHandle, Result};

use super::context::number;
use super::{Device, Shared};
use crate::engine::Polled;
use crate::transport::DirectTarget;
use crate::wire::Key;

/// What the `verbs` crate asks of the device beyond [`provider::Context`].
#[derive(Clone)]
pub struct DataPath(Arc<Shared>);

impl Device {
    /// It takes the handles of any of this device's contexts. Under a card model there is none.
    pub fn data_path(&self) -> Option<DataPath> {
        let shared = &self.0.shared;
        shared.model.is_none().then(|| DataPath(shared.clone()))
    }
}

impl DataPath {
    /// Prepares `target` for the peer's region of `key`, if requests on `qp` can reach it directly now.
    /// Says whether it is worth asking again.
    pub fn prepare(&self, qp: QpHandle, key: u32, target: &mut DirectTarget) -> bool {
        if let Ok(mut engine) = self.0.lock() {
            engine.prepare(number(qp), Key(key), target);
        }
        true
    }

    /// Whether the peer of `qp` is on this host.
    pub fn is_within_host(&self, qp: QpHandle) -> Result<bool> {
        let engine = &mut *self.0.lock()?;
        let vector = engine.transport.query_qp(number(qp))?.ah_attr;
        Ok(engine.locate(&vector)?.is_local)
    }

    /// As [`provider::Context::poll_cq`].
    #[inline(always)]
    pub fn poll_cq(&self, cq: CqHandle, completions: &mut [MaybeUninit<Wc>]) -> Result<usize> {
        self.0.poll_cq(cq, completions)
    }
}

impl Shared {
    #[inline(always)]
    pub(super) fn poll_cq(
        &self,
        cq: CqHandle,
        completions: &mut [MaybeUninit<Wc>],
    ) -> Result<usize> {
        let polled = self.lock()?.poll(cq.index(), completions)?;
        match polled {
            Polled::Completions(count) => Ok(count),
            Polled::LongIdle => self.yield_and_poll(cq, completions),
        }
    }

    /// Whoever gets the core may keep it for milliseconds, so what the caller is told must be found afterwards.
    #[cold]
    fn yield_and_poll(&self, cq: CqHandle, completions: &mut [MaybeUninit<Wc>]) -> Result<usize> {
        std::thread::yield_now();
        self.lock()?.poll_every_link(cq.index(), completions)
    }
}
