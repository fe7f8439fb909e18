//! Completion queues, and the routing of completions to the requests that they end.

mod channel;
mod completion;
mod news;
mod routes;
mod stalls;
mod watchdog;

use std::collections::VecDeque;
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fmt, slice};

use provider::abi::Wc;
use provider::{CqHandle, CqInit};
use rustc_hash::FxHashMap;

pub use channel::CompletionChannel;
pub use completion::{Completion, WorkCompletion};
pub(crate) use news::Source;
use routes::Routes;
use stalls::Stalls;
use watchdog::Watchdog;

use crate::error::Call;
use crate::ledger::{WorkQueue, split_wr_id};
use crate::sync::{lock, unique_id};
use crate::{Capability, Device, ErrorKind, Result, wait};

/// How many completions are fetched from the device at once.
const BATCH: usize = 16;
/// How often a blocking wait polls before it sleeps.
const SPINS: usize = 64;
/// A program that only polls hears of ended connections and overflows this often. It costs a system call.
const NEWS_PERIOD: Duration = Duration::from_millis(100);
/// How many empty polls pass between two looks at the clock.
const POLLS_PER_CLOCK: u32 = 64;

const POLL: &str = "poll a completion queue";

/// Names a completion queue in an event. It is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CqId(pub(crate) u64);

/// Where requests complete. It needs room for every completion that can be due at once: an
/// overflow raises `CQ_ERR` and loses completions, whose memory returns when their queue pair goes. Once
/// the others have been taken, waiting and polling fail with [`ErrorKind::Overflow`].
///
/// Its descriptor is readable once it has been [armed](Self::arm) and a completion has arrived.
pub struct CompletionQueue {
    pub(crate) core: Arc<CqCore>,
    capacity: u32,
    shares_channel: bool,
    /// `batch[next..end]` have been fetched and not yet returned.
    batch: Box<[Wc; BATCH]>,
    next: usize,
    end: usize,
    /// The report of an unsignalled request, which has ended if the device has spoken of a later one.
    inferred: Wc,
    /// The device's name.
    label: &'static str,
    routes: Routes,
    /// The requests of stopped queue pairs.
    flushed: VecDeque<Wc>,
    watchdog: Option<Watchdog>,
    stalls: Stalls,
    /// How many polls have found it empty, and when one last caught up with the news.
    empty_polls: u32,
    caught_up: Instant,
    #[cfg(feature = "tokio")]
    watch: wait::Watch,
}

/// What a completion queue shares with its queue pairs.
pub(crate) struct CqCore {
    device: Device,
    channel: CompletionChannel,
    id: u64,
    pub handle: CqHandle,
    data_path: Option<soft_rdma::DataPath>,
    /// No other lock is waited for under this one.
    members: Mutex<Members>,
    /// Whether a work queue has stopped since the poller last looked.
    changed: AtomicBool,
}

#[derive(Default)]
struct Members {
    /// The work queues that complete here, by id.
    queues: FxHashMap<u64, Arc<WorkQueue>>,
    /// Those of them that are being destroyed under their owner.
    stopping: FxHashMap<u64, Arc<WorkQueue>>,
}

impl Device {
    /// Makes a queue for at least `entries` completions.
    pub fn create_cq(&self, entries: u32) -> Result<CompletionQueue> {
        CompletionQueue::new(self.create_channel()?, entries, false)
    }
}

impl CompletionQueue {
    fn new(channel: CompletionChannel, entries: u32, shares_channel: bool) -> Result<Self> {
        let (device, id) = (channel.device().clone(), unique_id());
        let call = device.call("create a completion queue");
        call.at_most("entries", entries, device.attributes().max_cqe)?;
        let init = CqInit {
            entries,
            channel: Some(channel.handle()),
            token: id,
        };
        // SAFETY: the channel is alive, and of this device.
        let (handle, capacity) = call.check(unsafe { device.context().create_cq(&init) })?;
        Ok(Self {
            capacity,
            shares_channel,
            batch: Box::default(),
            next: 0,
            end: 0,
            inferred: Wc::default(),
            label: device.static_name(),
            routes: Routes::new(),
            flushed: VecDeque::new(),
            watchdog: device.may_not_flush().then(Watchdog::new),
            stalls: Stalls::new(),
            empty_polls: 0,
            caught_up: Instant::now(),
            #[cfg(feature = "tokio")]
            watch: wait::Watch::default(),
            core: Arc::new(CqCore {
                data_path: device.data_path(),
                device,
                channel,
                id,
                handle,
                members: Mutex::default(),
                changed: AtomicBool::new(false),
            }),
        })
    }

    /// Its name in events.
    pub fn id(&self) -> CqId {
        CqId(self.core.id)
    }

    /// How many completions it holds.
    pub fn capacity(&self) -> u32 {
        self.capacity
    }

    /// Makes it hold at least `entries` completions, and keeps those that it has.
    pub fn resize(&mut self, entries: u32) -> Result<()> {
        let device = self.core.device();
        let call = device.call_needing("resize a completion queue", Capability::CqResize)?;
        call.at_most("entries", entries, device.attributes().max_cqe)?;
        // SAFETY: the handle is alive.
        let resized = unsafe { device.context().resize_cq(self.core.handle, entries) };
        self.capacity =
            resized.map_err(|error| call.failed_or_lacks(Capability::CqResize, error))?;
        Ok(())
    }

    /// Takes the oldest completion, if there is one. A request that failed is a completion too.
    #[inline(always)]
    pub fn poll(&mut self) -> Result<Option<Completion>> {
        loop {
            if self.next == self.end && self.fetch()? == 0 {
                return Ok(None);
            }
            let wc = &mut self.batch[self.next % BATCH];
            let (queue_id, key) = split_wr_id(wc.wr_id);
            let Some(queue) = self.routes.get(queue_id) else {
                self.learn_route(queue_id);
                continue;
            };
            let mut ledger = queue.ledger.lock();
            let wc = match ledger.finished_before(key) {
                Some((wr_id, status)) => {
                    self.inferred = Wc {
                        wr_id,
                        status,
                        qp_num: wc.qp_num,
                        ..Wc::default()
                    };
                    &mut self.inferred
                }
                None => {
                    self.next += 1;
                    wc
                }
            };
            if let Some(entry) = completion::settle(&mut ledger, wc) {
                return Ok(Some(Completion::new(self.label, wc, entry)));
            }
        }
    }

    /// Waits for a completion, for at most `timeout`: briefly by polling, and then asleep.
    ///
    /// When the peer of a [`cm`](crate::cm) connection disconnects or dies, the queue pair's requests
    /// complete as flushed. A timeout's error names a request that may be waiting for a receive.
    pub fn wait(&mut self, timeout: Duration) -> Result<Completion> {
        let (call, nap) = self.before_waiting()?;
        for _ in 0..SPINS {
            if let Some(completion) = self.poll()? {
                return Ok(completion);
            }
        }
        let channel = self.core.channel.clone();
        // With no descriptor to spare, completions still end the wait.
        let fd = channel.wait_fd(call).unwrap_or_else(|_| channel.as_fd());
        let outcome = wait::until(call, fd, timeout, Some(nap), || self.poll_or_arm());
        outcome.map_err(|error| match error.kind() {
            ErrorKind::TimedOut => error.noting(stalls::explain(&self.core)),
            _ => error,
        })
    }

    /// Waits for a completion, asleep. Cancelling it loses none.
    #[cfg(feature = "tokio")]
    pub async fn wait_async(&mut self) -> Result<Completion> {
        let ((call, nap), channel) = (self.before_waiting()?, self.core.channel.clone());
        let (fd, mut watch) = (channel.wait_fd(call)?, mem::take(&mut self.watch));
        let completion = watch
            .until(call, fd, Some(nap), || self.poll_or_arm())
            .await;
        self.watch = watch;
        completion
    }

    /// Asks for one event at the next completion. Poll again afterwards: one that came before
    /// raises none.
    pub fn arm(&self) -> Result<()> {
        self.notify(false)
    }

    /// Asks for one event at the next solicited receive or failed request.
    pub fn arm_solicited(&self) -> Result<()> {
        self.notify(true)
    }

    /// Takes all events from its channel, and returns how many there were.
    pub fn clear_events(&self) -> Result<usize> {
        let mut events = std::iter::from_fn(|| self.core.channel.poll().transpose());
        events.try_fold(0, |count, event| event.map(|_| count + 1))
    }

    /// Fills the front of `space` with completions as the device reports them. As on a card, it never
    /// gives the core away, so a caller that waits for long should yield or sleep between polls.
    ///
    /// # Safety
    ///
    /// Only [`raw`](crate::raw) requests may complete here.
    #[inline]
    pub unsafe fn poll_raw<'a>(
        &self,
        space: &'a mut [MaybeUninit<WorkCompletion>],
    ) -> Result<&'a [WorkCompletion]> {
        let first = space.as_mut_ptr();
        // SAFETY: a `WorkCompletion` is a transparent wrapper, and the device fills `count`.
        unsafe {
            let count = self
                .core
                .poll(slice::from_raw_parts_mut(first.cast(), space.len()), false)?;
            Ok(slice::from_raw_parts(first.cast(), count))
        }
    }

    /// Refills the batch, and returns its length.
    #[inline(always)]
    fn fetch(&mut self) -> Result<usize> {
        // SAFETY: the device writes only initialised completions.
        let space = unsafe { slice::from_raw_parts_mut(self.batch.as_mut_ptr().cast(), BATCH) };
        (self.end, self.next) = (self.core.poll(space, true)?, 0);
        if self.end == 0 {
            self.fetch_flushed()?;
        }
        Ok(self.end)
    }

    /// Caches the route of the next completion, or skips it if its queue has gone.
    #[cold]
    fn learn_route(&mut self, queue_id: u64) {
        let members = lock(&self.core.members);
        let (queue, count) = (members.queues.get(&queue_id).cloned(), members.queues.len());
        drop(members);
        match queue {
            Some(queue) => self.routes.insert(queue, count),
            None => self.next += 1,
        }
    }

    /// What the device will never report comes after all that it has.
    #[inline(never)]
    fn fetch_flushed(&mut self) -> Result<()> {
        if let Some(watchdog) = &mut self.watchdog {
            watchdog.tick(&self.core);
        }
        if self.core.changed.load(Relaxed) {
            self.collect_stopped();
        }
        if let Some(wc) = self.flushed.pop_front() {
            (self.batch[0], self.end) = (wc, 1);
            return Ok(());
        }
        self.empty_polls = self.empty_polls.wrapping_add(1);
        match self.empty_polls.is_multiple_of(POLLS_PER_CLOCK) {
            true => self.look_around(),
            false => Ok(()),
        }
    }

    /// What a wait does before it sleeps, for a program that only polls.
    #[cold]
    fn look_around(&mut self) -> Result<()> {
        self.check_overflow()?;
        if self.caught_up.elapsed() >= NEWS_PERIOD {
            self.caught_up = Instant::now();
            let channel = &self.core.channel;
            // Polling goes on without the news if there is no descriptor to spare.
            let _ = channel.wait_fd(self.core.device.call(POLL));
            channel.catch_up();
            self.stalls.look(&self.core);
        }
        Ok(())
    }

    fn check_overflow(&self) -> Result<()> {
        let device = self.core.device();
        if !lock(&device.events().overflowed).contains(&self.core.id) {
            return Ok(());
        }
        let reason = format!(
            "its {} entries overflowed, and completions are lost; make it large enough for all \
             requests that can be outstanding",
            self.capacity
        );
        Err(device.call(POLL).error(ErrorKind::Overflow, reason))
    }

    #[cold]
    fn collect_stopped(&mut self) {
        self.core.changed.swap(false, Acquire);
        let stopping = mem::take(&mut lock(&self.core.members).stopping);
        for queue in stopping.values() {
            self.flushed.extend(completion::flushes(queue));
        }
    }

    /// The call to blame, and the longest sleep.
    fn before_waiting(&self) -> Result<(Call, Duration)> {
        let call = self.core.device.call("wait for a completion");
        match self.shares_channel {
            true => Err(call.invalid("the queue shares a channel; wait on that")),
            false if self.watchdog.is_some() => Ok((call, watchdog::PERIOD)),
            false => Ok((call, stalls::PERIOD)),
        }
    }

    fn poll_or_arm(&mut self) -> Result<Option<Completion>> {
        if let Some(completion) = self.poll()? {
            return Ok(Some(completion));
        }
        self.clear_events()?;
        self.arm()?;
        if let Some(watchdog) = &mut self.watchdog {
            watchdog.hurry();
        }
        self.core.channel.catch_up();
        let completion = self.poll()?;
        if completion.is_none() {
            self.check_overflow()?;
            self.stalls.look(&self.core);
        }
        Ok(completion)
    }

    fn notify(&self, solicited_only: bool) -> Result<()> {
        let device = self.core.device();
        // SAFETY: the handle is alive.
        let armed = unsafe {
            device
                .context()
                .req_notify_cq(self.core.handle, solicited_only)
        };
        device.call("arm a completion queue").check(armed)
    }
}

impl CqCore {
    #[inline]
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Routes completions to `queue`. Returns whether it is new here.
    pub fn attach(&self, queue: &Arc<WorkQueue>) -> bool {
        lock(&self.members)
            .queues
            .insert(queue.id, queue.clone())
            .is_none()
    }

    /// Has waiting and polling act on the events of `source`.
    pub fn subscribe(&self, source: &Arc<dyn Source>) -> std::io::Result<()> {
        self.channel.subscribe(source)
    }

    /// The work queues that complete here.
    fn queues(&self) -> Vec<Arc<WorkQueue>> {
        lock(&self.members).queues.values().cloned().collect()
    }

    /// Has the poller flush `queue`. The caller holds its ledger until it has been destroyed.
    pub fn expect_stop(&self, queue: &Arc<WorkQueue>) {
        lock(&self.members).stopping.insert(queue.id, queue.clone());
        self.changed.store(true, Release);
    }

    pub fn detach(&self, queue: &WorkQueue) {
        let mut members = lock(&self.members);
        members.queues.remove(&queue.id);
        members.stopping.remove(&queue.id);
    }

    #[inline(always)]
    fn poll(&self, space: &mut [MaybeUninit<Wc>], may_yield: bool) -> Result<usize> {
        let count = match &self.data_path {
            // SAFETY: the handle is alive.
            Some(path) => unsafe { path.poll_cq(self.handle, space, may_yield) },
            // SAFETY: the handle is alive.
            None => unsafe { self.device.context().poll_cq(self.handle, space) },
        };
        count.map_err(|error| self.device.call(POLL).failed(error))
    }
}

impl Drop for CqCore {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and every queue pair held a share of `self`.
        let destroyed = unsafe { self.device.context().destroy_cq(self.handle) };
        self.device.leak_unless(destroyed, || self.channel.clone());
        lock(&self.device.events().overflowed).remove(&self.id);
    }
}

impl AsFd for CompletionQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.core.channel.as_fd()
    }
}

impl fmt::Debug for CompletionQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "CompletionQueue({} on {})",
            self.core.id,
            self.core.device.name()
        )
    }
}
