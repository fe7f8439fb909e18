//! A send queue that is as late as the specification allows.
//!
//! A request is *held* from its post until it is *released* to the device. It has *arrived* once the device has
//! given a completion for it or a later one, and it ends when the program has polled that.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use provider::abi::{QpCap, QpState, QpType, SendFlags, SendWr, Wc, WcStatus};
use provider::{Context, CqHandle, Error, QpHandle, Result};
use settings::Rule;

use crate::budget::Delays;
use crate::buffer::{Buffer, Shadow};
use crate::inspector::Inspector;
use crate::receives::Receives;
use crate::request::{Domain, Request};

/// Marks the id of a READ that is done again.
const REPLAYED: u64 = 1 << 63;
/// How long completions wait for a replay, which may be stuck behind a SEND that has no receive.
const REPLAY_PATIENCE: Duration = Duration::from_secs(1);

/// What the device has made of a queue pair. The handle is alive for as long as this is.
pub struct Shape {
    pub device: Arc<dyn Context>,
    pub handle: QpHandle,
    pub number: u32,
    pub service: QpType,
    pub cap: QpCap,
    pub signal_all: bool,
    pub send_cq: CqHandle,
    pub domain: Domain,
}

pub struct SendQueue {
    pub shape: Shape,
    /// Oldest first.
    requests: VecDeque<Request>,
    /// How many of them have been released.
    released: usize,
    /// The number of the last that has arrived.
    arrived: u64,
    /// The number of the last that has a fence.
    fence: u64,
    /// Whether its state is known to take requests.
    pub is_open: bool,
    replay: Option<Replay>,
}

/// READs that are done again, after the requests that followed them without a fence. A card does that when it
/// has lost an answer, and may read that late in any case. The queue's completions wait for the outcome.
struct Replay {
    /// Each READ's number, and what it fills this time.
    reads: Vec<(u64, Shadow)>,
    due: Instant,
    is_posted: bool,
}

impl SendQueue {
    pub fn new(shape: Shape) -> Self {
        Self {
            shape,
            requests: VecDeque::new(),
            released: 0,
            arrived: 0,
            fence: 0,
            is_open: false,
            replay: None,
        }
    }

    pub fn room(&self) -> u32 {
        self.shape.cap.max_send_wr - self.requests.len() as u32
    }

    pub fn holds_any(&self) -> bool {
        self.released < self.requests.len()
    }

    pub fn state(&self) -> Option<QpState> {
        // SAFETY: the handle is alive.
        let attributes = unsafe { self.shape.device.query_qp(self.shape.handle) };
        attributes.ok().map(|attributes| attributes.qp_state)
    }

    fn find(&self, number: u64) -> Option<usize> {
        (self.requests.binary_search_by_key(&number, Request::number)).ok()
    }

    pub fn has(&self, number: u64) -> bool {
        self.find(number).is_some()
    }

    /// Holds `given`, and says so, unless the device must have it or refuse it now.
    ///
    /// # Safety
    /// The request must be well formed.
    pub unsafe fn hold(
        &mut self,
        inspector: &mut Inspector,
        receives: &Receives,
        given: &SendWr,
    ) -> Result<bool> {
        use QpState as State;
        self.is_open = self.is_open
            || !matches!(
                self.state(),
                None | Some(State::RESET | State::INIT | State::RTR)
            );
        if !self.is_open {
            return Ok(false);
        }
        self.check_room()?;
        let mut request = Request::bare(given, inspector.next_number(), self.shape.number);
        // SAFETY: the caller's promise.
        if !unsafe { request.copy(given, self.shape.service, &self.shape.cap) } {
            return Ok(false);
        }
        request.resolve(&inspector.regions, self.shape.domain.pd);
        self.order(&mut request);
        if let Some(buffer) = &request.buffer {
            request.is_stale = inspector.check_pages(&request.post, buffer);
            if request.fetches() {
                request.shadow = self.hide(inspector, &request, buffer);
            } else if !self.forwards(inspector, &request, buffer)
                && (inspector.rules.has(Rule::EarlyRead) || !receives.fills(buffer))
            {
                inspector.watch(request.number(), &request.post, buffer);
            }
        }
        self.requests.push_back(request);
        Ok(true)
    }

    /// Has `post` give the device a request under a new id. None may be held.
    pub fn pass<T>(
        &mut self,
        inspector: &mut Inspector,
        given: &SendWr,
        post: impl FnOnce(&dyn Context, u64) -> Result<T>,
    ) -> Result<T> {
        if self.is_open {
            self.check_room()?;
        }
        let mut request = Request::bare(given, inspector.next_number(), self.shape.number);
        let outcome = post(&*self.shape.device, request.number())?;
        self.order(&mut request);
        self.requests.push_back(request);
        self.released += 1;
        Ok(outcome)
    }

    fn check_room(&self) -> Result<()> {
        if self.room() > 0 {
            return Ok(());
        }
        let reason = format!(
            "the send queue is full: each of its {} slots is held until its request's completion, \
             or a later one, is polled",
            self.requests.len()
        );
        Err(Error::new(libc::ENOMEM, reason))
    }

    fn order(&mut self, request: &mut Request) {
        if self.shape.signal_all {
            request.signal();
        }
        if request.has(SendFlags::FENCE) {
            self.fence = request.number();
        }
        request.fence = self.fence;
    }

    /// Makes the shadow of a READ's or an atomic's `sink`, and spoils what the sink holds if nothing needs that.
    fn hide(&self, inspector: &mut Inspector, request: &Request, sink: &Buffer) -> Option<Shadow> {
        let is_needed = inspector.excuse(sink)
            // The peer may be this process.
            || sink.overlap_with(&request.remote()).is_some()
            || self.requests.iter().any(|earlier| {
                let mut buffer = earlier.buffer.iter();
                buffer.any(|buffer| buffer.overlap(sink).is_some())
            });
        let shadow = inspector
            .rules
            .has(Rule::EarlyRead)
            .then(|| sink.save())??;
        if !is_needed {
            sink.scramble();
        }
        Some(shadow)
    }

    /// Whether an earlier request of the queue fills a part of `source`. Without a fence between them, that is a report.
    fn forwards(&self, inspector: &Inspector, request: &Request, source: &Buffer) -> bool {
        let fetches = self.requests.iter().rev().filter(|it| it.fetches());
        let mut shared = fetches.filter_map(|it| Some((it, it.buffer.as_ref()?.overlap(source)?)));
        let Some((fetch, bytes)) = shared.next() else {
            return false;
        };
        if fetch.number() > request.fence && inspector.rules.has(Rule::Fence) {
            let (len, start, verb, id) = (bytes.len(), bytes.start, fetch.post.verb, fetch.post.id);
            let what = format_args!(
                "it has no fence, and sends {len} bytes at {start:#x} that the {verb} with wr_id \
                 {id} before it may not have filled yet"
            );
            request.post.report(Rule::Fence, what);
        }
        true
    }

    /// Gives the device the held requests, up to one that must wait for an earlier one's data.
    pub fn release(&mut self, inspector: &mut Inspector) {
        while self.holds_any() && self.prepare(inspector) && self.release_next(inspector) {}
    }

    /// Gives the held requests to a device that only flushes them.
    pub fn release_for_flush(&mut self, inspector: &mut Inspector) {
        for request in self.requests.range(self.released..) {
            inspector.forget(request.number());
        }
        while self.holds_any() && self.release_next(inspector) {}
    }

    /// Places what the next held request must find placed. Says whether that was all.
    fn prepare(&mut self, inspector: &mut Inspector) -> bool {
        let next = &self.requests[self.released];
        let mut fence = next.fence;
        if next.fetches() && next.buffer.is_some() {
            // Only a completion tells when a shadow has been filled, and one behind a fence would come too late.
            let later = self.requests.range(self.released..);
            let mut before_fence = later.take_while(|it| it.fence == next.fence);
            if next.shadow.is_none() || !before_fence.any(|it| it.has(SendFlags::SIGNALED)) {
                Self::place(&mut self.requests[self.released], inspector);
                // What an earlier request fetches must not land on top of this one's.
                fence = u64::MAX;
            }
        }
        let arrived = if self.is_replaying() { 0 } else { self.arrived };
        let earlier = self.requests.range_mut(..self.released);
        let earlier = earlier.take_while(|it| it.number() < fence);
        for request in earlier.filter(|it| it.shadow.is_some()) {
            if request.number() > arrived {
                return false;
            }
            Self::place(request, inspector);
        }
        true
    }

    /// Copies a request's shadow, which the device does not have, to its buffer. Says whether that worked.
    fn place(request: &mut Request, inspector: &mut Inspector) -> bool {
        let Some((shadow, buffer)) = request.shadow.take().zip(request.buffer.as_ref()) else {
            return true;
        };
        inspector.excuse(buffer);
        buffer.place(&shadow, 0..buffer.len)
    }

    /// Fails only while a replay that was given up still has a slot.
    fn release_next(&mut self, inspector: &mut Inspector) -> bool {
        let request = &self.requests[self.released];
        if !request.has(SendFlags::SIGNALED) {
            // The program may learn from the peer, before any completion, that the buffer is free.
            inspector.compare(request.number(), "it was sent");
        }
        let shadow = request.shadow.as_ref();
        match request.with_wr(shadow, &self.shape.domain, |wr| self.post(wr)) {
            Err(error) if error.errno == libc::ENOMEM => return false,
            Err(error) => runtime::error!("{} is lost: {error}", request.post),
            Ok(()) => {}
        }
        if !request.is_read() && inspector.rules.has(Rule::Fence) {
            let earlier = self.requests.range_mut(..self.released).rev();
            let reads = earlier.take_while(|it| it.is_read());
            reads.for_each(|read| read.is_overtaken = true);
        }
        self.released += 1;
        true
    }

    fn post(&self, wr: &SendWr) -> Result<()> {
        // SAFETY: the handle is alive. The request names the memory that the program gave, or a shadow
        // that is kept until the device has finished with it.
        unsafe { self.shape.device.post_send(self.shape.handle, wr) }.map_err(|cut| cut.error)
    }

    /// Notes a completion from the device, and says whether it is one for the program.
    pub fn arrive(&mut self, wc: &Wc, delays: &mut Delays) -> bool {
        if wc.wr_id & REPLAYED != 0 {
            self.finish_replay(wc.wr_id & !REPLAYED, wc.status);
            return false;
        }
        let Some(last) = self.find(wc.wr_id) else {
            return false;
        };
        let earlier = std::mem::replace(&mut self.arrived, wc.wr_id);
        if wc.status == WcStatus::SUCCESS && self.replay.is_none() {
            let new = self.requests.range(..=last).rev();
            let new = new.take_while(|it| it.number() > earlier && it.number() >= self.fence);
            let overtaken = new.filter(|it| it.is_overtaken && it.shadow.is_some());
            let again = |it: &Request| Some((it.number(), Shadow::new(it.buffer.as_ref()?.len)?));
            let mut reads = Vec::from_iter(overtaken.filter_map(again));
            reads.reverse();
            // The delay lets the peer act on what it has been sent.
            self.replay = (!reads.is_empty()).then(|| Replay {
                reads,
                due: Instant::now() + delays.take(),
                is_posted: false,
            });
        }
        true
    }

    /// Whether its completions wait for a replay.
    pub fn is_replaying(&self) -> bool {
        let is_awaited = |it: &Replay| !it.is_posted || it.due.elapsed() < REPLAY_PATIENCE;
        self.replay.as_ref().is_some_and(is_awaited)
    }

    /// When a replay is to be posted.
    pub fn replay_due(&self) -> Option<Instant> {
        let replay = self.replay.as_ref().filter(|replay| !replay.is_posted)?;
        Some(replay.due)
    }

    /// The completion that began the replay has left the device room for it, in both queues.
    pub fn post_replay(&mut self) {
        let Some(mut replay) = self.replay.take() else {
            return;
        };
        let last = replay.reads.last().map(|&(number, _)| number);
        replay.reads.retain(|(number, shadow)| {
            let read = self.find(*number).map(|at| &self.requests[at]);
            read.is_some_and(|read| {
                read.with_wr(Some(shadow), &self.shape.domain, |wr| {
                    wr.wr_id |= REPLAYED;
                    (wr.send_flags).set(SendFlags::SIGNALED, last == Some(*number));
                    self.post(wr).is_ok()
                })
            })
        });
        (replay.is_posted, replay.due) = (true, Instant::now());
        self.replay = Some(replay).filter(|replay| !replay.reads.is_empty());
    }

    fn finish_replay(&mut self, number: u64, status: WcStatus) {
        if status == WcStatus::REM_ACCESS_ERR
            && let Some(read) = self.find(number).map(|at| &self.requests[at])
        {
            let (len, start) = (read.remote().len(), read.remote().start);
            let what = format_args!(
                "the peer revoked its {len} bytes at {start:#x} once a later request with no fence \
                 had arrived, and before the READ's completion was polled"
            );
            read.post.report(Rule::Fence, what);
        }
        let is_last = |it: &mut Replay| it.reads.last().is_some_and(|last| last.0 == number);
        let replay = self.replay.take_if(is_last);
        let replay = replay.filter(|_| status == WcStatus::SUCCESS);
        for (number, shadow) in replay.into_iter().flat_map(|replay| replay.reads) {
            let read = self.find(number).map(|at| &mut self.requests[at]);
            if let Some(first) = read.and_then(|read| read.shadow.as_mut()) {
                *first = shadow;
            }
        }
    }

    /// Ends the requests up to the one that `wc` reports, and makes `wc` the program's. Returns false if a
    /// buffer has gone, which `wc` then says.
    pub fn complete(&mut self, inspector: &mut Inspector, wc: &mut Wc) -> bool {
        let (last, is_ok, mut is_placed) = (wc.wr_id, wc.status == WcStatus::SUCCESS, true);
        while let Some(mut request) = self.requests.pop_front_if(|it| it.number() <= last) {
            self.released -= 1;
            match is_ok {
                true => inspector.compare(request.number(), "its completion was polled"),
                false => inspector.forget(request.number()),
            }
            if let Some(sink) = request.buffer.as_ref().filter(|_| request.fetches())
                && is_ok
                && !request.is_stale
            {
                inspector.check_pages(&request.post, sink);
            }
            // After a failure, this gives back what the buffer held.
            is_placed &= Self::place(&mut request, inspector) || !is_ok;
            wc.wr_id = request.post.id;
        }
        if !is_placed {
            wc.status = WcStatus::LOC_PROT_ERR;
        }
        is_placed
    }

    /// Reports the first request that may still use the region of `key`, and says whether there is one.
    pub fn check_deregistration(&self, inspector: &Inspector, key: u32) -> bool {
        let mut requests = self.requests.iter().enumerate();
        requests.any(|(at, request)| {
            // The peer may have told the program that an unsignalled request has arrived.
            let is_open =
                at >= self.released || request.has(SendFlags::SIGNALED) || request.shadow.is_some();
            let buffer = request.buffer.as_ref().filter(|_| is_open);
            buffer.is_some_and(|buffer| {
                buffer.pieces.iter().any(|it| it.registration.key == key)
                    && self.state() != Some(QpState::ERR)
                    && inspector.check_deregistration(&request.post, buffer, key)
            })
        })
    }

    /// Forgets every request, as the device has.
    pub fn clear(&mut self, inspector: &mut Inspector) {
        // The program may have freed the buffer of a READ that it has given up, so the pattern stays.
        for request in self.requests.drain(..) {
            inspector.forget(request.number());
        }
        (self.released, self.replay) = (0, None);
    }
}
