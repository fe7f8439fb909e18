//! Posting and polling, as code that a caller can inline.

use std::mem::MaybeUninit;
use std::sync::Arc;

use provider::abi::{MwType, SendWr, Wc};
use provider::{CqHandle, QpHandle, Result};

use super::context::number;
use super::{Device, Shared};
use crate::engine::Polled;

/// Two of [`provider::Context`]'s calls without its table. Most checks on a request are then made
/// when its caller is compiled, and one that executes at once is never stored.
#[derive(Clone)]
pub struct DataPath(Arc<Shared>);

impl Device {
    /// It takes the handles of any of this device's contexts.
    pub fn data_path(&self) -> DataPath {
        DataPath(self.0.shared.clone())
    }
}

impl DataPath {
    /// Posts one request.
    ///
    /// # Safety
    /// As for [`provider::Context::post_send`], and its `next` must be null.
    #[inline(always)]
    pub unsafe fn post_send(&self, qp: QpHandle, request: &SendWr) -> Result<()> {
        let engine = &mut *self.0.lock()?;
        // SAFETY: the caller's promise.
        unsafe {
            if engine.execute_small(number(qp), request) {
                return Ok(());
            }
            // Only this copy has to be in memory.
            let posted = engine.post_send(number(qp), &{ *request }, MwType::TYPE_2);
            posted.map_err(|refusal| refusal.error)
        }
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
