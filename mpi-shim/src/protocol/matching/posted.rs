//! The queue of posted receives.

use super::queue::{Position, Queue};
use super::recent::Recent;
use super::wildcards::{CLASSES, class, widened};
use crate::base::Envelope;

/// Looking at this many receives in turn is quicker than indexing them.
const NEAR: usize = 16;

/// Receives that wait for messages. Each is a small number.
#[derive(Debug)]
pub struct Posted<T> {
    /// The newest, for as long as messages find their receives near the front.
    recent: Recent<T>,
    /// Those that are older than all of `recent`.
    filed: Queue<T, 1>,
    /// How many of `filed` are in each class.
    classes: [usize; CLASSES],
    /// Where each receive was last filed, by its number.
    positions: Vec<Position>,
}

impl<T: Copy + Default> Default for Posted<T> {
    fn default() -> Self {
        Self {
            recent: Recent::default(),
            filed: Queue::default(),
            classes: [0; CLASSES],
            positions: Vec::new(),
        }
    }
}

impl<T: Copy + Into<u32>> Posted<T> {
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
    pub fn cancel(&mut self, receive: T) -> bool {
        self.file_recent();
        let position = self.positions.get(receive.into() as usize).copied();
        let filed = |position| self.filed.get(position).map(|(_, &other)| other.into());
        let found = position.filter(|&position| filed(position) == Some(receive.into()));
        found.map(|position| self.remove(position)).is_some()
    }

    #[inline(never)]
    fn file_recent(&mut self) {
        while let Some(pattern) = self.recent.pattern(0) {
            self.classes[class(pattern)] += 1;
            let receive = self.recent.remove(0);
            let (position, number) = (self.filed.push(pattern, receive), receive.into() as usize);
            if number >= self.positions.len() {
                self.positions.resize(number + 1, position);
            }
            self.positions[number] = position;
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
                && let Some(found) = self.filed.find(0, widened(message, class))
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
        self.classes[class(pattern)] -= 1;
        receive
    }
}
