//! RDMA operations of any length, which run in order on their link.

use verbs::raw::{self, Region, Segment};
use verbs::{Access, LocalKey};

use super::post::{ALWAYS, SELDOM, request_id};
use super::{Finish, Token, Wire};
use crate::engine::RemoteAddress;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Write,
    Read,
    FetchAdd(u64),
    CompareSwap { expected: u64, new: u64 },
}

/// How the device reaches this side's memory.
pub enum Local {
    /// Through a region that outlives the operation.
    Key(LocalKey),
    /// Through a region made for the operation.
    Registered(Region),
    /// It doesn't: the bytes are copied, inline or through bounce buffers.
    Copied,
}

/// What remains of an operation.
pub struct Operation {
    pub verb: Verb,
    /// Null for a result that nobody wants.
    pub start: *mut u8,
    pub len: usize,
    pub local: Local,
    pub remote: RemoteAddress,
    pub token: Token,
}

impl Wire {
    /// The cheapest way to reach `len` bytes for a WRITE or READ. Up to `copy_up_to` bytes are
    /// copied if the alternative is to register them.
    #[inline]
    pub fn reach(&mut self, verb: Verb, start: *mut u8, len: usize, copy_up_to: usize) -> Local {
        match self.domain.implicit_key() {
            Some(key) => Local::Key(key),
            None => self.reach_by_region(verb, start, len, copy_up_to),
        }
    }

    fn reach_by_region(
        &mut self,
        verb: Verb,
        start: *mut u8,
        len: usize,
        copy_up_to: usize,
    ) -> Local {
        if let Some((key, _)) = self.domain.allocated(start, len) {
            return Local::Key(key);
        } else if len <= copy_up_to {
            return Local::Copied;
        }
        let access = if verb == Verb::Read {
            self.domain.pd.read_sink_access()
        } else {
            Access::empty()
        };
        // SAFETY: the operation's caller lends the memory until its token is reported, and the
        // region is revoked before that.
        unsafe { self.register(start, len, access) }.map_or(Local::Copied, Local::Registered)
    }

    /// Registers the application's memory. The caller has a slower way if that is refused, as it
    /// is beyond the limit on locked memory.
    ///
    /// # Safety
    /// The memory must be the engine's to use, as `access` allows, while the region lives.
    pub unsafe fn register(
        &mut self,
        start: *mut u8,
        len: usize,
        access: Access,
    ) -> Option<Region> {
        // SAFETY: the caller's promise.
        let region = unsafe { self.domain.pd.register(start, len, access) };
        let region = region
            .inspect_err(|error| log::info!("copying {len} bytes instead: {error}"))
            .ok()?;
        self.counters.count_registration(len);
        Some(region)
    }

    /// The short way for a one-sided WRITE or READ of at least one byte: posts it if it is one work
    /// request that needs no region or buffer of its own, and may go now. Says whether it did.
    ///
    /// # Safety
    /// As for [`Self::start`].
    #[inline(always)]
    pub unsafe fn start_simple(
        &mut self,
        link: usize,
        verb: Verb,
        start: *mut u8,
        len: usize,
        remote: RemoteAddress,
    ) -> bool {
        let state = &mut self.links[link];
        let inline = verb == Verb::Write && len <= state.queue.inline;
        let key = if inline {
            Some(LocalKey(0))
        } else {
            self.domain.implicit_key()
        };
        let is_simple = state.operations.is_empty()
            && state.queue.has_room()
            && len <= self.plan.largest_request
            && !self.plan.writes_complete_early;
        let Some(key) = key.filter(|_| is_simple) else {
            return false;
        };
        let (segments, address) = ([Segment::new(start, len as u32, key)], remote.address);
        let (request, counter) = match verb {
            Verb::Write => (
                raw::Request::write(&segments, address, remote.remote_key()),
                &mut self.counters.writes,
            ),
            Verb::Read => (
                raw::Request::read(&segments, address, remote.remote_key()),
                &mut self.counters.reads,
            ),
            _ => return false,
        };
        *counter += 1;
        self.counters.wire_bytes += len as u64;
        self.awaited += 1;
        let request = request.id(request_id(link, state.queue.claim(ALWAYS).0));
        state.queue.then(Finish::Report(Token::Ticket));
        // SAFETY: the memory is lent until the token is reported.
        unsafe { self.post_connected(link, if inline { request.inline() } else { request }) };
        true
    }

    /// Starts an operation of at least one byte, after those before it.
    ///
    /// # Safety
    /// Its memory must stay valid until its token has been reported.
    #[inline]
    pub unsafe fn start(&mut self, link: usize, mut operation: Operation) {
        self.awaited += 1;
        self.chores |= !matches!(operation.token, Token::Ticket);
        if !self.links[link].operations.is_empty() || !self.advance(link, &mut operation) {
            self.defer(link, operation);
        }
    }

    #[cold]
    fn defer(&mut self, link: usize, operation: Operation) {
        if self.failure.is_none() {
            self.counters.stalls += 1;
            self.links[link].operations.push_back(operation);
            self.list(link);
        }
    }

    /// How many operations wait on `link`.
    #[inline]
    pub fn deferred(&self, link: usize) -> usize {
        self.links[link].operations.len()
    }

    /// Posts as many of the waiting operations as there is room for.
    pub fn resume(&mut self, link: usize) {
        while let Some(mut operation) = self.links[link].operations.pop_front() {
            if !self.advance(link, &mut operation) {
                return self.links[link].operations.push_front(operation);
            }
            self.activity += 1;
        }
    }

    /// Posts pieces of an operation, and says whether the last has gone.
    #[inline]
    fn advance(&mut self, link: usize, operation: &mut Operation) -> bool {
        while operation.len > 0 {
            if !self.has_room(link) || self.post_piece(link, operation).is_none() {
                return false;
            }
        }
        let queue = &mut self.links[link].queue;
        if let Local::Registered(region) = std::mem::replace(&mut operation.local, Local::Copied) {
            queue.then(Finish::Revoke(region));
        }
        queue.then(Finish::Report(operation.token));
        true
    }

    #[inline]
    fn post_piece(&mut self, link: usize, operation: &mut Operation) -> Option<()> {
        let Operation {
            verb,
            start,
            remote,
            ..
        } = *operation;
        let key = match &operation.local {
            Local::Key(key) => Some(*key),
            Local::Registered(region) => Some(region.local_key()),
            Local::Copied => None,
        };
        let most = match (key, operation.token) {
            (None, _) => self.pool.size,
            (_, Token::Ticket) => self.plan.largest_request,
            _ => self.plan.mapping.segment_size,
        };
        let len = operation.len.min(most);
        let inline = key.is_none() && verb == Verb::Write && len <= self.links[link].queue.inline;
        let (segment, finish) = match key {
            Some(key) => (Segment::new(start, len as u32, key), None),
            None if inline => (Segment::new(start, len as u32, LocalKey(0)), None),
            None => self
                .bounce_piece(verb, start, len)
                .map(|(segment, finish)| (segment, Some(finish)))?,
        };

        let (segments, address, key) = ([segment], remote.address, remote.remote_key());
        let (request, counter) = match verb {
            Verb::Write => (
                raw::Request::write(&segments, address, key),
                &mut self.counters.writes,
            ),
            Verb::Read => (
                raw::Request::read(&segments, address, key),
                &mut self.counters.reads,
            ),
            Verb::FetchAdd(add) => (
                raw::Request::fetch_add(&segments[0], address, key, add),
                &mut self.counters.atomics,
            ),
            Verb::CompareSwap { expected, new } => (
                raw::Request::compare_swap(&segments[0], address, key, expected, new),
                &mut self.counters.atomics,
            ),
        };
        *counter += 1;
        self.counters.wire_bytes += len as u64;
        let queue = &mut self.links[link].queue;
        let (number, signal) = match verb {
            Verb::Read if self.plan.writes_complete_early => queue.claim_overtakable(),
            _ => queue.claim(if len == operation.len { ALWAYS } else { SELDOM }),
        };
        if let Some(finish) = finish {
            queue.then(finish);
        }
        let request = request.id(request_id(link, number));
        let request = if inline { request.inline() } else { request };
        // SAFETY: the memory is lent until the token is reported, or is a bounce buffer that goes
        // back only when this request has completed.
        unsafe {
            self.post_connected(
                link,
                if signal {
                    request
                } else {
                    request.unsignalled()
                },
            )
        };
        operation.start = start.wrapping_add(len);
        operation.remote = remote.offset(len as u64);
        operation.len -= len;
        Some(())
    }

    fn bounce_piece(
        &mut self,
        verb: Verb,
        start: *mut u8,
        len: usize,
    ) -> Option<(Segment, Finish)> {
        let bounce = self.bounce()?;
        let finish = match verb {
            Verb::Write => {
                // SAFETY: the piece is lent to us, and fits in the buffer.
                unsafe { raw::copy_racing(start, bounce.start, len) };
                Finish::Return(bounce)
            }
            _ if start.is_null() => return Some((bounce.segment(len), Finish::Return(bounce))),
            _ => Finish::CopyOut {
                from: bounce,
                to: start,
                len,
            },
        };
        self.counters.count_copy(len);
        Some((bounce.segment(len), finish))
    }
}
