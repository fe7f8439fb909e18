//! Deadlines for work inside the test's own process.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{panic, thread};

/// Runs `work` on a thread of the same name and returns its result. Panics if it takes longer
/// than `seconds`, and then leaves the thread behind until the process ends.
#[track_caller]
pub fn within<T: Send + 'static>(seconds: u64, work: impl FnOnce() -> T + Send + 'static) -> T {
    let (alive, watcher) = mpsc::channel::<()>();
    let name = thread::current().name().unwrap_or("test").to_owned();
    let worker = thread::Builder::new().name(name).spawn(move || {
        let _alive = alive;
        work()
    });
    let worker = worker.expect("cannot start a thread");
    let outcome = watcher.recv_timeout(Duration::from_secs(seconds));
    assert!(
        outcome != Err(RecvTimeoutError::Timeout),
        "still running after {seconds} s"
    );
    worker
        .join()
        .unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Calls `attempt` until it gives a value. Panics, naming `what`, after `seconds`.
#[track_caller]
pub fn until<T>(seconds: u64, what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    match retry(seconds, attempt) {
        Some(value) => value,
        None => panic!("waited {seconds} s for {what}"),
    }
}

/// Calls `attempt` until it gives a value or time is up, with pauses that grow to 5 ms.
pub(crate) fn retry<T>(seconds: u64, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        match attempt() {
            Some(value) => return Some(value),
            None if waited.as_secs() >= seconds => return None,
            None => thread::sleep((waited / 8).min(Duration::from_millis(5))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "still running after 0 s")]
    fn a_closure_that_hangs_fails() {
        within(0, || thread::sleep(Duration::from_secs(60)));
    }

    #[test]
    #[should_panic(expected = "the closure's own message")]
    fn a_closure_keeps_its_panic() {
        within(60, || panic!("the closure's own message"));
    }
}
