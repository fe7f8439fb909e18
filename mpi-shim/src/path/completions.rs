//! Empties the completion queues, and keeps for the layer above what it must hear of.

use std::collections::VecDeque;
use std::mem::MaybeUninit;

use verbs::WorkCompletion;

use super::adapter::Adapter;
use super::link::{LinkId, Qp, Step};
use super::links::{Entry, Links};
use super::poster::WorkId;
use crate::base::Activity;

/// Completions taken in one call.
const BATCH: usize = 32;

/// A receive that has completed.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub link: LinkId,
    pub slot: u32,
    pub len: usize,
}

/// What has completed and has not been taken yet, oldest first. Whatever is added also tells the
/// [`Activity`] that a thread may need waking.
#[derive(Default)]
pub struct Completions {
    arrivals: VecDeque<Arrival>,
    /// The numbers of transfers.
    transfers: VecDeque<u32>,
}

impl Completions {
    #[inline(always)]
    pub fn has_arrivals(&self) -> bool {
        !self.arrivals.is_empty()
    }

    #[inline]
    pub fn next_arrival(&mut self) -> Option<Arrival> {
        self.arrivals.pop_front()
    }

    /// How many transfers there are to take.
    #[inline(always)]
    pub fn transfers(&self) -> usize {
        self.transfers.len()
    }

    /// The number of a transfer whose READs or WRITEs have completed.
    #[inline]
    pub fn next_transfer(&mut self) -> Option<u32> {
        self.transfers.pop_front()
    }

    #[inline]
    pub(super) fn add_transfer(&mut self, number: u32, activity: &mut Activity) {
        self.transfers.push_back(number);
        activity.may_need_waking = true;
    }

    #[inline]
    fn add_arrival(&mut self, arrival: Arrival, activity: &mut Activity) {
        self.arrivals.push_back(arrival);
        activity.may_need_waking = true;
    }

    /// Empties a device's completion queue.
    #[inline(always)]
    pub(super) fn reap(
        &mut self,
        adapter: &mut Adapter,
        links: &mut Links,
        activity: &mut Activity,
    ) {
        let _device = activity.recorder.in_device();
        let mut space = [const { MaybeUninit::uninit() }; BATCH];
        loop {
            // SAFETY: every request on this queue is raw.
            let completions = match unsafe { adapter.cq.poll_raw(&mut space) } {
                Ok(completions) => completions,
                Err(error) => return activity.fail(error),
            };
            for completion in completions {
                self.complete(completion, adapter, links, activity);
            }
            if completions.len() < BATCH {
                return;
            }
        }
    }

    #[inline]
    fn complete(
        &mut self,
        completion: &WorkCompletion,
        adapter: &mut Adapter,
        links: &mut Links,
        activity: &mut Activity,
    ) {
        let id = WorkId::decode(completion.id());
        let entry = &mut links[id.link];
        let link = &mut entry.link;
        if link.number() != Some(completion.qp_number()) {
            // Any other is left over from a queue pair that has been destroyed.
            if let Qp::Shared(_) = link.qp {
                let arrival = shared_arrival(completion, adapter, links, activity);
                self.add_arrival(arrival, activity);
            }
        } else if !completion.is_ok() {
            if !link.is_dialling {
                let reason = format!("a work request ended with {}", completion.status());
                link.lose(activity, reason);
            }
        } else if id.is_receive {
            link.note_arrival();
            let arrival = Arrival {
                link: id.link,
                slot: id.number,
                len: completion.len(),
            };
            self.add_arrival(arrival, activity);
        } else {
            link.queue.complete(id.number);
            self.take_due_steps(entry, adapter, activity);
        }
    }

    /// Takes the steps that waited for requests of a link which have now completed.
    #[inline]
    pub(super) fn take_due_steps(
        &mut self,
        Entry { link, operations }: &mut Entry,
        adapter: &mut Adapter,
        activity: &mut Activity,
    ) {
        while let Some(step) = link.queue.next_due() {
            match step {
                Step::Return(bounce) => adapter.buffers.give(bounce),
                Step::CopyOut { from, to } => {
                    to.store(from.first(to.len()).bytes());
                    adapter.buffers.give(from);
                }
                Step::Revoke(exposure) => exposure.revoke(),
                Step::Count => {
                    adapter.awaited -= 1;
                    operations.tickets.complete();
                    activity.events += 1;
                }
                Step::Report(number) => {
                    adapter.awaited -= 1;
                    self.add_transfer(number, activity);
                    activity.events += 1;
                }
            }
        }
    }
}

/// A receive of a shared queue arrives on its connection's link, or on the queue's own if it has
/// nothing to read.
#[inline(never)]
fn shared_arrival(
    completion: &WorkCompletion,
    adapter: &Adapter,
    links: &mut Links,
    activity: &mut Activity,
) -> Arrival {
    let id = WorkId::decode(completion.id());
    let sharer = adapter.sharer(completion.qp_number());
    if let Some(link) = sharer.filter(|_| !completion.is_ok()) {
        let reason = format!("a receive ended with {}", completion.status());
        links[link].link.lose(activity, reason);
    }
    Arrival {
        link: sharer.filter(|_| completion.is_ok()).unwrap_or(id.link),
        slot: id.number,
        len: completion.len(),
    }
}
