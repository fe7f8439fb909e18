//! Polling as code that a caller can inline, and preparing targets.

use std::mem::MaybeUninit;
use std::sync::Arc;

use provider::abi::{Sge, Wc};
use provider::{CqHandle, QpHandle, Result};

use super::context::{completion_queue, number};
use super::{Device, Shared};
use crate::memory::Span;
use crate::transport::DirectTarget;
use crate::wire::Key;

/// What the `verbs` crate asks of the device beyond [`provider::Context`].
#[derive(Clone)]
pub struct DataPath(Arc<Shared>);

impl Device {
    /// It takes the handles of any of this device's contexts. Under a card model or the checker there is none.
    pub fn data_path(&self) -> Option<DataPath> {
        let shared = &self.0.shared;
        (shared.model.is_none() && shared.checker.is_none()).then(|| DataPath(shared.clone()))
    }
}

impl DataPath {
    /// Prepares `target` for the peer's region of `key`, if requests on `qp` can reach it directly now.
    /// Says whether it is worth asking again.
    pub fn prepare(&self, qp: QpHandle, key: u32, target: &mut DirectTarget) -> bool {
        (self.0.engine()).is_ok_and(|engine| engine.prepare(number(qp), Key(key), target))
    }

    /// Has the kernel READ a same-host peer's private memory now if it can, and says whether it did.
    ///
    /// # Safety
    /// The bytes of `sink` must be writable.
    pub unsafe fn read_private(&self, qp: QpHandle, key: u32, address: u64, sink: &Sge) -> bool {
        // SAFETY: the caller's promise.
        let (source, sink) = ((Key(key), address), unsafe { Span::unregistered(sink) });
        let transport = self.0.engine().ok().map(|engine| &engine.transport);
        let found = transport.and_then(|it| it.with_qp(number(qp), |qp| qp.direct_link()).ok()?);
        found.is_some_and(|(link, ends)| link.read_private(ends, source, sink))
    }

    /// Whether the peer of `qp` is on this host.
    pub fn is_within_host(&self, qp: QpHandle) -> Result<bool> {
        let qp = self.0.engine()?.transport.named(number(qp))?;
        Ok(qp.context.peer.is_some_and(|peer| peer.host.is_local))
    }

    /// As [`provider::Context::poll_cq`], which yields the core once it has found nothing for long.
    /// This does so only if it `may_yield`.
    ///
    /// # Safety
    /// The queue must be this device's, and must not have been destroyed.
    #[inline(always)]
    pub unsafe fn poll_cq(
        &self,
        cq: CqHandle,
        completions: &mut [MaybeUninit<Wc>],
        may_yield: bool,
    ) -> Result<usize> {
        // SAFETY: the caller's promise.
        Ok(self
            .0
            .engine()?
            .poll(unsafe { completion_queue(cq) }, completions, may_yield))
    }
}
