//! The queue of unexpected messages.

use super::queue::{Position, Queue};
use super::wildcards::{CLASSES, class};
use crate::base::Envelope;

/// Messages that wait for receives.
#[derive(Debug)]
pub struct Unexpected<T>(Queue<T, CLASSES>);

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self(Queue::default())
    }
}

impl<T> Unexpected<T> {
    /// Adds a message after all others.
    #[inline]
    pub fn push(&mut self, envelope: Envelope, message: T) -> Position {
        self.0.push(envelope, message)
    }

    /// Whether no message waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.len() == 0
    }

    /// The oldest message that `pattern` accepts.
    #[inline]
    pub fn find(&mut self, pattern: Envelope) -> Option<Position> {
        let (head, envelope) = self.0.head()?;
        if pattern.accepts(envelope) {
            return Some(head);
        }
        self.0.find(class(pattern), pattern)
    }

    /// The message at `position`.
    pub fn get(&self, position: Position) -> Option<(Envelope, &T)> {
        self.0.get(position)
    }

    /// Takes out the message at `position`.
    #[inline]
    pub fn remove(&mut self, position: Position) -> (Envelope, T) {
        self.0.remove(position)
    }
}
