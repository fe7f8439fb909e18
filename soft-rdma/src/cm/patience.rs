//! Gives a server that is about to listen time to do so.
//!
//! Programs such as qperf and perftest tell the client to connect, and only then listen. On a card
//! the client loses that race, since it takes milliseconds to make a queue pair. Here it would often
//! win, and be rejected.

use std::mem;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

const GRACE: Duration = Duration::from_millis(100);
/// For a server that has accepted before, and so is likelier to be slow than absent.
const LONG_GRACE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Patience {
    /// Where this device's latest request was accepted.
    server: Option<SocketAddr>,
    /// The endpoints that will knock again, and when.
    waiting: Vec<u32>,
    due: Option<Instant>,
}

impl Patience {
    pub fn remember(&mut self, server: Option<SocketAddr>) {
        self.server = server;
    }

    /// Whether endpoint `id`, which has found no listener at `peer` `since` then, knocks again.
    pub fn postpones(&mut self, id: u32, peer: SocketAddr, since: Instant) -> bool {
        let now = Instant::now();
        let is_known = self.server == Some(peer);
        let waits = now - since < if is_known { LONG_GRACE } else { GRACE };
        if waits {
            self.waiting.push(id);
            self.due.get_or_insert(now + PAUSE);
        }
        waits
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    /// The endpoints whose time has come. Some may have been destroyed.
    pub fn take_due(&mut self, now: Instant) -> Vec<u32> {
        let is_time = self.due.take_if(|due| *due <= now).is_some();
        if is_time {
            mem::take(&mut self.waiting)
        } else {
            Vec::new()
        }
    }
}
