//! A rank from start-up to its end, and its calls that block.

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use record::Recorder;
use settings::{Progress, Settings};

use super::lock::{Guard, Lock};
use super::progress_thread::ProgressThread;
use super::wait::{Cause, Waiter};
use super::{recording, start, stats};
use crate::base::{
    Counters, Envelope, Failure, Lent, LentMut, Outcome, RequestId, Result, SendMode,
    SharedOperations, WorldRank, locked,
};
use crate::mapping::Mapping;
use crate::path::{ByLocality, Hosts, Locality, Memory, PathAttributes, Registry};
use crate::pmi::{Bootstrap, Launcher};
use crate::protocol::Core;

/// One rank of a job. It is `Send` and `Sync`.
pub struct Engine {
    lock: Arc<Lock>,
    waiter: Waiter,
    thread: Mutex<Option<ProgressThread>>,
    launcher: Launcher,
    registry: Arc<Registry>,
    hosts: Arc<Hosts>,
    paths: ByLocality<PathAttributes>,
    mapping: Mapping,
    device_name: String,
    device_address: Option<std::net::IpAddr>,
    is_crowded: bool,
    stats: Option<PathBuf>,
    /// When start-up began, and when it ended.
    started: Instant,
    joined: Instant,
    shared_operations: SharedOperations,
    /// How often it has tried to finalize.
    attempts: AtomicU64,
    /// The process that started it, as against a forked child.
    process: u32,
}

impl Engine {
    /// Joins the job, with `pmi::from_env()` or a member of `pmi::InMemory::job`.
    pub fn start(settings: &Settings, bootstrap: Box<dyn Bootstrap>) -> Result<Self> {
        Self::join(settings, Launcher::new(bootstrap))
    }

    /// A new engine in place of this one, which [`Engine::try_finalize`] has stopped. Every rank
    /// must call it.
    pub fn restart(&self, settings: &Settings) -> Result<Self> {
        self.launcher.lock().resume()?;
        Self::join(settings, self.launcher.clone())
    }

    fn join(settings: &Settings, launcher: Launcher) -> Result<Self> {
        let started = Instant::now();
        let mut joined = start::join(settings, &launcher)?;
        let paths = joined.core.transport().paths();
        let (registry, hosts, paths) = (
            paths.registry.clone(),
            paths.hosts.clone(),
            paths.attributes,
        );
        let lock = Arc::new(Lock::new(joined.core, joined.descriptors));
        let has_thread = match settings.progress {
            Progress::Hybrid => hosts.ranks() > 1,
            progress => progress == Progress::Thread,
        };
        let thread = has_thread.then(|| ProgressThread::start(&lock, settings.progress));
        let thread = Mutex::new(thread.transpose()?);
        registry.recorder.begin();
        Ok(Self {
            thread,
            lock,
            waiter: Waiter::new(joined.policy, launcher.clone(), settings.stats.is_some()),
            launcher,
            registry,
            hosts,
            paths,
            mapping: joined.plan.mapping,
            device_name: joined.device_name,
            device_address: joined.device_address,
            is_crowded: joined.is_crowded,
            stats: settings.stats.clone(),
            started,
            joined: Instant::now(),
            shared_operations: SharedOperations::new(),
            attempts: 0.into(),
            process: std::process::id(),
        })
    }

    /// This rank.
    #[inline]
    pub fn rank(&self) -> WorldRank {
        self.hosts.rank
    }

    /// How many ranks there are, hidden servers included.
    #[inline]
    pub fn size(&self) -> usize {
        self.hosts.ranks()
    }

    /// The number of the host that `rank` runs on, or pretends to.
    pub fn host_of(&self, rank: WorldRank) -> u32 {
        self.hosts.host_of(rank)
    }

    /// Which path leads to `rank`.
    pub fn locality_of(&self, rank: WorldRank) -> Locality {
        self.hosts.locality_of(rank)
    }

    /// What a path can do.
    pub fn path(&self, path: Locality) -> &PathAttributes {
        &self.paths[path]
    }

    /// What the path to `rank` can do.
    pub fn path_to(&self, rank: WorldRank) -> &PathAttributes {
        self.path(self.locality_of(rank))
    }

    /// Whether `rank` is on this host, and the settings let the two share memory.
    pub fn shares_memory_with(&self, rank: WorldRank) -> bool {
        self.host_of(rank) == self.host_of(self.rank()) && self.path_to(rank).direct
    }

    /// Whether some host has more ranks than cores. Every rank gives the same answer.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.is_crowded
    }

    /// `MPI_APPNUM`.
    pub fn application(&self) -> Option<u32> {
        self.launcher.lock().application()
    }

    /// The mappings in use.
    #[inline]
    pub fn mapping(&self) -> Mapping {
        self.mapping
    }

    /// The name of the device between hosts, or of that within the only one.
    pub fn device_name(&self) -> &str {
        &self.device_name
    }

    /// What records this rank, if anything does.
    #[inline(always)]
    pub fn recorder(&self) -> Recorder {
        self.registry.recorder
    }

    /// That device's IP address, if it has one.
    pub fn device_address(&self) -> Option<std::net::IpAddr> {
        self.device_address
    }

    /// The counters so far.
    pub fn counters(&self) -> Counters {
        let mut counters = self.lock().counters_mut().clone();
        counters.wall_nanoseconds = self.started.elapsed().as_nanos() as u64;
        self.shared_operations.report(&mut counters);
        self.registry.report(&mut counters);
        counters
    }

    /// Counts an operation that loads or stores `len` bytes of `owner`'s window.
    #[inline(always)]
    pub fn count_shared(&self, owner: WorldRank, is_load: bool, len: usize) {
        self.shared_operations.count(len);
        self.recorder().reaches(owner.0, is_load, len);
    }

    /// `len` zeroed, page-aligned bytes of the kind that peers reach fastest; `len` may be 0.
    pub fn allocate(&self, len: usize) -> Result<Memory> {
        self.registry.allocate(len)
    }

    /// Lets peers reach `bytes`, which are lent for as long as the result lives. They may be empty.
    pub fn expose(&self, bytes: LentMut<'static>) -> Memory {
        self.registry.expose(bytes)
    }

    /// Lets a kept registration have a key that peers could use. Without this, such a key is
    /// revoked before its message completes.
    ///
    /// # Safety
    /// No peer may use a key for anything but the message that it came with.
    pub unsafe fn keep_remote_keys(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.registry.keep_remote_keys() }
    }

    /// Takes the lock.
    #[inline]
    pub fn lock(&self) -> Guard<'_> {
        self.lock.lock()
    }

    /// Has waiting threads ask their predicates again, after a change outside the engine.
    pub fn wake(&self) {
        self.lock().activity().events += 1;
    }

    /// Sends and waits. The failure is boxed, so that the result fits in a register.
    #[inline(always)]
    pub fn send(
        &self,
        to: Envelope,
        data: Lent<'_>,
        mode: SendMode,
    ) -> std::result::Result<(), Box<Failure>> {
        let mut core = self.lock();
        // SAFETY: before this returns or unwinds, the send has completed or the rank has stopped.
        match core.isend(to, unsafe { data.extend() }, mode) {
            RequestId::COMPLETE => Ok(()),
            request => self.finish_send(core, request),
        }
    }

    #[inline(never)]
    fn finish_send(
        &self,
        mut core: Guard<'_>,
        request: RequestId,
    ) -> std::result::Result<(), Box<Failure>> {
        self.finish(&mut core, request).map(drop).map_err(Box::new)
    }

    /// Receives and waits.
    #[inline(always)]
    pub fn recv(&self, from: Envelope, buffer: LentMut<'_>) -> Result<Outcome> {
        let mut core = self.lock();
        // SAFETY: as for a send.
        let request = core.irecv(from, unsafe { buffer.extend() });
        self.finish(&mut core, request)
    }

    /// Waits for a request, and takes its outcome.
    #[inline]
    pub fn wait(&self, request: RequestId) -> Result<Outcome> {
        self.finish(&mut self.lock(), request)
    }

    #[inline(always)]
    fn finish(&self, core: &mut Guard<'_>, request: RequestId) -> Result<Outcome> {
        self.waiter.wait(
            core,
            Cause::Events,
            #[inline(always)]
            |core| core.take(request),
        )
    }

    /// Makes progress until `ready` gives a value. It is asked first, and then whenever anything
    /// has happened in the engine.
    #[inline]
    pub fn wait_until<T>(&self, ready: impl FnMut(&mut Core) -> Option<T>) -> Result<T> {
        self.waiter.wait(&mut self.lock(), Cause::Events, ready)
    }

    /// As `wait_until`, for a condition that others change without the engine's knowledge. It is
    /// asked at least every millisecond.
    #[inline]
    pub fn watch_until<T>(&self, ready: impl FnMut(&mut Core) -> Option<T>) -> Result<T> {
        self.waiter.wait(&mut self.lock(), Cause::Memory, ready)
    }

    /// As `wait_until`, with at most one round of progress: for `MPI_Test` and `MPI_Iprobe`. It
    /// yields the core when calls keep finding nothing.
    #[inline]
    pub fn poll<T>(&self, ready: impl FnMut(&mut Core) -> Option<T>) -> Result<Option<T>> {
        self.waiter.test(&mut self.lock(), ready)
    }

    /// One round of progress.
    pub fn progress(&self) -> Result<()> {
        self.poll(|_| None::<()>).map(drop)
    }

    /// Waits until this rank's sends have left.
    pub fn finish_sends(&self) -> Result<()> {
        self.wait_until(|core| (!core.transport().is_sending()).then_some(()))
    }

    /// Finishes this rank's sends, serves peers until all have called this, and stops.
    pub fn finalize(&self) -> Result<()> {
        while !self.try_finalize(false)? {}
        self.leave_launcher()
    }

    /// Tells the launcher that this rank, which has stopped, will not start again.
    pub fn leave_launcher(&self) -> Result<()> {
        self.launcher.lock().finalize()
    }

    /// Serves peers until all have called this. Then it stops, unless any of them `goes_on`, and
    /// says whether it has.
    pub fn try_finalize(&self, goes_on: bool) -> Result<bool> {
        if !goes_on {
            self.recorder().finalize();
            self.lock().counters_mut().application_nanoseconds =
                self.joined.elapsed().as_nanos() as u64;
        }
        self.lock().check()?;
        let veto = format!("farside-goes-on-{}", self.attempts.fetch_add(1, Relaxed));
        match goes_on {
            true => self.launcher.put(&veto, &1u8)?,
            false => self.finish_sends()?,
        }
        self.lock().activity().is_closing = true;
        self.launcher.lock().enter_barrier()?;
        let cause = self
            .launcher
            .lock()
            .descriptor()
            .map_or(Cause::Memory, |_| Cause::Events);
        self.waiter.wait(&mut self.lock(), cause, |_| {
            let have_all = self.launcher.lock().leave_barrier(Duration::ZERO);
            have_all.map(|all| all.then_some(())).transpose()
        })??;
        if self.launcher.get::<u8>(&veto).is_ok() {
            self.lock().activity().is_closing = false;
            return Ok(false);
        }
        self.stop();
        recording::finish(self.recorder());
        if let Some(folder) = &self.stats {
            let (place, counters) = ((self.rank(), self.size()), self.counters());
            if let Err(error) =
                stats::write(folder, place, &self.device_name, self.mapping, &counters)
            {
                let folder = folder.display();
                eprintln!("farside: warning: cannot write the counters to {folder}: {error}");
            }
        }
        self.launcher.lock().pause().map(|()| true)
    }

    /// Asks the launcher to end the job. The caller then exits.
    pub fn abort(&self, code: i32) {
        self.launcher.lock().abort(code);
    }

    fn stop(&self) {
        let thread = locked(&self.thread).take();
        if self.process != std::process::id() {
            // The devices are the parent's, whose thread may have held the lock at the fork.
            return std::mem::forget((thread, Arc::clone(&self.lock)));
        }
        self.lock().fail(Failure::Finalized);
        if let Some(thread) = thread {
            thread.join(&self.lock);
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.stop();
    }
}
