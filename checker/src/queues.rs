//! All of an instance's queues: when each send queue is released, and which completions the program gets.
//!
//! Requests are held until the program polls, or has not for a while. The queue pair that was last to be
//! given one then goes first, and each of the others a delay after it.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use provider::abi::{QpAttr, QpAttrMask, QpState, QpType, RecvWr, SendWr, Wc};
use provider::{Context, CqHandle, Error, MrHandle, PdHandle, QpHandle, Result, SrqHandle};
use rustc_hash::FxHashMap;
use settings::Rule;

use crate::budget::Delays;
use crate::inspector::Inspector;
use crate::receives::{Owner, Receives};
use crate::request::Domain;
use crate::send_queue::{SendQueue, Shape};

/// How often a request that waits for a READ's data is looked at while the program does not poll.
const TICK: Duration = Duration::from_micros(200);
/// How long a request that cannot be held waits for those before it to be released.
const DRAIN_PATIENCE: Duration = Duration::from_secs(5);

pub struct Queues {
    /// For each domain that has had a queue, the region through which the device reaches shadows.
    pub implicit_regions: FxHashMap<PdHandle, MrHandle>,
    inspector: Inspector,
    qps: FxHashMap<QpHandle, SendQueue>,
    qps_by_number: FxHashMap<u32, QpHandle>,
    srqs: FxHashMap<SrqHandle, Domain>,
    receives: Receives,
    /// The completions that the device has given, and the program has not been given yet.
    completions: FxHashMap<CqHandle, VecDeque<Wc>>,
    delays: Delays,
    /// The queue pairs that hold requests and have no time to release them, in the order of their first.
    waiting: Vec<QpHandle>,
    /// When they are given one if the program has not polled, and how long they will have waited.
    deadline: Option<(Instant, Duration)>,
    /// When each of the others that has something to do does it.
    due: FxHashMap<QpHandle, Instant>,
}

fn missing() -> Error {
    Error::invalid("the queue does not exist")
}

impl Queues {
    pub fn new(inspector: Inspector) -> Self {
        Self {
            implicit_regions: FxHashMap::default(),
            inspector,
            qps: FxHashMap::default(),
            qps_by_number: FxHashMap::default(),
            srqs: FxHashMap::default(),
            receives: Receives::default(),
            completions: FxHashMap::default(),
            delays: Delays::new(),
            waiting: Vec::new(),
            deadline: None,
            due: FxHashMap::default(),
        }
    }

    pub fn add_qp(&mut self, shape: Shape) {
        self.qps_by_number.insert(shape.number, shape.handle);
        self.qps.insert(shape.handle, SendQueue::new(shape));
    }

    pub fn add_srq(&mut self, srq: SrqHandle, domain: Domain) {
        self.srqs.insert(srq, domain);
    }

    /// Forgets a queue pair that the device has destroyed.
    pub fn remove_qp(&mut self, qp: QpHandle) {
        self.clear(qp);
        if let Some(queue) = self.qps.remove(&qp) {
            self.qps_by_number.remove(&queue.shape.number);
        }
    }

    pub fn remove_srq(&mut self, srq: SrqHandle) {
        self.srqs.remove(&srq);
        self.receives.forget(Owner::Srq(srq));
    }

    pub fn remove_cq(&mut self, cq: CqHandle) {
        self.completions.remove(&cq);
    }

    pub fn any_is_in(&self, pd: PdHandle) -> bool {
        let of_qps = self.qps.values().map(|queue| &queue.shape.domain);
        of_qps.chain(self.srqs.values()).any(|it| it.pd == pd)
    }

    pub fn send_room(&self, qp: QpHandle) -> Result<u32> {
        self.qps.get(&qp).map(SendQueue::room).ok_or_else(missing)
    }

    /// Forgets the requests of a queue pair that the device has emptied.
    fn clear(&mut self, qp: QpHandle) {
        if let Some(queue) = self.qps.get_mut(&qp) {
            queue.clear(&mut self.inspector);
            self.receives.forget(Owner::Qp(qp, queue.shape.number));
        }
    }

    /// Runs `modify`, which sets the `state` of `qp` if there is one.
    pub fn modify(
        &mut self,
        qp: QpHandle,
        state: Option<QpState>,
        modify: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.release(qp);
        modify()?;
        let queue = self.qps.get_mut(&qp).ok_or_else(missing)?;
        queue.is_open = false;
        match state {
            Some(QpState::ERR) => queue.release_for_flush(&mut self.inspector),
            Some(QpState::RESET) => self.clear(qp),
            _ => {}
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Context::post_send`], of this one request.
    pub unsafe fn post_send(&mut self, qp: QpHandle, given: &SendWr) -> Result<()> {
        let queue = self.qps.get_mut(&qp).ok_or_else(missing)?;
        let held_any = queue.holds_any();
        // SAFETY: the caller's promise.
        if !unsafe { queue.hold(&mut self.inspector, &self.receives, given) }? {
            return self.pass(qp, given, |device, wr_id| {
                let next = std::ptr::null();
                let wr = SendWr {
                    wr_id,
                    next,
                    ..*given
                };
                // SAFETY: the caller's promise.
                unsafe { device.post_send(qp, &wr) }.map_err(|cut| cut.error)
            });
        }
        if !held_any {
            self.waiting.retain(|&other| other != qp);
            self.waiting.push(qp);
            self.deadline.get_or_insert_with(|| {
                let delay = self.delays.offer();
                (Instant::now() + delay, delay)
            });
        }
        Ok(())
    }

    /// Has `post` give the device a request like `given` at once, under another id, behind all that are held.
    pub fn pass<T>(
        &mut self,
        qp: QpHandle,
        given: &SendWr,
        post: impl FnOnce(&dyn Context, u64) -> Result<T>,
    ) -> Result<T> {
        let start = Instant::now();
        loop {
            self.step(qp);
            let queue = self.qps.get_mut(&qp).ok_or_else(missing)?;
            if !queue.holds_any() {
                return queue.pass(&mut self.inspector, given, post);
            } else if start.elapsed() > DRAIN_PATIENCE {
                let reason = "the send queue has no room until an earlier READ has completed";
                return Err(Error::new(libc::ENOMEM, reason));
            }
            std::thread::yield_now();
        }
    }

    /// # Safety
    /// As for [`Context::post_recv`], of this one receive.
    pub unsafe fn post_recv(&mut self, qp: QpHandle, given: &RecvWr) -> Result<()> {
        let shape = &self.qps.get(&qp).ok_or_else(missing)?.shape;
        let queue = (Owner::Qp(qp, shape.number), shape.domain);
        // SAFETY: the caller's promise, and any shadow is kept until its receive has ended.
        unsafe {
            let post = |wr: &_| shape.device.post_recv(qp, wr).map_err(|cut| cut.error);
            self.receives.post(&mut self.inspector, queue, given, post)
        }
    }

    /// # Safety
    /// As for [`Context::post_srq_recv`], of this one receive.
    pub unsafe fn post_srq_recv(
        &mut self,
        device: &dyn Context,
        srq: SrqHandle,
        given: &RecvWr,
    ) -> Result<()> {
        let queue = (Owner::Srq(srq), *self.srqs.get(&srq).ok_or_else(missing)?);
        // SAFETY: as in `post_recv`.
        unsafe {
            let post = |wr: &_| device.post_srq_recv(srq, wr).map_err(|cut| cut.error);
            self.receives.post(&mut self.inspector, queue, given, post)
        }
    }

    /// Reports the requests that the region of `key` is about to be taken from.
    pub fn check_deregistration(&mut self, key: u32) {
        for queue in self.qps.values_mut() {
            if queue.check_deregistration(&self.inspector, key) {
                queue.release(&mut self.inspector);
            }
        }
    }

    /// Releases what a queue pair holds, out of its turn.
    pub fn release(&mut self, qp: QpHandle) {
        if let Some(queue) = self.qps.get_mut(&qp) {
            queue.release(&mut self.inspector);
        }
    }

    pub fn release_all(&mut self) {
        let qps = self.waiting.iter().chain(self.due.keys());
        for qp in Vec::from_iter(qps.copied()) {
            self.release(qp);
        }
    }

    /// Gives each waiting queue pair its time, since the program now waits for something.
    fn start_waiting(&mut self) {
        let (reverses, mut due) = (self.inspector.rules.has(Rule::Order), Instant::now());
        while let Some(qp) = self.waiting.pop() {
            self.due.entry(qp).or_insert(due);
            if reverses && !self.waiting.is_empty() {
                due += self.delays.take();
            }
        }
        self.deadline = None;
        self.advance();
    }

    pub fn next_due(&self) -> Option<Instant> {
        let deadline = self.deadline.map(|(deadline, _)| deadline);
        self.due.values().copied().chain(deadline).min()
    }

    /// Does what is due.
    pub fn advance(&mut self) {
        let now = Instant::now();
        if let Some((_, waited)) = self.deadline.filter(|&(deadline, _)| deadline <= now) {
            self.delays.spend(waited);
            return self.start_waiting();
        }
        let mut ready = Vec::from_iter(self.due.extract_if(|_, due| *due <= now));
        ready.sort_by_key(|&(_, due)| due);
        for (qp, _) in ready {
            self.step(qp);
        }
    }

    /// Takes a queue pair as far as it goes, and gives it a time for the rest.
    fn step(&mut self, qp: QpHandle) {
        let Some(queue) = self.qps.get_mut(&qp) else {
            return;
        };
        let now = Instant::now();
        if queue.replay_due().is_some_and(|due| due <= now) {
            queue.post_replay();
        }
        queue.release(&mut self.inspector);
        let (is_stuck, replay) = (queue.holds_any(), queue.replay_due());
        let (device, cq) = (queue.shape.device.clone(), queue.shape.send_cq);
        if let Some(due) = is_stuck.then_some(now + TICK).or(replay) {
            self.due.insert(qp, due);
        }
        if is_stuck {
            let mut space = [MaybeUninit::uninit(); 16];
            // SAFETY: the completion queue of a live queue pair is alive.
            while unsafe { self.fetch(&*device, cq, &mut space) } == Ok(space.len()) {}
            self.release(qp);
        }
    }

    /// Takes completions from the device, through `space`, and returns how many there were.
    ///
    /// # Safety
    /// The completion queue must be alive.
    unsafe fn fetch(
        &mut self,
        device: &dyn Context,
        cq: CqHandle,
        space: &mut [MaybeUninit<Wc>],
    ) -> Result<usize> {
        // SAFETY: the caller's promise, and the device fills as many as it says.
        let fetched = unsafe {
            let count = device.poll_cq(cq, space)?;
            space[..count].assume_init_ref()
        };
        for wc in fetched {
            let qp = self.qps_by_number.get(&wc.qp_num);
            let is_wanted = self.receives.has(wc.wr_id)
                || qp.and_then(|qp| self.qps.get_mut(qp)).is_some_and(|queue| {
                    let is_wanted = queue.arrive(wc, &mut self.delays);
                    if let Some(due) = queue.replay_due() {
                        self.due.entry(queue.shape.handle).or_insert(due);
                    }
                    is_wanted
                });
            if is_wanted {
                self.completions.entry(cq).or_default().push_back(*wc);
            }
        }
        Ok(fetched.len())
    }

    /// # Safety
    /// As for [`Context::poll_cq`].
    pub unsafe fn poll(
        &mut self,
        device: &dyn Context,
        cq: CqHandle,
        space: &mut [MaybeUninit<Wc>],
    ) -> Result<usize> {
        self.start_waiting();
        let mut filled = self.deliver(cq, space);
        // Fewer than were asked for must mean that the device's queue is empty, or no event would follow.
        while filled < space.len() {
            let rest = &mut space[filled..];
            // SAFETY: the caller's promise.
            let is_emptied = match unsafe { self.fetch(device, cq, rest) } {
                Ok(count) => count < rest.len(),
                Err(error) if filled == 0 => return Err(error),
                Err(_) => break,
            };
            filled += self.deliver(cq, rest);
            if is_emptied {
                break;
            }
        }
        Ok(filled)
    }

    /// Fills the front of `space` with fetched completions, and returns how many it filled.
    fn deliver(&mut self, cq: CqHandle, space: &mut [MaybeUninit<Wc>]) -> usize {
        let Some(completions) = self.completions.get_mut(&cq) else {
            return 0;
        };
        let (mut filled, mut kept) = (0, Vec::<Wc>::new());
        while filled < space.len()
            && let Some(mut wc) = completions.pop_front()
        {
            let qp = self.qps_by_number.get(&wc.qp_num);
            let mut queue = qp.and_then(|qp| self.qps.get_mut(qp));
            let is_placed = match &mut queue {
                queue if self.receives.has(wc.wr_id) => {
                    let is_datagram = queue.as_ref().map(|it| it.shape.service) == Some(QpType::UD);
                    (self.receives).complete(&mut self.inspector, &mut wc, is_datagram)
                }
                Some(queue) if queue.has(wc.wr_id) => {
                    if queue.is_replaying() || kept.iter().any(|it| it.qp_num == wc.qp_num) {
                        kept.push(wc);
                        continue;
                    }
                    queue.complete(&mut self.inspector, &mut wc)
                }
                // Its queue has been reset or destroyed.
                _ => continue,
            };
            if let Some(SendQueue { shape, .. }) = queue.filter(|_| !is_placed) {
                let failed = QpAttr {
                    qp_state: QpState::ERR,
                    ..QpAttr::default()
                };
                // SAFETY: the handle is alive. Every state leads to ERR.
                let _ =
                    unsafe { (shape.device).modify_qp(shape.handle, &failed, QpAttrMask::STATE) };
            }
            space[filled].write(wc);
            filled += 1;
        }
        kept.iter().rev().for_each(|&wc| completions.push_front(wc));
        filled
    }
}
