//! What is yet to happen in a replay, in order of time.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

struct Entry<T> {
    time: f64,
    /// Entries of one time come in the order in which they were added.
    number: u64,
    item: T,
}

impl<T> Ord for Entry<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.time.total_cmp(&self.time)).then(other.number.cmp(&self.number))
    }
}

impl<T> PartialOrd for Entry<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Entry<T> {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl<T> Eq for Entry<T> {}

pub struct Agenda<T> {
    entries: BinaryHeap<Entry<T>>,
    added: u64,
}

impl<T> Agenda<T> {
    pub fn new() -> Self {
        Self {
            entries: BinaryHeap::new(),
            added: 0,
        }
    }

    pub fn add(&mut self, time: f64, item: T) {
        self.added += 1;
        let number = self.added;
        self.entries.push(Entry { time, number, item });
    }

    /// The time of the first entry, or infinity.
    pub fn next_time(&self) -> f64 {
        self.entries.peek().map_or(f64::INFINITY, |it| it.time)
    }

    pub fn take(&mut self) -> Option<(f64, T)> {
        self.entries.pop().map(|it| (it.time, it.item))
    }
}
