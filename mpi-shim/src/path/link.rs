//! One queue pair, and whether it takes requests.

use verbs::{CompletionQueue, ProtectionDomain, QpNumber, QpOptions, QueuePair, Rc, Service};
use verbs::{SharedReceiveQueue, Transport, Ud};

use super::buffers::Bounce;
use super::hosts::Locality;
use super::memory::Exposure;
use super::pinned::abort_unless_stopped;
use super::send_queue::SendQueue;
use super::sizes::QueueSizes;
use crate::base::{Activity, Failure, LentMut, WorldRank};

/// Names a queue pair of this rank. The one that carries a peer's packets has that peer's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LinkId(pub(super) u32);

impl LinkId {
    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

impl From<WorldRank> for LinkId {
    #[inline(always)]
    fn from(peer: WorldRank) -> Self {
        Self(peer.0)
    }
}

/// A step to take once a work request has completed.
pub enum Step {
    Return(Bounce),
    CopyOut {
        from: Bounce,
        to: LentMut<'static>,
    },
    Revoke(Exposure),
    /// A one-sided operation is complete.
    Count,
    /// A transfer with this number is.
    Report(u32),
}

pub enum Qp {
    None,
    Connected(QueuePair<Rc>),
    Datagram(QueuePair<Ud>),
    /// Not a queue pair, but the receives of all the connections on a path.
    Shared(SharedReceiveQueue),
}

pub struct Link {
    pub id: LinkId,
    pub peer: WorldRank,
    pub locality: Locality,
    pub device: usize,
    pub qp: Qp,
    pub queue: SendQueue<Step>,
    /// The most bytes that a request carries inline.
    pub inline: usize,
    /// Whether only a request's own completion frees its memory. Soft-iWARP lets TCP send an
    /// unsignalled request's bytes from where they are, even after later requests have completed.
    pub signals_memory: bool,
    /// The depth of a queue that is established, and opens when its first packet arrives.
    depth_once_heard: Option<usize>,
    has_heard: bool,
    /// Whether a connection attempt is under way, whose failure the connection manager reports.
    pub is_dialling: bool,
}

impl Link {
    pub fn new(id: LinkId, peer: WorldRank, locality: Locality, device: usize) -> Self {
        Self {
            id,
            peer,
            locality,
            device,
            qp: Qp::None,
            queue: SendQueue::default(),
            inline: 0,
            signals_memory: false,
            depth_once_heard: None,
            has_heard: false,
            is_dialling: false,
        }
    }

    /// Makes a queue pair for this link. No query tells how much a device carries inline, so this
    /// asks for less until it agrees.
    pub fn create_qp<T: Service>(
        &mut self,
        (pd, cq): (&ProtectionDomain, &CompletionQueue),
        sizes: &QueueSizes,
        (receives, shared): (usize, Option<&SharedReceiveQueue>),
    ) -> verbs::Result<QueuePair<T>> {
        let create = |inline: usize| {
            let options = QpOptions::new(cq)
                .send_depth(sizes.send_depth as u32)
                .recv_depth(receives.max(1) as u32)
                .send_segments(pd.device().attributes().max_sge.min(3) as u32)
                .recv_segments(1)
                .max_inline(inline as u32);
            pd.create_qp::<T>(&shared.into_iter().fold(options, QpOptions::srq))
        };
        let qp = create(sizes.inline).or_else(|_| create(64).or_else(|_| create(0)))?;
        self.inline = sizes.inline.min(qp.capacity().max_inline_data as usize);
        self.signals_memory = pd.device().transport() == Transport::IWARP;
        Ok(qp)
    }

    #[inline(always)]
    pub fn connected(&self) -> Option<&QueuePair<Rc>> {
        match &self.qp {
            Qp::Connected(qp) => Some(qp),
            _ => None,
        }
    }

    pub fn number(&self) -> Option<QpNumber> {
        match &self.qp {
            Qp::None | Qp::Shared(_) => None,
            Qp::Connected(qp) => Some(qp.number()),
            Qp::Datagram(qp) => Some(qp.number()),
        }
    }

    /// Takes requests from now on, or if it `must_hear` from when a packet has arrived.
    pub fn open(&mut self, depth: usize, must_hear: bool) {
        match must_hear && !self.has_heard {
            true => self.depth_once_heard = Some(depth),
            false => self.queue.open(depth),
        }
    }

    #[inline]
    pub fn note_arrival(&mut self) {
        if !std::mem::replace(&mut self.has_heard, true)
            && let Some(depth) = self.depth_once_heard.take()
        {
            self.queue.open(depth);
        }
    }

    /// The queue pair is of no more use.
    #[cold]
    pub fn lose(&mut self, activity: &mut Activity, reason: impl ToString) {
        self.queue.close();
        let (rank, reason) = (self.peer, reason.to_string());
        match self.qp {
            Qp::Datagram(_) | Qp::Shared(_) => activity.fail(Failure::Device(reason)),
            Qp::Connected(ref qp)
                if !activity.is_closing
                    && let Err(down) = qp.pd().device().check_port() =>
            {
                activity.fail(down)
            }
            _ => activity.fail_unless_closing(Failure::PeerLost { rank, reason }),
        }
    }

    /// Destroys the queue pair, and says whether there was one. The device then holds nothing of
    /// the application's that was posted here.
    pub fn destroy_qp(&mut self) -> bool {
        let destroyed = match std::mem::replace(&mut self.qp, Qp::None) {
            Qp::None | Qp::Shared(_) => return false,
            Qp::Connected(qp) => qp.destroy(),
            Qp::Datagram(qp) => qp.destroy(),
        };
        if let Err(error) = destroyed {
            abort_unless_stopped(&error);
        }
        for step in self.queue.abandon() {
            if let Step::Revoke(exposure) = step {
                exposure.revoke();
            }
        }
        (self.depth_once_heard, self.has_heard) = (None, false);
        true
    }
}
