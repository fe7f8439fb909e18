//! WRITE, READ and atomics on a peer's exposed memory.

use std::sync::atomic::{AtomicU64, Ordering};

use super::wire::{Local, Operation, Token, Verb};
use super::{Atomics, Core, RemoteAddress, Ticket, WorldRank};

/// What a flush needs to know of the operations to one peer.
#[derive(Default)]
pub(super) struct Marks {
    /// The last operation that uses this side's memory after it has been posted.
    borrowing: u64,
    /// Whether the last operation is a WRITE, whose completion may not mean that it has landed.
    unplaced: bool,
    /// A word of the peer's that can always be read.
    pub anchor: RemoteAddress,
}

impl Core {
    /// Starts an RDMA WRITE of any length. The ticket is done when `data` may be used again.
    ///
    /// # Safety
    /// The bytes must stay valid until then, and `to` must have room for them.
    #[inline(always)]
    pub unsafe fn put(
        &mut self,
        peer: WorldRank,
        data: *const u8,
        len: usize,
        to: RemoteAddress,
    ) -> Ticket {
        self.wire.counters.count_payload(len);
        // SAFETY: the caller's promise.
        unsafe { self.operate(peer, Verb::Write, data.cast_mut(), len, to) }
    }

    /// Starts an RDMA READ of any length. The ticket is done when `buffer` is filled.
    ///
    /// # Safety
    /// The buffer is the engine's until then, and `from` must hold that many bytes.
    #[inline(always)]
    pub unsafe fn get(
        &mut self,
        peer: WorldRank,
        buffer: *mut u8,
        len: usize,
        from: RemoteAddress,
    ) -> Ticket {
        self.wire.counters.count_payload(len);
        // SAFETY: the caller's promise.
        unsafe { self.operate(peer, Verb::Read, buffer, len, from) }
    }

    /// Adds to an aligned word. The ticket is done when `old` (unaligned, or null) has its old value.
    ///
    /// # Safety
    /// `old` is the engine's until then, and `at` must be exposed.
    pub unsafe fn fetch_add(
        &mut self,
        peer: WorldRank,
        at: RemoteAddress,
        add: u64,
        old: *mut u64,
    ) -> Ticket {
        self.wire.counters.count_payload(8);
        // SAFETY: the caller's promise.
        unsafe { self.operate(peer, Verb::FetchAdd(add), old.cast(), 8, at) }
    }

    /// Replaces an aligned word if it is `expected`.
    ///
    /// # Safety
    /// As for [`Self::fetch_add`].
    pub unsafe fn compare_swap(
        &mut self,
        peer: WorldRank,
        at: RemoteAddress,
        expected: u64,
        new: u64,
        old: *mut u64,
    ) -> Ticket {
        self.wire.counters.count_payload(8);
        // SAFETY: the caller's promise.
        unsafe { self.operate(peer, Verb::CompareSwap { expected, new }, old.cast(), 8, at) }
    }

    /// A ticket that is done when all one-sided operations so far to `peer` are complete here.
    #[inline]
    pub fn flush_local(&mut self, peer: WorldRank) -> Ticket {
        self.hasten(Ticket {
            peer,
            sequence: self.peers[peer.index()].marks.borrowing,
        })
    }

    /// A ticket that is done when they are complete in `peer`'s memory too.
    #[inline]
    pub fn flush(&mut self, peer: WorldRank) -> Ticket {
        let marks = &self.peers[peer.index()].marks;
        if self.wire.plan.writes_complete_early && marks.unplaced {
            // SAFETY: the result is thrown away, and the anchor is exposed for the whole job.
            unsafe { self.operate(peer, Verb::Read, std::ptr::null_mut(), 8, marks.anchor) };
        }
        let ticket = Ticket {
            peer,
            sequence: self.wire.links[peer.index()].issued,
        };
        self.wire.counters.round_trips +=
            u64::from(!self.is_done(ticket) && self.peers[peer.index()].marks.unplaced);
        self.hasten(ticket)
    }

    /// Whether a ticket is done.
    #[inline]
    pub fn is_done(&self, ticket: Ticket) -> bool {
        ticket.sequence <= self.wire.links[ticket.peer.index()].done
    }

    /// The completion may be there already, which spares the caller a wait.
    #[inline]
    fn hasten(&mut self, ticket: Ticket) -> Ticket {
        if !self.is_done(ticket) {
            self.wire.reap();
        }
        ticket
    }

    #[inline(always)]
    unsafe fn operate(
        &mut self,
        peer: WorldRank,
        verb: Verb,
        start: *mut u8,
        len: usize,
        remote: RemoteAddress,
    ) -> Ticket {
        let link = peer.index();
        // Where the device's atomics are not atomic with the CPU's, this rank goes through it too.
        if len == 0 || (peer == self.rank() && self.wire.plan.atomics != Atomics::Device) {
            // SAFETY: the caller's promise.
            unsafe { self.operate_here(verb, start, len, remote) };
            return Ticket {
                peer,
                sequence: self.peers[link].marks.borrowing,
            };
        }
        let is_inline = verb == Verb::Write && len <= self.wire.links[link].queue.inline;
        self.wire.counters.round_trips += u64::from(verb != Verb::Write);
        self.wire.links[link].issued += 1;
        // SAFETY: the caller's promise.
        unsafe {
            if start.is_null() || !self.wire.start_simple(link, verb, start, len, remote) {
                self.start_operation(link, verb, (start, len), is_inline, remote);
            }
        }
        let marks = &mut self.peers[link].marks;
        marks.unplaced = verb == Verb::Write;
        if !is_inline || self.wire.deferred(link) > 0 {
            marks.borrowing = self.wire.links[link].issued;
        }
        Ticket {
            peer,
            sequence: marks.borrowing,
        }
    }

    #[inline(never)]
    unsafe fn start_operation(
        &mut self,
        link: usize,
        verb: Verb,
        (start, len): (*mut u8, usize),
        is_inline: bool,
        remote: RemoteAddress,
    ) {
        let local = match verb {
            Verb::Write | Verb::Read if !is_inline && !start.is_null() => {
                self.wire.reach(verb, start, len, self.wire.pool.size)
            }
            _ => Local::Copied,
        };
        let operation = Operation {
            verb,
            start,
            len,
            local,
            remote,
            token: Token::Ticket,
        };
        // SAFETY: the contract is that of the operation's own method.
        unsafe { self.wire.start(link, operation) };
    }

    /// Does an operation on this rank's own memory.
    unsafe fn operate_here(
        &mut self,
        verb: Verb,
        start: *mut u8,
        len: usize,
        remote: RemoteAddress,
    ) {
        let target = std::ptr::with_exposed_provenance_mut::<u8>(remote.address as usize);
        self.wire.counters.count_copy(len);
        // SAFETY: the callers vouch for both sides, and for the alignment of an atomic's word.
        unsafe {
            let word = || AtomicU64::from_ptr(target.cast());
            let old = match verb {
                _ if len == 0 => return,
                Verb::Write => return target.copy_from(start, len),
                Verb::Read => return start.copy_from(target, len),
                Verb::FetchAdd(add) => word().fetch_add(add, Ordering::SeqCst),
                Verb::CompareSwap { expected, new } => word()
                    .compare_exchange(expected, new, Ordering::SeqCst, Ordering::SeqCst)
                    .unwrap_or_else(|found| found),
            };
            if !start.is_null() {
                start.cast::<u64>().write_unaligned(old);
            }
        }
    }
}
