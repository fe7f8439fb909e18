//! What the safe API adds to posting and polling, against the raw calls, on `FARSIDE_DEVICE`.
//!
//! Each step is a function of its own, so that callgrind can count its instructions. With
//! `ROUNDS=n` set, each benchmark runs `n` times, and the least time of each post is printed. On a
//! clock that ticks once an instruction, that counts the kernel's instructions too.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use criterion::Criterion;
use verbs::raw::{self, Segment};
use verbs::{Access, Buffer, CompletionQueue, QueuePair, RemoteBuffer};

const LEN: usize = 8;

#[inline(never)]
fn safe_write(qp: &QueuePair, source: Buffer, target: RemoteBuffer) {
    qp.write(1, source, target).unwrap();
}

#[inline(never)]
fn safe_send_inline(qp: &QueuePair, source: &[u8]) {
    qp.send(1, source).unwrap();
}

#[inline(never)]
fn safe_recv(qp: &QueuePair, sink: Buffer) {
    qp.recv(1, sink).unwrap();
}

#[inline(never)]
fn safe_poll(cq: &mut CompletionQueue) -> Option<Buffer> {
    loop {
        if let Some(completion) = cq.poll().unwrap() {
            assert!(completion.is_ok());
            return completion.into_buffer();
        }
    }
}

#[inline(never)]
fn raw_write(qp: &QueuePair, source: &Buffer, target: RemoteBuffer) {
    let source = [Segment::new(
        source.as_ptr(),
        LEN as u32,
        source.local_key(),
    )];
    let request = raw::Request::write(&source, target.address, target.key);
    // SAFETY: the queues take only raw requests, and each is polled before its buffer is used.
    unsafe { qp.post_raw(&mut [request.id(1)]) }.unwrap();
}

#[inline(never)]
fn raw_send_inline(qp: &QueuePair, source: &[u8]) {
    let source = [Segment::unregistered(source)];
    // SAFETY: as in `raw_write`.
    unsafe { qp.post_raw(&mut [raw::Request::send(&source).inline().id(1)]) }.unwrap();
}

#[inline(never)]
fn raw_recv(qp: &QueuePair, sink: &Buffer) {
    let sink = [Segment::new(sink.as_ptr(), LEN as u32, sink.local_key())];
    // SAFETY: as in `raw_write`.
    unsafe { qp.recv_raw(&mut [raw::Receive::new(1, &sink)]) }.unwrap();
}

#[inline(never)]
fn raw_poll(cq: &CompletionQueue) {
    let mut space = [MaybeUninit::uninit(); 16];
    loop {
        // SAFETY: the queue has only raw requests.
        if let [completion] = unsafe { cq.poll_raw(&mut space) }.unwrap() {
            return assert!(completion.is_ok());
        }
    }
}

/// The least time that each step has taken, or `None` while Criterion times whole rounds.
struct Least(Option<RefCell<BTreeMap<&'static str, Duration>>>);

impl Least {
    #[inline(always)]
    fn time(&self, name: &'static str, step: impl FnOnce()) {
        let started = self.0.as_ref().map(|times| (times, Instant::now()));
        step();
        if let Some((times, start)) = started {
            let (time, mut times) = (start.elapsed(), times.borrow_mut());
            let least = times.entry(name).or_insert(time);
            *least = time.min(*least);
        }
    }

    /// Prints each time, less that of reading the clock.
    fn print(self) {
        (0..1000).for_each(|_| self.time("nothing", || {}));
        let mut times = self.0.unwrap_or_default().into_inner();
        let clock = times.remove("nothing").unwrap_or_default();
        for (name, time) in times {
            println!("{name}: {} ns", time.saturating_sub(clock).as_nanos());
        }
    }
}

fn main() -> verbs::Result<()> {
    let rounds = std::env::var("ROUNDS").ok();
    let rounds = rounds.map(|rounds| rounds.parse().expect("ROUNDS is not a number"));
    let least = Least(rounds.map(|_| RefCell::default()));
    let mut criterion = Criterion::default().configure_from_args();
    let mut measure = |name: &str, round: &mut dyn FnMut()| match rounds {
        Some(rounds) => (0..rounds).for_each(|_: u64| round()),
        None => drop(criterion.bench_function(name, |bencher| bencher.iter(&mut *round))),
    };

    let (mut a, mut b) = verbs::pair()?;
    let exposed = b.pd.allocate_exposed(LEN, Access::REMOTE_WRITE)?;
    let (mut source, mut sink) = (Some(a.pd.allocate(LEN)?), Some(b.pd.allocate(LEN)?));
    measure("write/safe", &mut || {
        least.time("write/safe", || {
            safe_write(&a.qp, source.take().unwrap(), exposed.remote())
        });
        source = safe_poll(&mut a.cq);
    });
    measure("send/safe", &mut || {
        least.time("recv/safe", || safe_recv(&b.qp, sink.take().unwrap()));
        least.time("send/safe", || safe_send_inline(&a.qp, &[0; LEN]));
        sink = safe_poll(&mut b.cq);
        safe_poll(&mut a.cq);
    });

    let (a, b) = verbs::pair()?;
    let exposed = b.pd.allocate_exposed(LEN, Access::REMOTE_WRITE)?;
    let (source, sink) = (a.pd.allocate(LEN)?, b.pd.allocate(LEN)?);
    measure("write/raw", &mut || {
        least.time("write/raw", || raw_write(&a.qp, &source, exposed.remote()));
        raw_poll(&a.cq);
    });
    measure("send/raw", &mut || {
        least.time("recv/raw", || raw_recv(&b.qp, &sink));
        least.time("send/raw", || raw_send_inline(&a.qp, &[0; LEN]));
        raw_poll(&b.cq);
        raw_poll(&a.cq);
    });
    least.print();
    Ok(())
}
