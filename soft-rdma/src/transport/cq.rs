//! Completion queues, and the events that they raise.

use std::collections::VecDeque;

use provider::abi::{EventType, Wc, WcStatus};
use provider::{AsyncEvent, Error, EventSource, Result};
use slab::Slab;

use crate::limits::MAX_CQ_ENTRIES;
use crate::memory::Interest;
use crate::wire::Qpn;

/// Whom to tell about an object, and what they call it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Owner {
    pub context: usize,
    pub token: u64,
}

/// An event for the program, which the transport leaves for its caller to deliver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    Completion {
        channel: usize,
        token: u64,
    },
    Async {
        context: usize,
        event: AsyncEvent,
    },
    /// Under an iWARP model, a queue pair has entered ERR, and its connection must end.
    IwarpFailed,
}

impl Notice {
    pub fn about(owner: Owner, source: fn(u64) -> EventSource, event_type: EventType) -> Self {
        Self::Async {
            context: owner.context,
            event: AsyncEvent {
                event_type,
                source: source(owner.token),
            },
        }
    }
}

/// What polling a completion gives back to its queue pair.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Frees {
    /// The send queue's slots, up to this count of requests.
    SendSlots(u32),
    OwnReceive,
    SharedReceive,
}

pub struct Completion {
    pub wc: Wc,
    pub frees: Frees,
}

pub struct CompletionQueue {
    pub entries: VecDeque<Completion>,
    capacity: u32,
    /// Which completions make an event; empty if the queue is not armed.
    armed: Interest,
    overrun: bool,
    pub channel: Option<usize>,
    pub owner: Owner,
    /// How many work queues complete here.
    pub users: u32,
}

#[derive(Default)]
pub struct CompletionQueues {
    pub queues: Slab<CompletionQueue>,
    pub notices: Vec<Notice>,
    armed_for_any: u32,
    armed_for_solicited: u32,
}

impl CompletionQueues {
    pub fn create(&mut self, capacity: u32, channel: Option<usize>, owner: Owner) -> Result<usize> {
        check_capacity(capacity)?;
        // It grows to the depth that the program really uses, so that a large queue costs nothing.
        let entries = VecDeque::with_capacity(capacity.min(256) as usize);
        let queue = CompletionQueue {
            entries,
            capacity,
            armed: Interest::empty(),
            overrun: false,
            channel,
            owner,
            users: 0,
        };
        Ok(self.queues.insert(queue))
    }

    #[inline]
    pub fn get(&mut self, cq: usize) -> Result<&mut CompletionQueue> {
        #[cold]
        fn missing() -> Error {
            Error::invalid("the completion queue does not exist")
        }
        self.queues.get_mut(cq).ok_or_else(missing)
    }

    pub fn resize(&mut self, cq: usize, capacity: u32) -> Result<()> {
        check_capacity(capacity)?;
        let queue = self.get(cq)?;
        let held = queue.entries.len();
        if held > capacity as usize {
            return Err(Error::invalid(format!(
                "the completion queue holds {held} completions, more than {capacity}"
            )));
        }
        queue.capacity = capacity;
        Ok(())
    }

    pub fn destroy(&mut self, cq: usize) -> Result<CompletionQueue> {
        if self.get(cq)?.users > 0 {
            return Err(Error::new(
                libc::EBUSY,
                "a queue pair still uses the completion queue",
            ));
        }
        self.set_armed(cq, Interest::empty());
        Ok(self.queues.remove(cq))
    }

    pub fn arm(&mut self, cq: usize, solicited_only: bool) -> Result<()> {
        let queue = self.get(cq)?;
        if queue.channel.is_some() && queue.armed != Interest::ANY {
            self.set_armed(
                cq,
                if solicited_only {
                    Interest::SOLICITED
                } else {
                    Interest::ANY
                },
            );
        }
        Ok(())
    }

    fn set_armed(&mut self, cq: usize, armed: Interest) {
        let earlier = std::mem::replace(&mut self.queues[cq].armed, armed);
        for (kind, count) in [
            (Interest::ANY, &mut self.armed_for_any),
            (Interest::SOLICITED, &mut self.armed_for_solicited),
        ] {
            *count = *count + u32::from(armed == kind) - u32::from(earlier == kind);
        }
    }

    /// The packets that the program may be asleep waiting for.
    #[inline]
    pub fn interest(&self) -> Interest {
        let mut interest = Interest::empty();
        interest.set(Interest::ANY, self.armed_for_any > 0);
        interest.set(Interest::SOLICITED, self.armed_for_solicited > 0);
        interest
    }

    #[inline(always)]
    pub fn push(&mut self, cq: usize, wc: Wc, frees: Frees, solicited: bool) {
        let queue = &mut self.queues[cq];
        if queue.entries.len() >= queue.capacity as usize {
            return self.overrun(cq);
        }
        queue.entries.push_back(Completion { wc, frees });
        if !queue.armed.is_empty()
            && (queue.armed == Interest::ANY || solicited || wc.status != WcStatus::SUCCESS)
        {
            self.fire(cq);
        }
    }

    #[cold]
    fn fire(&mut self, cq: usize) {
        self.set_armed(cq, Interest::empty());
        let queue = &self.queues[cq];
        self.notices
            .extend(queue.channel.map(|channel| Notice::Completion {
                channel,
                token: queue.owner.token,
            }));
    }

    #[cold]
    fn overrun(&mut self, cq: usize) {
        let queue = &mut self.queues[cq];
        if !std::mem::replace(&mut queue.overrun, true) {
            log::warn!(
                "a completion queue of {} entries overflowed, and completions are lost",
                queue.capacity
            );
            self.notices.push(Notice::about(
                queue.owner,
                EventSource::Cq,
                EventType::CQ_ERR,
            ));
        }
    }

    /// Removes a queue pair's completions. Those of shared receives stay, as they are the only
    /// word that those buffers are free.
    pub fn purge(&mut self, cq: usize, qp: Qpn) {
        self.queues[cq]
            .entries
            .retain(|entry| entry.wc.qp_num != qp.get() || entry.frees == Frees::SharedReceive);
    }
}

fn check_capacity(capacity: u32) -> Result<()> {
    if (1..=MAX_CQ_ENTRIES).contains(&capacity) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "a completion queue holds 1 to {MAX_CQ_ENTRIES} entries, not {capacity}"
    )))
}
