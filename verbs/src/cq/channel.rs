//! Completion channels: the descriptors on which a program sleeps.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use provider::ChannelHandle;

use super::news::{News, Source};
use crate::error::Call;
use crate::{CompletionQueue, CqId, Device, Result, wait};

/// One descriptor for the events of several completion queues. It is readable while events wait.
/// A queue from [`Device::create_cq`] has one to itself. Clones share it.
#[derive(Clone)]
pub struct CompletionChannel(Arc<Inner>);

struct Inner {
    device: Device,
    handle: ChannelHandle,
    fd: RawFd,
    news: News,
}

const TAKE: &str = "take a completion event";

impl Device {
    /// Makes a channel that completion queues can share.
    pub fn create_channel(&self) -> Result<CompletionChannel> {
        let call = self.call("create a completion channel");
        let (handle, fd) = call.check(self.context().create_channel())?;
        let (device, news) = (self.clone(), News::default());
        Ok(CompletionChannel(Arc::new(Inner {
            device,
            handle,
            fd,
            news,
        })))
    }
}

impl CompletionChannel {
    /// Makes a queue for at least `entries` completions, whose events come here once it is
    /// [armed](CompletionQueue::arm). Wait on the channel, not on the queue.
    pub fn create_cq(&self, entries: u32) -> Result<CompletionQueue> {
        CompletionQueue::new(self.clone(), entries, true)
    }

    /// Takes the oldest event, if there is one, and names its queue.
    pub fn poll(&self) -> Result<Option<CqId>> {
        // SAFETY: the handle is alive.
        let event = unsafe { self.device().context().next_cq_event(self.0.handle) };
        Ok(self.device().call(TAKE).check(event)?.map(CqId))
    }

    /// Sleeps until there is an event, for at most `timeout`.
    pub fn wait(&self, timeout: Duration) -> Result<CqId> {
        let call = self.device().call(TAKE);
        // With no descriptor to spare, events still end the wait.
        let fd = self.wait_fd(call).unwrap_or_else(|_| self.as_fd());
        wait::until(call, fd, timeout, None, || self.attempt())
    }

    /// Waits for an event. Cancelling it loses none.
    #[cfg(feature = "tokio")]
    pub async fn wait_async(&self) -> Result<CqId> {
        let call = self.device().call(TAKE);
        wait::until_async(call, self.wait_fd(call)?, || self.attempt()).await
    }

    fn attempt(&self) -> Result<Option<CqId>> {
        self.catch_up();
        self.poll()
    }

    /// A descriptor that is also readable when there is something to [catch up](Self::catch_up) with.
    pub(super) fn wait_fd(&self, call: Call) -> Result<BorrowedFd<'_>> {
        let fd = self.0.news.fd(self.device(), self.as_fd());
        fd.map_err(|error| call.os(error))
    }

    /// Flushes the queue pairs whose connections have ended, and notes the queues that have overflowed.
    pub(super) fn catch_up(&self) {
        self.0.news.catch_up(self.device());
    }

    pub(super) fn subscribe(&self, source: &Arc<dyn Source>) -> std::io::Result<()> {
        self.0.news.subscribe(source)
    }

    #[inline]
    pub(super) fn device(&self) -> &Device {
        &self.0.device
    }

    pub(super) fn handle(&self) -> ChannelHandle {
        self.0.handle
    }
}

impl AsFd for CompletionChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: it stays open until the channel is destroyed.
        unsafe { BorrowedFd::borrow_raw(self.0.fd) }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and every queue held a share of `self`.
        let destroyed = unsafe { self.device.context().destroy_channel(self.handle) };
        self.device.leak_unless(destroyed, || self.device.clone());
    }
}

impl fmt::Debug for CompletionChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CompletionChannel")
            .field(&self.0.fd)
            .finish()
    }
}
