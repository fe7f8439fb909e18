//! The memory that is attached to a rank's part of a dynamic window.

use std::collections::BTreeMap;
use std::ops::Range;

use super::allocator::Exposed;
use super::shape::Shape;
use crate::engine::RemoteAddress;
use crate::error::{Class, Error, Result};

/// By the address at which each starts.
#[derive(Default)]
pub(super) struct Attachments(BTreeMap<usize, Attachment>);

pub(super) struct Attachment {
    end: usize,
    exposed: Option<Exposed>,
}

impl Attachments {
    pub fn attach(&mut self, memory: Range<usize>, exposed: Option<Exposed>) -> Result<()> {
        let last = self.0.range(..memory.end.max(memory.start + 1)).next_back();
        if let Some((start, other)) = last.filter(|(_, other)| other.end > memory.start) {
            let message = format!(
                "the memory overlaps {start:#x}..{:#x}, which is attached",
                other.end
            );
            return Err(Error::new(Class::RmaAttach, message));
        }
        let end = memory.end;
        self.0.insert(memory.start, Attachment { end, exposed });
        Ok(())
    }

    pub fn detach(&mut self, start: usize) -> Result<Attachment> {
        let missing = || Error::new(Class::Base, format!("nothing is attached at {start:#x}"));
        self.0.remove(&start).ok_or_else(missing)
    }

    /// How WRITE and READ reach the run `target`, if they can.
    pub fn locate(&self, target: Shape) -> Option<RemoteAddress> {
        let (start, attachment) = self.covering(target.bounds()?)?;
        let offset = (target.start - start) as u64;
        Some(attachment.exposed.as_ref()?.start.offset(offset))
    }

    /// Checks that every block of `target` is attached; the gaps between them need not be.
    pub fn check(&self, target: Shape) -> Result<()> {
        if target.bounds().is_some_and(|bounds| self.contain(bounds)) {
            return Ok(());
        }
        match target.blocks().find(|block| !self.contain(block.clone())) {
            Some(Range { start, end }) => {
                let message = format!("the target has not attached all of {start:#x}..{end:#x}");
                Err(Error::new(Class::RmaRange, message))
            }
            None => Ok(()),
        }
    }

    fn contain(&self, bytes: Range<usize>) -> bool {
        let mut next = bytes.start;
        while let Some((_, attachment)) = self.covering(next..next.saturating_add(1)) {
            next = attachment.end;
            if next >= bytes.end {
                return bytes.start <= bytes.end;
            }
        }
        false
    }

    fn covering(&self, bytes: Range<usize>) -> Option<(usize, &Attachment)> {
        let (&start, attachment) = self.0.range(..=bytes.start).next_back()?;
        (bytes.start < attachment.end && bytes.end <= attachment.end).then_some((start, attachment))
    }
}
