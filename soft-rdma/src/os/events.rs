//! Queues of events that a program can wait for with `poll`.

use std::collections::VecDeque;

use provider::Result;
use rustix::event::{EventfdFlags, eventfd};

use super::{Descriptor, Doing};

/// A descriptor that is readable from `ring` until `silence`.
pub struct Bell(pub Descriptor);

impl Bell {
    pub fn new() -> Result<Self> {
        // Blocking, as a card's descriptors are until the program says otherwise.
        let bell = eventfd(0, EventfdFlags::CLOEXEC).doing("make an event descriptor")?;
        Ok(Self(Descriptor::new(bell)))
    }

    pub fn ring(&self) {
        // An eventfd refuses a write only when its 64-bit count is full.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Blocks unless the bell has been rung.
    pub fn silence(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

/// A queue whose descriptor is readable exactly while it holds events.
pub struct EventQueue<T> {
    events: VecDeque<T>,
    bell: Bell,
}

impl<T> EventQueue<T> {
    pub fn new() -> Result<Self> {
        Ok(Self {
            events: VecDeque::new(),
            bell: Bell::new()?,
        })
    }

    pub fn fd(&self) -> i32 {
        self.bell.0.raw()
    }

    pub fn push(&mut self, event: T) {
        self.events.push_back(event);
        self.bell.ring();
    }

    pub fn pop(&mut self) -> Option<T> {
        let event = self.events.pop_front()?;
        if self.events.is_empty() {
            self.bell.silence();
        }
        Some(event)
    }

    /// Takes out the events that `wanted` picks, in order.
    pub fn extract(&mut self, wanted: impl FnMut(&T) -> bool) -> VecDeque<T> {
        let (taken, kept): (VecDeque<T>, _) = self.events.drain(..).partition(wanted);
        self.events = kept;
        if self.events.is_empty() && !taken.is_empty() {
            self.bell.silence();
        }
        taken
    }
}
