//! Starts and flushes a link's one-sided operations, each as soon as the link has room for it.

use verbs::raw::Mapped;

use super::link::LinkId;
use super::links::Entry;
use super::memory::RemoteAddress;
use super::operations::{Operation, Verb};
use super::paths::Paths;
use super::poster::Poster;
use super::recording;
use super::tickets::{Ticket, Tickets};

/// The most bytes in one work request, whatever the device allows.
const LARGEST_REQUEST: usize = 1 << 30;

/// A link, with what it takes to do one-sided operations on it. An operation that cannot be posted
/// at once waits on the link, which is then pending until it has been [resumed](Self::resume).
pub struct OneSided<'a> {
    paths: &'a mut Paths,
    link: LinkId,
}

impl<'a> OneSided<'a> {
    #[inline(always)]
    pub fn on(paths: &'a mut Paths, link: impl Into<LinkId>) -> Self {
        let link = link.into();
        Self { paths, link }
    }

    /// Starts an operation. The ticket is done when its memory here is free again.
    #[inline(always)]
    pub fn start(&mut self, verb: Verb, remote: RemoteAddress) -> Ticket {
        let operation = Operation {
            verb,
            remote,
            segment_size: LARGEST_REQUEST,
            is_unaided: true,
            transfer: None,
        };
        if verb.len() > 0 {
            self.paths.activity.counters.round_trips += u64::from(!matches!(verb, Verb::Write(_)));
            if !self.try_now(&operation) {
                // A copy lets this one stay in registers.
                OneSided::on(self.paths, self.link).issue(operation);
            }
        }
        self.ticket(Tickets::last_borrowing)
    }

    /// Starts a READ or WRITE in segments. Its `number` comes to the completions.
    pub fn start_transfer(
        &mut self,
        (verb, remote): (Verb, RemoteAddress),
        (segment_size, is_unaided): (usize, bool),
        number: u32,
    ) {
        let operation = Operation {
            verb,
            remote,
            segment_size,
            is_unaided,
            transfer: Some(number),
        };
        self.paths.activity.counters.round_trips += 1;
        if self.try_now(&operation) {
            let activity = &mut self.paths.activity;
            activity.recorder.makes(record::Key::Transfer(number));
            self.paths.completions.add_transfer(number, activity);
        } else {
            self.paths.activity.may_need_waking = true;
            self.enqueue(operation);
        }
    }

    /// Maps `len` bytes of the peer's, if the path is direct and the link is connected and idle.
    pub fn map(&mut self, remote: RemoteAddress, len: usize) -> Option<Mapped> {
        let Entry { link, operations } = &mut self.paths.links[self.link];
        operations.map(link, remote, len)
    }

    /// Posts as many of the waiting operations as there is room for.
    pub fn resume(&mut self) {
        let before = self.waiting();
        self.post_waiting();
        self.paths.activity.events += u64::from(self.waiting() < before);
    }

    /// A ticket that is done when all operations so far are complete here.
    #[inline]
    pub fn flush_local(&mut self) -> Ticket {
        self.hasten(self.ticket(Tickets::last_borrowing))
    }

    /// A ticket that is done when they are complete in the peer's memory too.
    #[inline]
    pub fn flush(&mut self) -> Ticket {
        let Entry { link, operations } = &self.paths.links[self.link];
        let tickets = &operations.tickets;
        if tickets.ends_in_write() {
            if self.paths.attributes[link.locality].writes_complete_early {
                self.start(Verb::Fence, RemoteAddress::default());
            } else {
                self.paths.activity.counters.round_trips +=
                    u64::from(!tickets.is_done(tickets.last()));
            }
        }
        self.hasten(self.ticket(Tickets::last))
    }

    #[inline(always)]
    fn ticket(&self, which: impl FnOnce(&Tickets) -> u64) -> Ticket {
        Ticket {
            link: self.link,
            sequence: which(&self.paths.links[self.link].operations.tickets),
        }
    }

    /// The completion may be there already, which spares the caller a wait.
    #[inline]
    fn hasten(&mut self, ticket: Ticket) -> Ticket {
        let Entry { link, operations } = &self.paths.links[self.link];
        if !operations.tickets.is_done(ticket.sequence) {
            self.paths.reap(link.device);
        }
        ticket
    }

    #[inline]
    fn waiting(&self) -> usize {
        self.paths.waiting(self.link)
    }

    #[inline(always)]
    fn try_now(&mut self, operation: &Operation) -> bool {
        let Entry { link, operations } = &mut self.paths.links[self.link];
        operations.try_now(link, &mut self.paths.activity.counters, operation)
    }

    #[inline(never)]
    fn issue(mut self, operation: Operation) {
        let (link, is_write) = (self.link, matches!(operation.verb, Verb::Write(_)));
        self.paths.links[link].operations.tickets.issue(is_write);
        if !self.enqueue(operation) {
            self.paths.links[link].operations.tickets.note_borrowing();
        }
    }

    /// Says whether the operation has been posted from a copy, which leaves its memory free.
    fn enqueue(&mut self, mut operation: Operation) -> bool {
        if self.paths.activity.has_failed() {
            return false;
        }
        let Entry { link, operations } = &mut self.paths.links[self.link];
        let most = self.paths.attributes[link.locality].largest_request;
        operation.segment_size = operation.segment_size.min(most);
        self.paths.adapters[link.device].awaited += 1;
        operations.push(operation);
        let is_copied = operations.waiting() == 1 && self.post_waiting();
        let recorder = self.paths.activity.recorder;
        if recorder.is_on() {
            recording::record(recorder, &self.paths.links[self.link], &operation);
        }
        if self.waiting() > 0 {
            self.paths.activity.counters.stalls += 1;
            self.paths.note_pending(self.link);
            return false;
        }
        is_copied
    }

    /// Says whether all that it posted were copies.
    fn post_waiting(&mut self) -> bool {
        let (paths, id, mut are_copies) = (&mut *self.paths, self.link, true);
        while paths.waiting(id) > 0 && paths.has_room(id) && paths.has_bounce(id) {
            let entry = &mut paths.links[id];
            let adapter = &mut paths.adapters[entry.link.device];
            let is_overtakable = paths.attributes[entry.link.locality].writes_complete_early;
            let mut poster = Poster {
                buffers: &mut adapter.buffers,
                link: &mut entry.link,
                activity: &mut paths.activity,
            };
            are_copies &=
                (entry.operations).post_next(&mut poster, &paths.registry, is_overtakable);
            (paths.completions).take_due_steps(entry, adapter, &mut paths.activity);
        }
        are_copies
    }
}
