//! The lock on the checker's queues, and the thread that keeps them moving while the program makes no call.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use provider::{Error, Result};
use settings::Check;

use crate::buffer::CopyBytes;
use crate::inspector::Inspector;
use crate::queues::Queues;
use crate::regions::Regions;

pub struct Shared {
    pub regions: Arc<Regions>,
    pub timer: OnceLock<Thread>,
    process: u32,
    /// Held while waiting for `state`, so that a thread that polls in a loop cannot starve another.
    turnstile: Mutex<()>,
    /// Locked before the device's own locks.
    state: Mutex<State>,
    is_stopped: AtomicBool,
}

struct State {
    queues: Queues,
    /// When the thread will next wake by itself.
    alarm: Option<Instant>,
}

impl Shared {
    pub fn new(rules: Check, copy: CopyBytes) -> Self {
        let regions = Arc::new(Regions::new(rules, copy));
        let queues = Queues::new(Inspector::new(rules, regions.clone()));
        Self {
            regions,
            timer: OnceLock::new(),
            process: std::process::id(),
            turnstile: Mutex::new(()),
            state: Mutex::new(State {
                queues,
                alarm: None,
            }),
            is_stopped: false.into(),
        }
    }

    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// Runs `work` on the queues. Fails in a forked child, which may have inherited the lock while it was held.
    pub fn with<T>(&self, work: impl FnOnce(&mut Queues) -> T) -> Result<T> {
        if self.is_inherited() {
            let reason =
                "soft0 was opened before a fork, and only the parent can use it; open it again";
            return Err(Error::new(libc::EBADF, reason));
        }
        Ok(self.locked(|state| {
            let outcome = work(&mut state.queues);
            if let Some(due) = state.queues.next_due()
                && state.alarm.is_none_or(|alarm| due < alarm)
            {
                state.alarm = Some(due);
                self.timer.get().inspect(|timer| timer.unpark());
            }
            outcome
        }))
    }

    fn locked<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let turn = self.turnstile.lock();
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        drop(turn);
        work(&mut state)
    }

    pub fn serve(&self) {
        while !self.is_stopped.load(Relaxed) {
            let alarm = self.locked(|state| {
                state.queues.advance();
                state.alarm = state.queues.next_due();
                state.alarm
            });
            match alarm {
                Some(alarm) => thread::park_timeout(alarm - Instant::now()),
                None => thread::park(),
            }
        }
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
        self.timer.get().inspect(|timer| timer.unpark());
    }

    pub fn flush(&self) {
        // At exit, the lock may be held by the very thread that a signal has interrupted.
        let start = Instant::now();
        while !self.is_inherited() && start.elapsed() < Duration::from_secs(1) {
            match self.state.try_lock() {
                Ok(mut state) => return state.queues.release_all(),
                Err(_) => thread::yield_now(),
            }
        }
    }
}
