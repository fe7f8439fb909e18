//! The accounts of one rank's time: by call, and within a call by cause.

use std::collections::BTreeMap;

use record::Awaited;

use crate::results::{CallTime, Observer, RankTime, Waiting};

/// What held up a chain of steps and messages. It travels along the chain to whoever waits at its end.
#[derive(Clone, Copy, Debug, Default)]
pub struct Blame {
    /// When the last program on the chain made its call, or stopped computing.
    pub late_until: f64,
    /// The time of the registrations since.
    pub registration: f64,
}

impl Blame {
    pub fn since(late_until: f64) -> Self {
        Self {
            late_until,
            registration: 0.0,
        }
    }

    /// Splits a wait among its causes.
    fn split(self, (start, end): (f64, f64), awaited: Awaited) -> Waiting {
        let late = self.late_until.min(end).max(start) - start;
        let registration = self.registration.min(end - start - late);
        let is_sender = awaited == Awaited::Sender;
        Waiting {
            late_sender: if is_sender { late } else { 0.0 },
            late_receiver: if is_sender { 0.0 } else { late },
            transfer: end - start - late - registration,
            registration,
        }
    }
}

struct OpenCall {
    name: usize,
    start: f64,
    waiting: Waiting,
}

pub struct Ledger {
    rank: usize,
    start: f64,
    /// When it called `MPI_Finalize`.
    end: f64,
    /// By the number of the name.
    calls: Vec<CallTime>,
    open: Option<OpenCall>,
    /// By the number of the name, the time of spins whose cause is not known yet.
    spun: BTreeMap<usize, f64>,
}

impl Ledger {
    pub fn new(rank: usize, start: f64) -> Self {
        Self {
            rank,
            start,
            end: start,
            calls: Vec::new(),
            open: None,
            spun: BTreeMap::new(),
        }
    }

    pub fn add_name(&mut self, name: String) {
        self.calls.push(CallTime {
            name,
            ..CallTime::default()
        });
    }

    pub fn is_in_call(&self) -> bool {
        self.open.is_some()
    }

    /// Starts a span of `count` calls, if their name is known.
    pub fn enter(&mut self, name: u32, count: u64, start: f64) -> Option<()> {
        let (name, waiting) = (name as usize, Waiting::default());
        self.calls.get_mut(name)?.count += count;
        self.open = Some(OpenCall {
            name,
            start,
            waiting,
        });
        Some(())
    }

    /// Moves the time of some calls out of the computation, if their name is known.
    pub fn add_untimed(&mut self, name: u32, count: u64, seconds: f64) -> Option<()> {
        let call = self.calls.get_mut(name as usize)?;
        (call.count, call.seconds) = (call.count + count, call.seconds + seconds);
        Some(())
    }

    pub fn leave(&mut self, end: f64, observer: &mut dyn Observer) {
        if let Some(OpenCall {
            name,
            start,
            waiting,
        }) = self.open.take()
        {
            let call = &mut self.calls[name];
            call.seconds += end - start;
            call.waiting += waiting;
            observer.call(self.rank, &call.name, start, end, waiting);
        }
    }

    pub fn finalize(&mut self, now: f64, observer: &mut dyn Observer) {
        self.leave(now, observer);
        self.end = now;
    }

    /// Adds to the causes of the call that is under way.
    pub fn charge(&mut self, waiting: Waiting) {
        if let Some(open) = &mut self.open {
            open.waiting += waiting;
        }
    }

    /// Ends a span of calls that found nothing.
    pub fn leave_spin(&mut self, end: f64, observer: &mut dyn Observer) {
        if let Some(open) = &self.open {
            *self.spun.entry(open.name).or_default() += end - open.start;
        }
        self.leave(end, observer);
    }

    /// The program goes on with other work, so its spins have not waited for what it needs next.
    pub fn forget_spins(&mut self) {
        self.spun.clear();
    }

    /// Charges a wait, and any spins that led up to it.
    pub fn charge_wait(&mut self, (start, end): (f64, f64), awaited: Awaited, blame: Blame) {
        self.charge(blame.split((start, end), awaited));
        let mut end = start;
        while let Some((name, time)) = self.spun.pop_first() {
            self.calls[name].waiting += blame.split((end - time, end), awaited);
            end -= time;
        }
    }

    pub fn end(&self) -> f64 {
        self.end
    }

    pub fn calls(&self) -> &[CallTime] {
        &self.calls
    }

    pub fn total(&self) -> RankTime {
        let mut total = RankTime::default();
        for call in &self.calls {
            total.in_mpi += call.seconds;
            total.waiting += call.waiting;
        }
        total.computing = (self.end - self.start - total.in_mpi).max(0.0);
        total
    }
}
