//! One rank's share of a job: its engine, and what all its communicators have in common.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::attached::Attached;
use super::context::Contexts;
use crate::base::locked;
use crate::engine::{Engine, Failure, MatchTag, WorldRank};
use crate::error::Result;
use crate::group::{Group, SessionId};

/// This rank, from `MPI_Init` on.
pub struct Process {
    engine: Engine,
    /// Every rank but the hidden servers.
    pub(crate) world: Group,
    /// Whether some host has more ranks than cores. All ranks agree on it.
    pub(crate) is_crowded: bool,
    /// Whether the program is known to make one call at a time.
    pub(crate) is_serial: Arc<AtomicBool>,
    pub(crate) contexts: Contexts,
    attached: Attached,
    /// That of each open session.
    pub(super) session_buffers: Mutex<FxHashMap<SessionId, Attached>>,
    /// How many sessions and tags have been numbered.
    numbered: AtomicU64,
}

impl Process {
    /// The rank that `engine` runs.
    pub(crate) fn new(engine: Engine) -> Self {
        let visible = engine.size() - engine.mapping().servers;
        Self {
            world: Group::of((0..visible as u32).map(WorldRank).collect()),
            is_crowded: engine.is_crowded(),
            is_serial: Arc::default(),
            contexts: Contexts::default(),
            attached: Attached::default(),
            session_buffers: Mutex::default(),
            numbered: AtomicU64::new(0),
            engine,
        }
    }

    /// Whether this rank is hidden from the application, and only serves window memory.
    pub(crate) fn is_server(&self) -> bool {
        self.engine.rank().index() >= self.world.size()
    }

    /// Notes whether the program makes one call at a time, which proves some waits to be hangs.
    pub fn set_serial(&self, is_serial: bool) {
        self.is_serial.store(is_serial, Relaxed);
    }

    /// `MPI_Finalize`.
    pub fn finish(&self) -> Result<()> {
        self.contexts.set_closed(true);
        Ok(self.engine.finalize()?)
    }

    /// `MPI_Finalize` where sessions may follow. It stops the engine unless this rank or another
    /// `goes_on`, and says whether it has. The launcher stays at hand for [`Job::restart`].
    ///
    /// [`Job::restart`]: crate::raw::Job::restart
    pub fn try_finish(&self, goes_on: bool) -> Result<bool> {
        self.contexts.set_closed(!goes_on);
        let has_stopped = self.engine.try_finalize(goes_on)?;
        self.contexts.set_closed(has_stopped);
        Ok(has_stopped)
    }

    /// Tells the launcher that this rank, which [`Process::try_finish`] has stopped, is ending.
    pub fn leave_launcher(&self) -> Result<()> {
        Ok(self.engine.leave_launcher()?)
    }

    /// Waits until this rank's sends have left, those of freed requests too.
    pub fn finish_sends(&self) -> Result<()> {
        Ok(self.engine.finish_sends()?)
    }

    /// The place for the buffer of `session`, while that is open.
    pub(crate) fn attached_to(&self, session: SessionId) -> Option<Attached> {
        locked(&self.session_buffers).get(&session).cloned()
    }

    /// A number for a new session.
    pub(super) fn new_session(&self) -> SessionId {
        SessionId(self.numbered.fetch_add(1, Relaxed))
    }

    /// A tag that this process will not give out again before 2³¹ others.
    pub(crate) fn new_tag(&self) -> MatchTag {
        MatchTag(self.numbered.fetch_add(1, Relaxed) as u32 & i32::MAX as u32)
    }

    /// `MPI_Abort`: ends every rank of the job.
    pub fn abort(&self, code: i32) -> ! {
        self.engine.abort(code);
        // SAFETY: both calls may be made at any time. Exit handlers are left out, since they may
        // call MPI and wait for ranks that are gone.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::_exit(code)
        }
    }

    /// Makes the engine let go of every buffer, at the price of failing each call from now on.
    #[cold]
    pub(crate) fn stop(&self, reason: &str) {
        self.engine.lock().fail(Failure::Handler(reason.into()));
    }

    /// What moves this rank's bytes.
    #[inline]
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The place for the buffer of `MPI_Buffer_attach`.
    pub fn attached(&self) -> &Attached {
        &self.attached
    }

    /// This rank's number in the job.
    pub fn world_rank(&self) -> WorldRank {
        self.engine.rank()
    }

    /// `MPI_APPNUM`.
    pub fn application(&self) -> Option<u32> {
        self.engine.application()
    }
}
