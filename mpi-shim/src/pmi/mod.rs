//! How ranks find each other: through a launcher's PMI-1 server, or in memory.

mod client;
mod memory;
mod reply;

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::Duration;

pub use client::Client;
pub use memory::InMemory;

use crate::engine::{Result, WorldRank};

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
    /// Fails if the job is known to be over.
    fn check(&mut self) -> Result<()>;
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

    /// Every rank's value for `name`, in the order of ranks.
    fn gather(&mut self, name: &str, value: &str) -> Result<Vec<String>> {
        self.put(&format!("farside-{name}-{}", self.rank()), value)?;
        self.barrier()?;
        (0..self.size())
            .map(|rank| self.get(&format!("farside-{name}-{rank}")))
            .collect()
    }
}

/// The launcher that started this process, or a job of one rank if none did.
pub fn from_env() -> Result<Box<dyn Bootstrap>> {
    Ok(match Client::from_env()? {
        Some(client) => Box::new(client),
        None => Box::new(InMemory::alone()),
    })
}

/// Feeds a server's words to a client of a small job, for fuzzing. Any result is right but a panic
/// or a hang.
pub fn fuzz(words: &[u8]) {
    let Ok((ours, mut server)) = UnixStream::pair() else {
        return;
    };
    // The socket's buffer must hold it all, as nothing reads meanwhile.
    let _ = server.write_all(&words[..words.len().min(32 << 10)]);
    let _ = server.shutdown(Shutdown::Write);
    if let Ok(mut client) = Client::new(ours, WorldRank(1), 3) {
        let _ = (
            client.hosts(),
            client.gather("name", "value"),
            client.finalize(),
        );
    }
}
