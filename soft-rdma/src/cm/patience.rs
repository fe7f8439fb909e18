//! Gives a server that has just accepted a connection time to listen on its port again.
//!
//! Programs such as perftest close their listener, tell the client to connect, and only then listen
//! again. On a card the client loses that race, since it takes milliseconds to make a queue pair.
//! Here it would often win, and be rejected.

use std::mem;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

const GRACE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Patience {
    /// Where this device's latest request was accepted.
    server: Option<SocketAddr>,
    /// When that server was first found not to listen.
    missed: Option<Instant>,
    /// The endpoints that will knock again, and when.
    waiting: Vec<u32>,
    due: Option<Instant>,
}

impl Patience {
    pub fn remember(&mut self, server: Option<SocketAddr>) {
        (self.server, self.missed) = (server, None);
    }

    /// Whether endpoint `id`, which found no listener at `peer`, is to knock again later.
    pub fn postpones(&mut self, id: u32, peer: SocketAddr) -> bool {
        let now = Instant::now();
        let waits = self.server == Some(peer) && now - *self.missed.get_or_insert(now) < GRACE;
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
