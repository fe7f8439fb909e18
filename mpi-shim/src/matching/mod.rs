//! Pairs messages with receives in MPI's order, in amortized constant time at any depth.

mod queue;
mod recent;
#[cfg(test)]
mod tests;

pub use queue::Position;
use queue::Queue;
use recent::Recent;

use crate::engine::{Envelope, Tag, WorldRank};

/// A receive names its source or not, and its tag or not.
const CLASSES: usize = 4;
/// Looking at this many receives in turn is quicker than indexing them.
const NEAR: usize = 16;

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
    /// The newest, for as long as messages find their receives near the front.
    recent: Recent<T>,
    /// Those that are older than all of `recent`.
    filed: Queue<T, 1>,
    /// How many of `filed` are in each class.
    classes: [usize; CLASSES],
}

impl<T: Copy + Default> Default for Posted<T> {
    fn default() -> Self {
        Self {
            recent: Recent::default(),
            filed: Queue::default(),
            classes: [0; CLASSES],
        }
    }
}

impl<T: Copy + PartialEq> Posted<T> {
    /// Adds a receive after all others.
    #[inline(always)]
    pub fn push(&mut self, pattern: Envelope, receive: T) {
        // Deep queues are indexed as they are posted, so that no arrival indexes many.
        if self.recent.is_full() {
            self.file_recent();
        }
        self.recent.push(pattern, receive);
    }

    /// Removes the oldest receive that accepts `message`.
    #[inline(always)]
    pub fn take(&mut self, message: Envelope) -> Option<T> {
        if self.filed.len() == 0 && self.recent.pattern(0)?.accepts(message) {
            return Some(self.recent.remove(0));
        }
        self.take_behind(message)
    }

    /// Removes `receive`, and says whether it was still there.
    pub fn cancel(&mut self, pattern: Envelope, receive: &T) -> bool {
        self.file_recent();
        let found = self.filed.find(0, pattern, |other| other == receive);
        found.map(|position| self.remove(position)).is_some()
    }

    #[inline(never)]
    fn file_recent(&mut self) {
        while let Some(pattern) = self.recent.pattern(0) {
            self.classes[pattern.class()] += 1;
            self.filed.push(pattern, self.recent.remove(0));
        }
        self.filed.catch_up(0);
    }

    #[inline(never)]
    fn take_behind(&mut self, message: Envelope) -> Option<T> {
        if let Some(receive) = self.take_filed(message) {
            return Some(receive);
        }
        let mut near = (0..NEAR).map_while(|place| self.recent.pattern(place));
        if let Some(place) = near.position(|pattern| pattern.accepts(message)) {
            return Some(self.recent.remove(place));
        } else if self.recent.pattern(NEAR).is_none() {
            return None;
        }
        self.file_recent();
        self.take_filed(message)
    }

    #[inline(always)]
    fn take_filed(&mut self, message: Envelope) -> Option<T> {
        if self.classes[0] != self.filed.len() {
            return self.search(message).map(|position| self.remove(position));
        }
        let receive = self.filed.take_oldest(message)?;
        self.classes[0] -= 1;
        Some(receive)
    }

    /// Each class has one pattern that accepts the message. The oldest receive of those wins.
    #[inline(never)]
    fn search(&mut self, message: Envelope) -> Option<Position> {
        let mut best = None;
        for class in 0..CLASSES {
            if self.classes[class] != 0
                && let Some(found) = self.filed.find(0, message.widened(class), |_| true)
                && best.is_none_or(|best| self.filed.age(found) < self.filed.age(best))
            {
                best = Some(found);
            }
        }
        best
    }

    #[inline]
    fn remove(&mut self, position: Position) -> T {
        let (pattern, receive) = self.filed.remove(position);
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
