//! How ranks find each other: through a launcher's PMI-1 server, or in memory.

mod bootstrap;
mod client;
mod hosts;
mod launcher;
mod memory;
mod reply;

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

pub use bootstrap::Bootstrap;
pub use client::{Client, MAX_RANKS};
pub(crate) use launcher::{Launcher, garbled};
pub use memory::InMemory;

use crate::base::{Result, WorldRank};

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
        let _ = (client.hosts(), client.barrier(), client.finalize());
    }
}
