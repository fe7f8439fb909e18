//! A rank's one core, which its application, its steps and its device's work all share.

use record::{Action, Awaited, Cause, Event, Header, Nanos, Summary, Time};

use crate::costs::Fabric;
use crate::inbox::Inbox;
use crate::ledger::{Blame, Ledger};
use crate::network::{Content, Delivery, Network, Post};
use crate::results::{Error, Observer, Waiting, seconds};
use crate::script::Script;

/// What the application is doing.
#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// It computes, or works in the library. Whatever else uses the core makes that last longer.
    Working {
        until: f64,
    },
    Polling {
        until: f64,
    },
    Waiting {
        cause: Cause,
        awaited: Awaited,
        since: f64,
    },
    Finalized,
}

pub struct Rank {
    number: usize,
    script: Script,
    inbox: Inbox,
    pub ledger: Ledger,
    state: State,
    /// The core is busy until then.
    clock: f64,
    /// The time that the application's events so far took in the recorded run.
    recorded: f64,
    /// What has held the application up in its present call.
    blame: Blame,
    /// What held up its last step.
    step_blame: Blame,
    /// Whether its present state is a spin, which ends its own call.
    is_spinning: bool,
    /// The requests that it has posted since it last polled.
    burst: u32,
}

impl Rank {
    pub fn new(header: &Header, script: Script, start: f64) -> Self {
        let number = header.rank as usize;
        Self {
            number,
            script,
            inbox: Inbox::new(header.progress),
            ledger: Ledger::new(number, start),
            state: State::Working { until: start },
            clock: 0.0,
            recorded: start,
            blame: Blame::default(),
            step_blame: Blame::default(),
            is_spinning: false,
            burst: 0,
        }
    }

    /// Fails unless the application has come to its end.
    pub fn finish(&mut self) -> Result<Summary, Error> {
        match self.state {
            State::Finalized => self.script.summary(),
            _ => Err(Error::Stuck(self.number)),
        }
    }

    pub fn receive(&mut self, now: f64, delivery: Delivery, fabric: &Fabric) {
        self.inbox.add(now, delivery, fabric);
    }

    /// When it next has something to do; infinity if only an arrival can give it any.
    pub fn next_turn(&self) -> f64 {
        let own = match self.state {
            _ if self.script.has_ready_step() => self.clock,
            State::Working { until } | State::Polling { until } => until,
            State::Waiting { .. } | State::Finalized => f64::INFINITY,
        };
        own.min(self.inbox.next_time(self.is_polling()))
            .max(self.clock)
    }

    /// Does the one thing that is due at `now`.
    pub fn take_turn(
        &mut self,
        now: f64,
        network: &mut Network<'_>,
        observer: &mut dyn Observer,
    ) -> Result<(), Error> {
        let is_polling = self.is_polling();
        self.clock = now;
        if is_polling {
            self.inbox.note_poll(now);
            self.burst = 0;
        }
        let blame = if let Some((name, step, mut blame)) = self.script.next_step()? {
            self.spend(seconds(step.work), network.fabric);
            for &action in &step.actions {
                self.act(action, &mut blame, network)?;
            }
            self.script.note(name, blame)?;
            self.step_blame = blame;
            blame
        } else if let Some((arrival, delivery)) = self.inbox.take(now, is_polling) {
            self.take_in(arrival, delivery, network, observer)?
        } else {
            self.inbox.note_application();
            return self.run_application(network, observer);
        };
        self.inbox.note_work(self.clock);
        match &mut self.state {
            State::Working { until } => *until += self.clock - now,
            _ => self.end_wait(blame, network.fabric),
        }
        Ok(())
    }

    fn is_polling(&self) -> bool {
        self.inbox.is_polled() && !matches!(self.state, State::Working { .. })
    }

    /// Under a card's costs, keeps the core busy. The recorded times have that in them already.
    fn spend(&mut self, time: f64, fabric: &Fabric) {
        if !fabric.is_as_recorded() {
            self.clock += time;
        }
    }

    fn take_in(
        &mut self,
        arrival: f64,
        delivery: Delivery,
        network: &mut Network<'_>,
        observer: &mut dyn Observer,
    ) -> Result<Blame, Error> {
        let Delivery {
            from,
            sent,
            bytes,
            mut blame,
            ..
        } = delivery;
        let attentive_since = match self.state {
            State::Waiting { since, .. } => since,
            State::Finalized => self.ledger.end(),
            State::Working { .. } | State::Polling { .. } => self.clock,
        };
        if arrival < attentive_since {
            blame = Blame::since(attentive_since);
        }
        let (rank, time) = (self.number, self.clock);
        match delivery.content {
            Content::Packet { number, .. } => {
                let from = from as u32;
                self.script.note(Cause::Packet { from, number }, blame)?;
            }
            Content::Response(done) => self.script.note(Cause::Completion(done), blame)?,
            Content::Request(operation, done) => {
                self.clock +=
                    network.serve(Post::alone(rank, time, blame), from, operation, done)?;
            }
        }
        self.clock += delivery.overhead;
        if bytes > 0 {
            observer.message(from, sent, rank, self.clock, bytes);
        }
        Ok(blame)
    }

    /// Lets the application go on if what it waits for has come about.
    fn end_wait(&mut self, blame: Blame, fabric: &Fabric) {
        let State::Waiting {
            cause,
            awaited,
            since,
        } = self.state
        else {
            return;
        };
        if self.script.has_happened(cause) {
            let waking = if self.inbox.is_polled() {
                0.0
            } else {
                fabric.wakeup
            };
            let until = self.after(waking, fabric);
            self.ledger
                .charge_wait((since, self.stated(until, fabric)), awaited, blame);
            self.blame = Blame::since(self.blame.late_until.max(blame.late_until));
            self.state = State::Polling { until };
        }
    }

    /// When the application's present event ends, if under a card's costs it takes `time` more.
    fn after(&self, time: f64, fabric: &Fabric) -> f64 {
        match fabric.is_as_recorded() {
            true => self.recorded.max(self.clock),
            false => self.clock + time,
        }
    }

    /// The time for the accounts. Those of the recorded run keep to the record even where the replay
    /// is held up, as by clocks that differ between hosts.
    fn stated(&self, time: f64, fabric: &Fabric) -> f64 {
        if fabric.is_as_recorded() {
            self.recorded
        } else {
            time
        }
    }

    fn run_application(
        &mut self,
        network: &mut Network<'_>,
        observer: &mut dyn Observer,
    ) -> Result<(), Error> {
        let (now, fabric) = (self.stated(self.clock, network.fabric), network.fabric);
        if std::mem::take(&mut self.is_spinning) {
            self.ledger.leave_spin(now, observer);
        }
        self.state = State::Working { until: self.clock };
        match self.script.next_event()? {
            Event::Name(name) => self.ledger.add_name(name),
            Event::Run(time) => self.run(time, fabric),
            Event::Enter(name) => self.enter(name, 1, now)?,
            Event::Leave => self.ledger.leave(now, observer),
            Event::Mark => {
                self.ledger.forget_spins();
                self.script.pass_mark(self.blame)?;
            }
            Event::Act(action) => {
                let mut blame = self.blame;
                let waiting = self.act(action, &mut blame, network)?;
                self.ledger.charge(waiting);
                (self.blame, self.state) = (blame, State::Working { until: self.clock });
            }
            Event::Wait {
                cause,
                awaited,
                wall,
            } => self.wait(cause, awaited, wall, fabric),
            Event::Stall(wall) => {
                self.poll(wall, 0.0, fabric);
                let transfer = self.stated(now, fabric) - now;
                self.ledger.charge(Waiting {
                    transfer,
                    ..Waiting::default()
                });
            }
            Event::Poll(wall) => self.poll(wall, fabric.poll, fabric),
            Event::Spin { name, calls, wall } => {
                self.enter(name, calls, now)?;
                self.poll(wall, fabric.poll, fabric);
                self.is_spinning = true;
            }
            Event::Untimed { name, calls, wall } => {
                let added = self.ledger.add_untimed(name, calls, seconds(wall));
                added.ok_or_else(|| self.script.damaged())?;
            }
            Event::Mapped {
                peer,
                are_loads,
                operations,
                bytes,
            } => {
                let (own, peer) = (self.number, peer as usize);
                let pair = if are_loads { (peer, own) } else { (own, peer) };
                if own != peer {
                    network.count(pair, operations, bytes);
                }
            }
            Event::Finalize => {
                self.ledger.finalize(now, observer);
                self.state = State::Finalized;
            }
            Event::Begin(_) | Event::Step(_) | Event::End(_) => return Err(self.script.damaged()),
        }
        Ok(())
    }

    fn enter(&mut self, name: u32, count: u64, now: f64) -> Result<(), Error> {
        self.blame = Blame::since(now);
        let entered = self.ledger.enter(name, count, now);
        entered.ok_or_else(|| self.script.damaged())
    }

    fn run(&mut self, time: Time, fabric: &Fabric) {
        self.recorded += seconds(time.wall);
        let until = self.after(seconds(time.wall.saturating_sub(time.excluded)), fabric);
        if !self.ledger.is_in_call() {
            self.blame = Blame::since(until);
        }
        self.state = State::Working { until };
    }

    fn poll(&mut self, wall: Nanos, cost: f64, fabric: &Fabric) {
        self.recorded += seconds(wall);
        let until = self.after(if self.inbox.is_polled() { cost } else { 0.0 }, fabric);
        self.state = State::Polling { until };
    }

    fn wait(&mut self, cause: Cause, awaited: Awaited, wall: Nanos, fabric: &Fabric) {
        let since = self.stated(self.clock, fabric);
        self.recorded += seconds(wall);
        let (end, until) = (self.stated(since, fabric), self.after(0.0, fabric));
        if !self.script.has_happened(cause) {
            self.state = State::Waiting {
                cause,
                awaited,
                since,
            };
            return;
        }
        (self.ledger).charge_wait((since, end), awaited, self.step_blame);
        if end > since {
            self.state = State::Polling { until };
        }
    }

    /// Returns what the core spent on it.
    fn act(
        &mut self,
        action: Action,
        blame: &mut Blame,
        network: &mut Network<'_>,
    ) -> Result<Waiting, Error> {
        let post = Post {
            rank: self.number,
            time: self.clock,
            blame: *blame,
            burst: self.burst,
        };
        self.burst += u32::from(!matches!(action, Action::Register { .. }));
        let (fabric, mut spent) = (network.fabric, Waiting::default());
        match action {
            Action::Packet {
                to,
                number,
                purpose,
                len,
            } => {
                spent.transfer = network.send(post, (to as usize, number), purpose, len)?;
            }
            Action::Operation(operation, completion) => {
                self.script.expect(completion);
                spent.transfer = network.start(post, operation, completion)?;
            }
            Action::Register { wall, .. } if fabric.is_as_recorded() => {
                spent.registration = seconds(wall)
            }
            Action::Register { len, .. } => spent.registration = fabric.registration(len),
        }
        blame.registration += spent.registration;
        self.spend(spent.transfer + spent.registration, fabric);
        Ok(spent)
    }
}
