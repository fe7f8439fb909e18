//! What threads know of a peer, and of the links together, without the fabric's lock.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};

use crossbeam_queue::SegQueue;

use super::control::Frame;
use super::shm::ShmLink;
use crate::memory::Directory;
use crate::os::Descriptor;
use crate::transport::{Remains, Source};

/// A fact that other threads may look at. It changes under a lock, but for a flag that is taken.
#[derive(Default)]
pub struct Flag(AtomicBool);

impl Flag {
    #[inline(always)]
    pub fn get(&self) -> bool {
        self.0.load(Acquire)
    }

    /// Leaves the cache line alone if nothing changes.
    #[inline(always)]
    pub fn set(&self, value: bool) {
        if self.0.load(Relaxed) != value {
            self.0.store(value, Release);
        }
    }

    /// Sets it for a [`Self::take`] that may be happening now.
    pub fn raise(&self) {
        self.0.store(true, Release);
    }

    pub fn take(&self) -> bool {
        self.0.swap(false, Acquire)
    }
}

pub struct Peer {
    pub source: Source,
    pub shm: OnceLock<ShmLink>,
    /// Its link has come up.
    pub is_established: Flag,
    /// It is gone, and its route may already be another's.
    pub is_lost: Flag,
    /// Its stream has ended in good order.
    pub has_closed: Flag,
    /// Its link has refused a datagram, and the next must wait its turn.
    pub has_backlog: Flag,
}

impl Peer {
    pub fn new(source: Source) -> Self {
        Self {
            source,
            shm: OnceLock::new(),
            is_established: Flag::default(),
            is_lost: Flag::default(),
            has_closed: Flag::default(),
            has_backlog: Flag::default(),
        }
    }

    #[inline(always)]
    pub fn index(&self) -> usize {
        self.source.route.0 as usize
    }

    pub fn remains(&self) -> Remains<'_> {
        match self.directory() {
            Some(directory) => Remains::Directory(directory),
            None if self.has_closed.get() => Remains::EndOfStream,
            None => Remains::Nothing,
        }
    }

    pub fn directory(&self) -> Option<&Directory> {
        self.shm.get().map(|link| &link.peer.directory)
    }
}

#[derive(Default)]
#[repr(C)]
pub struct Status {
    /// Control frames have come or wait to leave, or a peer has been lost.
    pub has_control_work: Flag,
    /// Bytes wait to be given to a socket.
    pub has_unsent: Flag,
    /// They wait for the rest of a burst, and not for room.
    pub holds_output: Flag,
    /// Datagrams are kept for a peer, or faults delay packets.
    pub has_kept_packets: Flag,
    pub has_sockets: Flag,
    pub has_rings: Flag,
    /// The program has polled since its last post, which ends a burst.
    pub has_polled: Flag,
    /// Counts the changes to the set of `shm` links.
    pub rings_version: AtomicU32,
    /// From whoever reads a link to whoever next does the control work.
    pub control_frames: SegQueue<(Source, Frame)>,
    /// From whoever completes a handshake to whoever next reads the sockets.
    pub new_sockets: SegQueue<(Arc<Peer>, Arc<Descriptor>)>,
}

impl Status {
    /// Whether something waits that is no queue pair's to send.
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        self.has_control_work.get() | self.has_unsent.get() | self.has_kept_packets.get()
    }
}
