//! A device's asynchronous events.

use std::os::fd::BorrowedFd;
use std::sync::Mutex;
use std::time::Duration;

use rustc_hash::FxHashSet;

use crate::mailbox::Mailbox;
use crate::sync::lock;
use crate::{CqId, Device, EventType, QpId, Result, SrqId, wait};

/// Something that happened apart from any completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AsyncEvent {
    /// What happened.
    pub kind: EventType,
    /// What it happened to.
    pub source: EventSource,
}

/// What an [`AsyncEvent`] is about. The object may have been dropped since.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventSource {
    /// The whole device.
    Device,
    /// A port, by number.
    Port(u8),
    /// A completion queue.
    Cq(CqId),
    /// A queue pair.
    Qp(QpId),
    /// A shared receive queue.
    Srq(SrqId),
}

/// What the library keeps of a device's events.
#[derive(Default)]
pub(crate) struct Events {
    mailbox: Mailbox<provider::AsyncEvent>,
    /// The ids of the completion queues that have overflowed.
    pub overflowed: Mutex<FxHashSet<u64>>,
}

const TAKE: &str = "take an asynchronous event";

impl Device {
    /// Takes the oldest asynchronous event, if there is one.
    pub fn poll_event(&self) -> Result<Option<AsyncEvent>> {
        let event = self.events().mailbox.take(|| self.read_event())?;
        Ok(event.map(|event| AsyncEvent {
            kind: event.event_type,
            source: match event.source {
                provider::EventSource::Device => EventSource::Device,
                provider::EventSource::Port(port) => EventSource::Port(port),
                provider::EventSource::Cq(id) => EventSource::Cq(CqId(id)),
                provider::EventSource::Qp(id) => EventSource::Qp(QpId(id)),
                provider::EventSource::Srq(id) => EventSource::Srq(SrqId(id)),
            },
        }))
    }

    /// Sleeps until there is an asynchronous event, for at most `timeout`.
    pub fn wait_event(&self, timeout: Duration) -> Result<AsyncEvent> {
        let attempt = || self.poll_event();
        wait::until(self.call(TAKE), self.event_fd(), timeout, None, attempt)
    }

    /// Waits for an asynchronous event. Cancelling it loses none.
    #[cfg(feature = "tokio")]
    pub async fn wait_event_async(&self) -> Result<AsyncEvent> {
        wait::until_async(self.call(TAKE), self.event_fd(), || self.poll_event()).await
    }

    /// A descriptor that is readable while asynchronous events wait.
    pub fn event_fd(&self) -> BorrowedFd<'_> {
        self.events().mailbox.fd(self.raw_event_fd())
    }

    /// Reads all events, for what they say of completion queues, and keeps them for the program.
    pub(crate) fn catch_up_with_events(&self) {
        let filled = self.events().mailbox.fill(|| self.read_event());
        filled.unwrap_or_else(|error| log::warn!("{error}"));
    }

    fn read_event(&self) -> Result<Option<provider::AsyncEvent>> {
        let event = self.call(TAKE).check(self.context().next_async_event())?;
        if let Some(event) = event.filter(|event| event.event_type == EventType::CQ_ERR)
            && let provider::EventSource::Cq(id) = event.source
        {
            lock(&self.events().overflowed).insert(id);
        }
        Ok(event)
    }

    pub(crate) fn raw_event_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the context keeps it open, and `self` keeps the context.
        unsafe { BorrowedFd::borrow_raw(self.context().async_fd()) }
    }
}
