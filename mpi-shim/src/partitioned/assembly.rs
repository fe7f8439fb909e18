//! Fills a receiver's partitions from the sender's, which may be cut differently.
#![forbid(unsafe_code)]

use super::partitions::{Partitions, index_of};
use super::wire::{Greeting, Run};
use crate::engine::LentMut;
use crate::error::Result;
use crate::staging::Staging;

pub(super) struct Assembly {
    partitions: Partitions,
    /// Where data lands if the buffer has gaps. Each partition is unpacked once it is whole.
    packed: Option<Staging>,
    /// How much each partition lacks, in the measure of [`Assembly::lengths`].
    missing: Vec<usize>,
}

impl Assembly {
    pub fn new(partitions: Partitions) -> Result<Self> {
        let all = partitions.all();
        let packed = all
            .contiguous()
            .is_none()
            .then(|| Staging::new(all.bytes()));
        Ok(Self {
            packed: packed.transpose()?,
            missing: vec![0; partitions.count],
            partitions,
        })
    }

    /// Forgets what has arrived, and returns how many bytes fit.
    pub fn restart(&mut self) -> usize {
        self.missing.fill(usize::MAX);
        self.partitions.all().bytes()
    }

    /// The length of one of the sender's partitions, and of one of these. They are in bytes, unless
    /// these are empty: then each stands for its share of the sender's.
    fn lengths(&self, sender: Greeting) -> (usize, usize) {
        match self.partitions.each() {
            0 => (self.partitions.count, sender.partitions),
            each => (sender.each, each),
        }
    }

    /// Works out what each partition gets. That is less than it holds only if the message is short.
    pub fn expect(&mut self, sender: Greeting) {
        let (theirs, ours) = self.lengths(sender);
        let total = theirs * sender.partitions;
        for (index, missing) in self.missing.iter_mut().enumerate() {
            *missing = total.saturating_sub(index * ours).min(ours);
        }
    }

    /// Where as much of `run` as fits should land.
    pub fn room(&self, run: Run, sender: Greeting) -> LentMut<'_> {
        let all = self.packed.as_ref().map(Staging::bytes);
        let all = all.or(self.partitions.all().contiguous());
        let span = run.span(sender.each);
        all.map_or(LentMut::EMPTY, |all| all.skip(span.start).first(span.len()))
    }

    /// Notes that `run` has landed.
    pub fn note_arrival(&mut self, run: Run, sender: Greeting) {
        let (theirs, ours) = self.lengths(sender);
        let span = run.span(theirs);
        for index in span.start / ours..span.end.div_ceil(ours).min(self.missing.len()) {
            self.missing[index] -= span.end.min((index + 1) * ours) - span.start.max(index * ours);
            if let (0, Some(packed)) = (self.missing[index], &self.packed) {
                let sent = packed.bytes().first(sender.bytes());
                let partition = self.partitions.part(index, 1);
                partition.scatter(sent.skip(index * ours).into());
            }
        }
    }

    pub fn has_arrived(&self, partition: i32) -> Result<bool> {
        Ok(self.missing[index_of(partition, self.missing.len())?] == 0)
    }
}
