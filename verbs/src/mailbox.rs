//! Events that the library has read for its own purposes, kept for the program.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, OnceLock};

use crate::epoll::{self, Epoll};
use crate::sync::lock;

/// Stands in front of a device's queue of events. They come out in their order, whoever has read them.
pub(crate) struct Mailbox<T> {
    kept: Mutex<VecDeque<T>>,
    /// Made when the program first asks for a descriptor, as most never do.
    bell: OnceLock<Bell>,
}

struct Bell {
    /// Readable while events are kept.
    counter: File,
    /// That, and the device's descriptor.
    either: Epoll,
}

impl<T> Default for Mailbox<T> {
    fn default() -> Self {
        Self {
            kept: Mutex::default(),
            bell: OnceLock::new(),
        }
    }
}

impl<T> Mailbox<T> {
    /// Keeps all the events that `read` gives.
    pub fn fill<E>(&self, mut read: impl FnMut() -> Result<Option<T>, E>) -> Result<(), E> {
        self.change(|kept| {
            while let Some(event) = read()? {
                kept.push_back(event);
            }
            Ok(())
        })
    }

    /// The oldest event that is kept, or else what `read` gives.
    pub fn take<E>(&self, read: impl FnOnce() -> Result<Option<T>, E>) -> Result<Option<T>, E> {
        self.change(|kept| kept.pop_front().map_or_else(read, |event| Ok(Some(event))))
    }

    pub fn change<R>(&self, change: impl FnOnce(&mut VecDeque<T>) -> R) -> R {
        let mut kept = lock(&self.kept);
        let was_empty = kept.is_empty();
        let outcome = change(&mut kept);
        if let Some(bell) = self.bell.get().filter(|_| kept.is_empty() != was_empty) {
            bell.set(was_empty);
        }
        outcome
    }

    /// A descriptor that is readable while events are kept or `source`, which is always the same, is readable.
    pub fn fd<'a>(&'a self, source: BorrowedFd<'a>) -> BorrowedFd<'a> {
        let kept = lock(&self.kept);
        if self.bell.get().is_none() {
            match Bell::new(source) {
                Ok(bell) => self.bell.get_or_init(|| bell).set(!kept.is_empty()),
                Err(error) => runtime::error!(
                    "a wait for events may miss those that a completion queue has seen: {error}{}",
                    runtime::limit_advice(error.raw_os_error().unwrap_or(0))
                ),
            }
        }
        self.bell.get().map_or(source, |bell| bell.either.as_fd())
    }
}

impl Bell {
    fn new(source: BorrowedFd<'_>) -> io::Result<Self> {
        let flags = libc::EFD_CLOEXEC | libc::EFD_NONBLOCK;
        // SAFETY: the descriptor is new.
        let counter = File::from(unsafe { epoll::own(libc::eventfd(0, flags)) }?);
        let either = Epoll::new()?;
        either.add(counter.as_fd(), 0)?;
        either.add(source, 0)?;
        Ok(Self { counter, either })
    }

    fn set(&self, is_readable: bool) {
        // The only failure is that it is empty already.
        let _ = match is_readable {
            true => (&self.counter).write(&1_u64.to_ne_bytes()),
            false => (&self.counter).read(&mut [0; 8]),
        };
    }
}
