//! How the message rate of one open `FARSIDE_DEVICE` grows from one thread to two, when each has its
//! own queue pairs and completion queues.
//!
//! A thread's peer is a queue pair of the same opening, or of a second one, which on `soft0` is as
//! another process. Each thread drives both ends, so two cores are enough. `ROUNDS` sets how many
//! windows of messages a thread sends in one measurement.

use std::sync::Barrier;
use std::time::Instant;

use verbs::{Access, Buffer, Device, Exposed, Peer, QpOptions, Request, Result};

const WINDOW: u64 = 32;
/// The best of so many measurements counts.
const TRIES: usize = 7;

struct Worker {
    sender: Peer,
    receiver: Peer,
    inboxes: Vec<Buffer>,
    target: Buffer<Exposed>,
}

/// Moves one window of messages.
type Round = fn(&mut Worker) -> Result<()>;

impl Worker {
    fn new(own: &Device, other: &Device) -> Result<Self> {
        let (sender, receiver) = verbs::pair_between(own, other, QpOptions::new)?;
        Ok(Self {
            inboxes: (receiver.pd.allocate(64 * WINDOW as usize)?)
                .into_chunks(64)
                .collect(),
            target: receiver.pd.allocate_exposed(8, Access::REMOTE_WRITE)?,
            sender,
            receiver,
        })
    }

    /// Posts a window of requests, of which the last is signalled.
    fn post<'a>(&self, request: impl Fn() -> Request<'a>) -> Result<()> {
        (1..WINDOW).try_for_each(|_| self.sender.qp.post(request().unsignalled()))?;
        Ok(self.sender.qp.post(request())?)
    }

    fn await_sender(&mut self) -> Result<()> {
        loop {
            if let Some(completion) = self.sender.cq.poll()? {
                return completion.into_result().map(drop).map_err(Into::into);
            }
            self.receiver.cq.poll()?;
        }
    }

    #[inline(never)]
    fn send(&mut self) -> Result<()> {
        for inbox in self.inboxes.drain(..) {
            self.receiver.qp.recv(0, inbox)?;
        }
        self.post(|| Request::send(&[7; 8]))?;
        while self.inboxes.len() < WINDOW as usize {
            let completion = self.receiver.cq.poll()?;
            (self.inboxes).extend(completion.and_then(|completion| completion.into_buffer()));
        }
        self.await_sender()
    }

    #[inline(never)]
    fn write(&mut self) -> Result<()> {
        let target = self.target.remote();
        self.post(|| Request::write(&[7; 8], target))?;
        self.await_sender()
    }
}

/// Millions of messages a second, of all `workers` together.
fn rate(workers: &mut [Worker], round: Round, rounds: u64) -> Result<f64> {
    let (ready, count) = (&Barrier::new(workers.len()), workers.len() as u64);
    let run = move |worker: &mut Worker| -> Result<_> {
        round(worker)?;
        ready.wait();
        let start = Instant::now();
        (0..rounds).try_for_each(|_| round(worker))?;
        Ok(start.elapsed())
    };
    let times: Result<Vec<_>> = std::thread::scope(|scope| {
        let threads: Vec<_> = workers
            .iter_mut()
            .map(|worker| scope.spawn(move || run(worker)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("a worker panicked"))
            .collect()
    });
    let slowest = times?.into_iter().max().unwrap_or_default();
    Ok((count * rounds * WINDOW) as f64 / slowest.as_secs_f64() / 1e6)
}

fn main() -> Result<()> {
    let rounds = std::env::var("ROUNDS")
        .map_or(20_000, |text| text.parse().expect("ROUNDS is not a number"));
    let (own, other) = (Device::open_default()?, Device::open_default()?);
    println!(
        "{:32}{:>10}{:>11}{:>7}",
        "Mmsg/s of 8 B", "1 thread", "2 threads", "ratio"
    );
    for (place, peer) in [("within one opening", &own), ("to another opening", &other)] {
        let mut workers = [Worker::new(&own, peer)?, Worker::new(&own, peer)?];
        for (verb, round) in [("SEND", Worker::send as Round), ("WRITE", Worker::write)] {
            let (mut one, mut two) = (0f64, 0f64);
            for _ in 0..TRIES {
                one = one.max(rate(&mut workers[..1], round, rounds)?);
                two = two.max(rate(&mut workers, round, rounds)?);
            }
            println!(
                "{:32}{one:10.2}{two:11.2}{:7.2}",
                format!("{verb} {place}"),
                two / one
            );
        }
    }
    Ok(())
}
