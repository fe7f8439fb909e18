//! Pairs messages with receives in MPI's order, in amortized constant time at any depth.

mod queue;
#[cfg(test)]
mod tests;

pub use queue::Position;
use queue::Queue;

use crate::engine::{Envelope, Tag, WorldRank};

/// A receive names its source or not, and its tag or not.
const CLASSES: usize = 4;
/// Receives beyond this depth are indexed as they are posted, so that no arrival indexes many.
const SHALLOW: usize = 128;

impl Envelope {
    /// Whether a receive with this envelope takes `message`.
    #[inline]
    pub fn accepts(self, message: Self) -> bool {
        self.context == message.context
            && (self.tag == message.tag || self.tag == Tag::ANY)
            && (self.peer == message.peer || self.peer == WorldRank::ANY)
    }

    /// Which wildcards it has: bit 0 for the source, and bit 1 for the tag.
    #[inline]
    fn class(self) -> usize {
        usize::from(self.peer == WorldRank::ANY) | usize::from(self.tag == Tag::ANY) << 1
    }

    /// The envelope with the wildcards of `class` added.
    #[inline]
    fn widened(self, class: usize) -> Self {
        Self {
            peer: if class & 1 == 0 {
                self.peer
            } else {
                WorldRank::ANY
            },
            tag: if class & 2 == 0 { self.tag } else { Tag::ANY },
            ..self
        }
    }
}

/// Receives that wait for messages.
#[derive(Debug)]
pub struct Posted<T> {
    /// A receive that was posted when no other was, and so is older than all of `rest`.
    oldest: Option<(Envelope, T)>,
    rest: Queue<T, 1>,
    /// How many of `rest` are in each class.
    classes: [usize; CLASSES],
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        Self {
            oldest: None,
            rest: Queue::default(),
            classes: [0; CLASSES],
        }
    }
}

impl<T: PartialEq> Posted<T> {
    /// Adds a receive after all others.
    #[inline]
    pub fn push(&mut self, pattern: Envelope, receive: T) {
        if self.oldest.is_none() && self.rest.len() == 0 {
            self.oldest = Some((pattern, receive));
        } else {
            self.push_behind(pattern, receive);
        }
    }

    /// Removes the oldest receive that accepts `message`.
    #[inline]
    pub fn take(&mut self, message: Envelope) -> Option<T> {
        match self.oldest.take_if(|(pattern, _)| pattern.accepts(message)) {
            Some((_, receive)) => Some(receive),
            None => self.take_behind(message),
        }
    }

    /// Removes `receive`, and says whether it was still there.
    pub fn cancel(&mut self, pattern: Envelope, receive: &T) -> bool {
        if self
            .oldest
            .take_if(|(_, oldest)| oldest == receive)
            .is_some()
        {
            return true;
        }
        let found = self.rest.find(0, pattern, |other| other == receive);
        found.map(|position| self.remove(position)).is_some()
    }

    fn push_behind(&mut self, pattern: Envelope, receive: T) {
        self.classes[pattern.class()] += 1;
        self.rest.push(pattern, receive);
        if self.rest.len() > SHALLOW {
            self.rest.catch_up(0);
        }
    }

    fn take_behind(&mut self, message: Envelope) -> Option<T> {
        let (head, pattern) = self.rest.head()?;
        let position = if pattern.accepts(message) {
            head
        } else {
            self.search(message)?
        };
        Some(self.remove(position))
    }

    /// Each class has one pattern that accepts the message. The oldest receive of those wins.
    #[inline(never)]
    fn search(&mut self, message: Envelope) -> Option<Position> {
        let mut best = None;
        for class in 0..CLASSES {
            if self.classes[class] != 0
                && let Some(found) = self.rest.find(0, message.widened(class), |_| true)
                && best.is_none_or(|best| self.rest.age(found) < self.rest.age(best))
            {
                best = Some(found);
            }
        }
        best
    }

    #[inline]
    fn remove(&mut self, position: Position) -> T {
        let (pattern, receive) = self.rest.remove(position);
        self.classes[pattern.class()] -= 1;
        receive
    }
}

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
    pub fn push(&mut self, envelope: Envelope, message: T) {
        self.0.push(envelope, message);
    }

    /// The oldest message that `pattern` accepts.
    #[inline]
    pub fn find(&mut self, pattern: Envelope) -> Option<Position> {
        let (head, envelope) = self.0.head()?;
        if pattern.accepts(envelope) {
            return Some(head);
        }
        self.find_where(pattern, |_| true)
    }

    /// The oldest message that both `pattern` and `accept` accept.
    #[inline(never)]
    pub fn find_where(
        &mut self,
        pattern: Envelope,
        accept: impl Fn(&T) -> bool,
    ) -> Option<Position> {
        self.0.find(pattern.class(), pattern, accept)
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
