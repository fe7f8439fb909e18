//! What a wait for completions must hear of besides: connections that end, and queues that overflow.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use rustc_hash::FxHashMap;

use crate::Device;
use crate::epoll::Epoll;
use crate::sync::lock;

/// The tokens that no source has.
const COMPLETIONS: u64 = u64::MAX;
const DEVICE: u64 = u64::MAX - 1;
const AT_ONCE: usize = 32;

/// A queue of connection events.
pub(crate) trait Source: Send + Sync {
    /// A number that no other has had.
    fn id(&self) -> u64;
    /// Readable while the device has events for it.
    fn descriptor(&self) -> BorrowedFd<'_>;
    /// Reads them all, flushes the queue pairs whose connections have ended, and keeps the events for the program.
    fn catch_up(&self);
}

/// The sources that concern the queues of one completion channel.
#[derive(Default)]
pub(super) struct News {
    /// Made at the first look, under the lock of `sources`.
    epoll: OnceLock<Epoll>,
    sources: Mutex<FxHashMap<u64, Weak<dyn Source>>>,
}

impl News {
    pub fn subscribe(&self, source: &Arc<dyn Source>) -> io::Result<()> {
        let mut sources = lock(&self.sources);
        if sources.contains_key(&source.id()) {
            return Ok(());
        }
        if sources.len() == sources.capacity() {
            sources.retain(|_, source| source.strong_count() > 0);
        }
        if let Some(epoll) = self.epoll.get() {
            epoll.add_edge(source.descriptor(), source.id())?;
        }
        sources.insert(source.id(), Arc::downgrade(source));
        Ok(())
    }

    /// A descriptor that is readable while `completions` is, or there is something to catch up with.
    pub fn fd(&self, device: &Device, completions: BorrowedFd<'_>) -> io::Result<BorrowedFd<'_>> {
        if let Some(epoll) = self.epoll.get() {
            return Ok(epoll.as_fd());
        }
        let (sources, epoll) = (lock(&self.sources), Epoll::new()?);
        epoll.add(completions, COMPLETIONS)?;
        epoll.add_edge(device.raw_event_fd(), DEVICE)?;
        for source in sources.values().filter_map(Weak::upgrade) {
            epoll.add_edge(source.descriptor(), source.id())?;
        }
        Ok(self.epoll.get_or_init(|| epoll).as_fd())
    }

    /// Has each source that has events read them. It follows a call of [`Self::fd`].
    pub fn catch_up(&self, device: &Device) {
        while let Some(ready) = self.epoll.get().map(Epoll::ready::<AT_ONCE>) {
            let is_all = ready.len() < AT_ONCE;
            for token in ready {
                let source = lock(&self.sources).get(&token).and_then(Weak::upgrade);
                match source {
                    Some(source) => source.catch_up(),
                    None if token == DEVICE => device.catch_up_with_events(),
                    None => {}
                }
            }
            if is_all {
                break;
            }
        }
    }
}
