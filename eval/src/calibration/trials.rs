//! The first rank's trials, each of which takes a few milliseconds unless the fabric is slower.

use std::time::{Duration, Instant};

use anyhow::Result;
use cards::Verb;
use verbs::{Access, Locality};

use super::endpoint::{DEPTH, Endpoint, is_answered};
use super::responder::Role;
use super::samples::{Point, RoundTrips, Series};

/// The shortest message: a WRITE's stamp, or an atomic's word.
pub const SHORTEST: usize = size_of::<u64>();
/// How long a trial repeats itself, and how often at most.
const SLICE: Duration = Duration::from_millis(4);
const MOST_REPEATS: u32 = 200;
/// Long enough for the responder to fall asleep.
const PAUSE: Duration = Duration::from_micros(200);
/// Longer than `soft0` takes to notice that its program has stopped polling, which is two ticks.
const SETTLED: Duration = Duration::from_millis(12);
/// The longest bursts, which never wait for an answer to make room: in the send queue, or among
/// the 16 READs that a connection has in flight.
const BURST: u32 = DEPTH / 2;
const BURST_OF_READS: u32 = 16;

/// One request and its answer.
struct Exchange {
    whole: Duration,
    posting: Duration,
    /// In the polls that took the answer in.
    working: Duration,
}

pub struct Leader<'a> {
    endpoint: &'a mut Endpoint,
    /// How long the last order took to be answered.
    round_trip: Duration,
    stamp: u64,
}

impl<'a> Leader<'a> {
    pub fn new(endpoint: &'a mut Endpoint) -> Self {
        Self {
            endpoint,
            round_trip: Duration::ZERO,
            stamp: 0,
        }
    }

    pub fn longest(&self, verb: Verb) -> usize {
        self.endpoint.longest(verb)
    }

    pub fn needs_peer_cpu(&self) -> bool {
        let device = self.endpoint.pd().device();
        device.path_properties(Locality::OtherHost).needs_peer_cpu
    }

    /// Gives the responder its next role, and returns how long its polls worked in the last.
    pub fn order(&mut self, role: Role) -> Result<Duration> {
        let (start, mut answer) = (Instant::now(), None);
        self.endpoint.send_note(role.to_note())?;
        self.endpoint.wait(|it| {
            answer = it.note.take();
            answer.is_some()
        })?;
        (self.round_trip, self.endpoint.arrivals) = (start.elapsed(), 0);
        Ok(Duration::from_nanos(answer.map_or(0, |it| it[0].into())))
    }

    pub fn time_idle_polls(&mut self) -> Result<Duration> {
        self.order(Role::TimePolls)?;
        self.endpoint.time_idle_polls()
    }

    /// Gives `None` for a datagram that seems to be lost.
    fn exchange(&mut self, verb: Verb, bytes: usize) -> Result<Option<Exchange>> {
        let endpoint = &mut *self.endpoint;
        if verb == Verb::Write {
            self.stamp += 1;
            endpoint.take_stamp();
            endpoint.stamp(bytes, self.stamp);
        }
        let patience = 10 * (self.round_trip + SLICE);
        let (start, mut is_lost) = (Instant::now(), false);
        let posting = endpoint.post(verb, bytes)?;
        (endpoint.arrivals, endpoint.working) = (0, Duration::ZERO);
        endpoint.wait(|it| match verb {
            Verb::Send => it.arrivals > 0,
            Verb::Write => it.take_stamp() == Some(self.stamp),
            Verb::Read | Verb::Atomic => it.has_completed(verb),
            Verb::Datagram => {
                is_lost = it.arrivals == 0 && start.elapsed() > patience;
                it.arrivals > 0 || is_lost
            }
        })?;
        Ok((!is_lost).then(|| Exchange {
            whole: start.elapsed(),
            posting,
            working: endpoint.working,
        }))
    }

    /// Times requests that are alone on the fabric.
    pub fn time_alone(&mut self, point: &mut Point) -> Result<()> {
        let (verb, bytes) = (point.verb, point.bytes);
        self.order(match is_answered(verb) {
            true => Role::Poll,
            false => Role::Echo(verb, bytes),
        })?;
        let repeats = repeat(|| {
            match self.exchange(verb, bytes)? {
                Some(it) if is_answered(verb) => {
                    point.latency.push(it.whole);
                    point.overhead.push(it.posting + it.working);
                }
                // The echo costs this rank what the message cost the other.
                Some(it) => {
                    point.latency.push(it.whole / 2);
                    point.overhead.push(it.posting);
                    point.peer_overhead.push(it.working);
                }
                None => {}
            }
            Ok(())
        })?;
        let served = self.order(Role::Poll)?;
        if is_answered(verb) {
            point.peer_overhead.push(served / repeats);
        }
        Ok(())
    }

    /// Times a burst against a single request, which leaves out the latency.
    pub fn time_stream(&mut self, point: &mut Point) -> Result<()> {
        let (verb, bytes) = (point.verb, point.bytes);
        let most = if is_answered(verb) {
            BURST_OF_READS
        } else {
            BURST
        };
        // The latency is an upper bound on the gap, which serves until that is known.
        let mut known = [point.gap(), point.latency.median()].into_iter();
        let gap = known.find(|&time| time > 0.0).unwrap_or(1.0);
        let length = ((SLICE.as_secs_f64() / gap) as u32).clamp(4, most);
        repeat(|| {
            point.single.push(self.time_burst(verb, bytes, 1)?);
            point
                .bursts
                .push((length, self.time_burst(verb, bytes, length)?));
            Ok(())
        })
        .map(drop)
    }

    fn time_burst(&mut self, verb: Verb, bytes: usize, length: u32) -> Result<Duration> {
        let start = Instant::now();
        (0..length).try_for_each(|_| self.endpoint.post(verb, bytes).map(drop))?;
        self.endpoint.wait(|it| match verb {
            Verb::Send | Verb::Write => true,
            // A card need not keep an order behind the requests of another queue pair.
            _ => it.has_completed(verb),
        })?;
        if !is_answered(verb) {
            self.order(Role::Poll)?;
        }
        Ok(start.elapsed())
    }

    /// Times SENDs to a responder that polls, and to one that sleeps.
    pub fn time_wakeup(&mut self, times: &mut RoundTrips) -> Result<()> {
        for (role, series) in [
            (Role::Echo(Verb::Send, SHORTEST), &mut times.polling),
            (Role::EchoAsleep(SHORTEST), &mut times.sleeping),
        ] {
            self.order(role)?;
            self.time_apart(Verb::Send, series)?;
        }
        Ok(())
    }

    /// Times READs from a responder that polls, and from one that computes.
    pub fn time_service(&mut self, times: &mut RoundTrips) -> Result<()> {
        self.order(Role::Poll)?;
        self.time_apart(Verb::Read, &mut times.read)?;
        // The device's clock must not tick in step with the trial.
        self.pause(PAUSE * fastrand::u32(..32))?;
        self.order(Role::Compute(SETTLED + 2 * SLICE + 4 * self.round_trip))?;
        let start = Instant::now();
        self.time_one(Verb::Read, &mut times.first_read)?;
        self.pause(SETTLED.saturating_sub(start.elapsed()))?;
        self.time_apart(Verb::Read, &mut times.later_read)
    }

    fn time_apart(&mut self, verb: Verb, series: &mut Series) -> Result<()> {
        repeat(|| {
            self.pause(PAUSE)?;
            self.time_one(verb, series)
        })
        .map(drop)
    }

    fn time_one(&mut self, verb: Verb, series: &mut Series) -> Result<()> {
        let exchange = self.exchange(verb, SHORTEST)?;
        exchange.inspect(|it| series.push(it.whole));
        Ok(())
    }

    fn pause(&mut self, time: Duration) -> Result<()> {
        let start = Instant::now();
        self.endpoint.wait(|_| start.elapsed() >= time)
    }

    /// Times the registration and deregistration of `bytes` of a program's own memory.
    pub fn time_registration(&mut self, bytes: usize, series: &mut Series) -> Result<()> {
        let (pd, mut memory) = (self.endpoint.pd(), vec![1_u8; bytes]);
        let access = Access::LOCAL_WRITE | Access::REMOTE_READ | Access::REMOTE_WRITE;
        repeat(|| {
            let start = Instant::now();
            // SAFETY: no request or peer learns the keys, and no reference to the memory is made meanwhile.
            let region = unsafe { pd.register(memory.as_mut_ptr(), bytes, access) }?;
            region.deregister()?;
            series.push(start.elapsed());
            Ok(())
        })
        .map(drop)
    }
}

/// Takes a `step` once, and again until a slice has passed. Returns how often.
fn repeat(mut step: impl FnMut() -> Result<()>) -> Result<u32> {
    let (start, mut count) = (Instant::now(), 0);
    while count == 0 || (count < MOST_REPEATS && start.elapsed() < SLICE) {
        step()?;
        count += 1;
    }
    Ok(count)
}
