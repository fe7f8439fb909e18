//! A job whose ranks are threads of one process.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::bootstrap::Bootstrap;
use crate::base::{Failure, Result, WorldRank};

/// One rank's share of a job in memory. Dropping it before it is finalized ends the job, as a
/// launcher would when a rank dies.
#[derive(Debug)]
pub struct InMemory {
    job: Arc<Job>,
    rank: WorldRank,
    /// How many barriers this rank has entered.
    barriers: usize,
    finalized: bool,
}

#[derive(Debug)]
struct Job {
    size: usize,
    deadline: Option<Instant>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    store: HashMap<String, String>,
    /// Arrivals at all barriers so far.
    arrivals: usize,
    /// Puts and gets so far.
    accesses: usize,
    failure: Option<Failure>,
}

impl InMemory {
    /// The ranks of a job, whose waits fail once `limit` has passed.
    pub fn job(size: usize, limit: Option<Duration>) -> Vec<Self> {
        let job = Arc::new(Job {
            size,
            deadline: limit.map(|limit| Instant::now() + limit),
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        let member = |rank| Self {
            job: job.clone(),
            rank: WorldRank(rank),
            barriers: 0,
            finalized: false,
        };
        (0..size as u32).map(member).collect()
    }

    /// The only rank of its job.
    pub fn alone() -> Self {
        Self::job(1, None).remove(0)
    }

    /// Tells, whenever it is called, how many requests all ranks would have made of a launcher.
    #[cfg(test)]
    pub fn counter(&self) -> impl Fn() -> usize + use<> {
        let job = self.job.clone();
        move || {
            let state = crate::base::locked(&job.state);
            state.accesses + state.arrivals
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.job
            .state
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn end_job(&self, reason: String) {
        let rank = self.rank;
        self.state()
            .failure
            .get_or_insert(Failure::PeerLost { rank, reason });
        self.job.changed.notify_all();
    }
}

impl Bootstrap for InMemory {
    fn rank(&self) -> WorldRank {
        self.rank
    }

    fn size(&self) -> usize {
        self.job.size
    }

    fn application(&self) -> Option<u32> {
        None
    }

    fn hosts(&mut self) -> Result<Vec<u32>> {
        Ok(vec![0; self.job.size])
    }

    fn put(&mut self, key: &str, value: &str) -> Result<()> {
        self.state().accesses += 1;
        self.state().store.insert(key.into(), value.into());
        Ok(())
    }

    fn get(&mut self, key: &str) -> Result<String> {
        self.state().accesses += 1;
        let value = self.state().store.get(key).cloned();
        value.ok_or_else(|| Failure::Launcher(format!("no rank stored {key}")))
    }

    fn enter_barrier(&mut self) -> Result<()> {
        self.barriers += 1;
        self.state().arrivals += 1;
        self.job.changed.notify_all();
        Ok(())
    }

    fn leave_barrier(&mut self, patience: Duration) -> Result<bool> {
        let all = self.barriers * self.job.size;
        let waiting = |state: &mut State| state.arrivals < all && state.failure.is_none();
        drop(
            self.job
                .changed
                .wait_timeout_while(self.state(), patience, waiting),
        );
        if self.state().arrivals >= all {
            return Ok(true);
        }
        self.check().map(|()| false)
    }

    fn check(&mut self) -> Result<()> {
        if self
            .job
            .deadline
            .is_some_and(|deadline| Instant::now() > deadline)
        {
            return Err(Failure::Launcher("the job ran past its deadline".into()));
        }
        self.state().failure.clone().map_or(Ok(()), Err)
    }

    fn finalize(&mut self) -> Result<()> {
        self.finalized = true;
        Ok(())
    }

    fn abort(&mut self, code: i32) {
        self.end_job(format!("it aborted with code {code}"));
    }
}

impl Drop for InMemory {
    fn drop(&mut self) {
        if !self.finalized {
            self.end_job("it ended without finalizing".into());
        }
    }
}
