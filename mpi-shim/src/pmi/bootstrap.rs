//! What a rank needs of whatever started it.

use std::os::fd::RawFd;
use std::time::Duration;

use crate::base::{Result, WorldRank};

/// A job's key-value store and barrier. Keys and values hold no white space and no `=`.
pub trait Bootstrap: Send {
    /// This process's rank.
    fn rank(&self) -> WorldRank;
    /// How many processes the job has.
    fn size(&self) -> usize;
    /// Which of the launcher's commands this process runs, if the launcher says.
    fn application(&self) -> Option<u32>;
    /// For each rank, the number of its host. Every rank must call it.
    fn hosts(&mut self) -> Result<Vec<u32>>;
    /// Stores a value, which other ranks can get after the next barrier.
    fn put(&mut self, key: &str, value: &str) -> Result<()>;
    /// The value that some rank stored before the last barrier.
    fn get(&mut self, key: &str) -> Result<String>;
    /// Arrives at a barrier.
    fn enter_barrier(&mut self) -> Result<()>;
    /// Waits up to `patience` for every rank to arrive, and says whether all have.
    fn leave_barrier(&mut self, patience: Duration) -> Result<bool>;
    /// What becomes readable when a barrier or the job ends, if anything does.
    fn descriptor(&self) -> Option<RawFd> {
        None
    }
    /// Fails if the job is known to be over.
    fn check(&mut self) -> Result<()>;
    /// Notes that this rank has stopped, and may either end or start again.
    fn pause(&mut self) -> Result<()> {
        Ok(())
    }
    /// Undoes `pause`. What ranks store from now on replaces what they stored before.
    fn resume(&mut self) -> Result<()> {
        Ok(())
    }
    /// Tells the launcher that this rank is ending in good order.
    fn finalize(&mut self) -> Result<()>;
    /// Asks the launcher to end every rank.
    fn abort(&mut self, code: i32);

    /// Waits for every rank.
    fn barrier(&mut self) -> Result<()> {
        self.enter_barrier()?;
        while !self.leave_barrier(Duration::from_secs(1))? {}
        Ok(())
    }
}
