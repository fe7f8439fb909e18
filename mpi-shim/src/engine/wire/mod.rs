//! The engine's hold on the device: queue pairs, their queues' slots, and one completion queue.
//!
//! Nothing here calls back into the protocol. What [`Wire::reap`] finds is queued for the next
//! round of progress, so it is safe to reap from anywhere, a handler's send included.

mod connect;
mod operation;
mod pool;
mod post;
mod queue;

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::sync::Arc;

use verbs::{CompletionQueue, QueuePair, Rc, Ud, WorkCompletion};

pub use connect::Connections;
pub use operation::{Local, Operation, Verb};
pub use pool::{Bounce, Pool};
pub use post::Target;
pub use queue::{Finish, SendQueue, Token};

use super::memory::Domain;
use super::{Error, RemoteAddress, Result, WorldRank};
use crate::Counters;
use crate::mapping::Plan;

/// Set in the ids of receives. Bits 32 to 62 of an id name its link.
const RECEIVE: u64 = 1 << 63;
/// Completions taken in one call.
const BATCH: usize = 32;

/// A receive that has completed.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub link: usize,
    pub slot: u32,
    pub len: usize,
}

/// A queue pair's state. Link `r` leads to rank `r`; two more follow the ranks'.
#[derive(Default)]
pub struct Link {
    pub queue: SendQueue,
    qp: Option<QueuePair<Rc>>,
    /// RDMA operations that wait for the connection or for a slot, oldest first.
    operations: VecDeque<Operation>,
    /// One-sided operations issued, and those of them that have completed.
    pub issued: u64,
    pub done: u64,
    /// Whether it is in [`Wire::busy`].
    listed: bool,
}

/// Fields drop in order, so the queue pairs stop before any memory goes.
pub struct Wire {
    pub links: Vec<Link>,
    datagram: Option<QueuePair<Ud>>,
    pub connections: Connections,
    pub cq: CompletionQueue,
    pub pool: Pool,
    /// A word that peers READ, to learn that their WRITEs have landed.
    pub anchor: Option<Packets>,
    pub domain: Arc<Domain>,
    pub counters: Counters,
    /// Grows whenever something happens that a waiter or a task might care about.
    pub activity: u64,
    /// Whether whoever gives up the lock must see if another thread needs waking.
    pub chores: bool,
    pub failure: Option<Error>,
    /// From now on a peer that goes away has finished, not failed.
    pub closing: bool,
    pub arrivals: VecDeque<Arrival>,
    /// Work of the protocol whose requests have completed.
    pub finished: VecDeque<Token>,
    /// The links that have something queued.
    pub busy: Vec<usize>,
    /// Tokens and one-sided operations that wait for a completion.
    pub awaited: usize,
    pub plan: Plan,
    pub rank: WorldRank,
}

impl Wire {
    pub fn new(domain: Arc<Domain>, plan: Plan, rank: WorldRank) -> Result<Self> {
        let device = domain.pd.device();
        let most = device.attributes().max_cqe as usize;
        let entries = plan.completions().min(most);
        Ok(Self {
            links: (0..plan.ranks + 2).map(|_| Link::default()).collect(),
            datagram: None,
            connections: Connections::new(device, &plan, entries)?,
            cq: device.create_cq(entries as u32)?,
            pool: Pool::new(plan.bounce_size()),
            anchor: None,
            domain,
            counters: Counters::default(),
            activity: 0,
            chores: false,
            failure: None,
            closing: false,
            arrivals: VecDeque::new(),
            finished: VecDeque::new(),
            busy: Vec::new(),
            awaited: 0,
            plan,
            rank,
        })
    }

    /// The link of the passive end of this rank's connection to itself.
    fn loopback_link(&self) -> usize {
        self.plan.ranks
    }

    /// The link that keeps the accounts of the datagram queue pair.
    #[inline]
    pub fn datagram_link(&self) -> usize {
        self.plan.ranks + 1
    }

    /// Has the next round of progress look at `link`.
    pub fn list(&mut self, link: usize) {
        self.chores = true;
        if !std::mem::replace(&mut self.links[link].listed, true) {
            self.busy.push(link);
        }
    }

    /// Takes `busy[index]` off the list.
    pub fn unlist(&mut self, index: usize) {
        let link = self.busy.swap_remove(index);
        self.links[link].listed = false;
    }

    /// Whether `link` takes a request now.
    #[inline(always)]
    pub fn has_room(&mut self, link: usize) -> bool {
        self.links[link].queue.has_room() || self.make_room(link)
    }

    #[cold]
    fn make_room(&mut self, link: usize) -> bool {
        if self.links[link].queue.is_open() {
            self.reap();
        }
        self.links[link].queue.has_room()
    }

    /// Empties the completion queue.
    pub fn reap(&mut self) {
        let mut space = [const { MaybeUninit::uninit() }; BATCH];
        loop {
            // SAFETY: every request on this queue is raw.
            let completions = match unsafe { self.cq.poll_raw(&mut space) } {
                Ok(completions) => completions,
                Err(error) => return self.fail(error.into()),
            };
            for completion in completions {
                self.complete(completion);
            }
            if completions.len() < BATCH {
                return;
            }
        }
    }

    #[inline]
    fn complete(&mut self, completion: &WorkCompletion) {
        let id = completion.id();
        let link = ((id & !RECEIVE) >> 32) as usize;
        if !completion.is_ok() {
            self.complete_in_error(link, completion);
        } else if id & RECEIVE != 0 {
            let (slot, len) = (id as u32, completion.len());
            self.arrivals.push_back(Arrival { link, slot, len });
            self.chores = true;
        } else {
            self.links[link].queue.complete(id as u32);
            while let Some(finish) = self.links[link].queue.next_finished() {
                self.finish(link, finish);
            }
        }
    }

    #[inline]
    fn finish(&mut self, link: usize, finish: Finish) {
        match finish {
            Finish::Return(bounce) => self.pool.give(bounce),
            Finish::CopyOut { from, to, len } => {
                // SAFETY: the operation's caller lent `to` until it is done, which comes later.
                unsafe { verbs::raw::copy_racing(from.start, to, len) };
                self.pool.give(from);
            }
            Finish::Revoke(region) => drop(region),
            Finish::Report(token) => {
                self.awaited -= 1;
                self.activity += 1;
                if let Token::Ticket = token {
                    self.links[link].done += 1;
                } else {
                    self.finished.push_back(token);
                    self.chores = true;
                }
            }
        }
    }

    #[cold]
    fn complete_in_error(&mut self, link: usize, completion: &WorkCompletion) {
        let reason = format!("a work request ended with {}", completion.status());
        let current = self.links[link].qp.as_ref().map(QueuePair::number);
        if link == self.datagram_link() {
            self.fail(Error::Device(reason));
        } else if current == Some(completion.qp_number()) && !self.connections.is_dialling(link) {
            self.lose(link, reason);
        }
    }

    /// The peer on `link` is of no more use.
    #[cold]
    pub fn lose(&mut self, link: usize, reason: impl Into<String>) {
        if self.closing {
            return self.links[link].queue.close();
        }
        let rank = if link < self.plan.ranks {
            WorldRank(link as u32)
        } else {
            self.rank
        };
        let reason = reason.into();
        self.fail(Error::PeerLost { rank, reason });
    }

    /// Records the first failure, and takes no more requests.
    #[cold]
    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.links.iter_mut().for_each(|link| link.queue.close());
        self.activity += 1;
        self.chores = true;
    }

    /// Destroys every queue pair, and forgets what they had to do.
    pub fn shut_down(&mut self) {
        self.connections.hang_up();
        self.datagram = None;
        for link in &mut self.links {
            link.qp = None;
            link.queue.abandon();
            link.operations.clear();
        }
        self.arrivals.clear();
        self.finished.clear();
    }

    /// The device's own memory for packets, with the counts that go with it.
    pub fn allocate(&mut self, len: usize, access: verbs::Access) -> Result<Packets> {
        let packets = Packets(self.domain.pd.allocate_exposed(len, access)?);
        self.counters.count_registration(len);
        self.counters.buffer_bytes += len as u64;
        Ok(packets)
    }
}

/// Registered memory that the engine reaches only through raw pointers.
pub struct Packets(verbs::Buffer<verbs::Exposed>);

impl Packets {
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.0.as_ptr()
    }

    #[inline]
    pub fn key(&self) -> verbs::LocalKey {
        self.0.local_key()
    }

    pub fn remote(&self) -> RemoteAddress {
        RemoteAddress::new(self.start(), self.0.remote().key)
    }
}
