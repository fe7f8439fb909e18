//! One rank's part of a window, as a process that has it mapped sees it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr;
use std::sync::{Arc, Mutex};

use super::locked;
use super::locks::{Control, Locks};
use super::span::Span;
use super::update::Update;
use super::words::Words;
use crate::engine::{Memory, RemoteAddress};
use crate::{Class, Error, Result};

/// Bytes that peers can reach with WRITE and READ.
pub(super) struct Exposed {
    pub start: RemoteAddress,
    /// Keeps the key valid.
    pub _memory: Arc<Memory>,
}

/// Memory attached to a dynamic window.
struct Attachment {
    end: usize,
    exposed: Option<Exposed>,
}

enum Extent {
    /// Offsets count from `base`.
    Fixed { base: usize, len: usize },
    /// Offsets are addresses. The key is where each attachment starts.
    Dynamic(Mutex<BTreeMap<usize, Attachment>>),
}

pub(super) struct Segment {
    extent: Extent,
    /// The address of its [`Control`].
    control: usize,
    /// Whether its memory may change under any operation, and so takes nothing but racing copies
    /// and atomics.
    pub may_conflict: bool,
    _owner: Box<dyn Send + Sync>,
}

impl Segment {
    /// The bytes `memory`; or with `None`, the segment of a dynamic window.
    ///
    /// # Safety
    /// `memory` is valid while operations reach it. `control` is a zeroed [`Control`] that lives
    /// as long as `owner`.
    pub unsafe fn new(
        memory: Option<Range<usize>>,
        control: usize,
        may_conflict: bool,
        owner: impl Send + Sync + 'static,
    ) -> Arc<Self> {
        let extent = match memory {
            Some(memory) => Extent::Fixed {
                base: memory.start,
                len: memory.len(),
            },
            None => Extent::Dynamic(Mutex::default()),
        };
        Arc::new(Self {
            extent,
            control,
            may_conflict,
            _owner: Box::new(owner),
        })
    }

    /// The address that offsets count from.
    #[inline]
    pub fn base(&self) -> usize {
        match self.extent {
            Extent::Fixed { base, .. } => base,
            Extent::Dynamic(_) => 0,
        }
    }

    pub fn control(&self) -> &Control {
        // SAFETY: `_owner` keeps it alive, and it is all atomics.
        unsafe { &*ptr::with_exposed_provenance(self.control) }
    }

    /// Its locks, for use while the segment lives.
    pub fn locks(&self) -> Locks {
        // SAFETY: `_owner` keeps the control words alive.
        unsafe { Locks::new(Words::Mapped(self.control)) }
    }

    /// The memory that `target` names, if the segment has all of it.
    #[inline]
    pub fn resolve<'a>(&self, target: Span<'a>) -> Result<Span<'a>> {
        match &self.extent {
            Extent::Fixed { len, .. } => check_range(target, *len)?,
            Extent::Dynamic(attached) => check_attached(target, &locked(attached))?,
        }
        Ok(target.rebased(self.base()))
    }

    /// Runs `update` on `target`, which [`Segment::resolve`] gave.
    ///
    /// # Safety
    /// As for [`Update::apply`].
    #[inline]
    pub unsafe fn apply(&self, update: &Update, target: Span) {
        // SAFETY: the contract is the same.
        unsafe {
            match self.may_conflict {
                true => update.apply_to_copy(target),
                false => update.apply(target),
            }
        }
    }

    /// How peers reach the run `target` of a dynamic window, if they can.
    pub fn locate(&self, target: Span) -> Option<RemoteAddress> {
        let attached = locked(self.attachments().ok()?);
        let (start, attachment) = covering(&attached, target.bounds()?)?;
        let offset = (target.start - start) as u64;
        Some(attachment.exposed.as_ref()?.start.offset(offset))
    }

    pub fn attach(&self, memory: Range<usize>, exposed: Option<Exposed>) -> Result<()> {
        let mut attached = locked(self.attachments()?);
        let last = attached
            .range(..memory.end.max(memory.start + 1))
            .next_back();
        if let Some((start, other)) = last.filter(|(_, other)| other.end > memory.start) {
            let message = format!("the memory overlaps {start:#x}..{:#x}", other.end);
            return Err(Error::new(
                Class::RmaAttach,
                message + ", which is attached",
            ));
        }
        let end = memory.end;
        attached.insert(memory.start, Attachment { end, exposed });
        Ok(())
    }

    pub fn detach(&self, start: usize) -> Result<()> {
        let found = locked(self.attachments()?).remove(&start);
        let missing = || Error::new(Class::Base, format!("nothing is attached at {start:#x}"));
        found.map(drop).ok_or_else(missing)
    }

    fn attachments(&self) -> Result<&Mutex<BTreeMap<usize, Attachment>>> {
        match &self.extent {
            Extent::Dynamic(attached) => Ok(attached),
            Extent::Fixed { .. } => Err(Error::new(Class::RmaFlavor, "the window is not dynamic")),
        }
    }
}

/// Checks that `target` lies in a window of `len` bytes.
#[inline]
pub(super) fn check_range(target: Span, len: usize) -> Result<()> {
    #[cold]
    fn outside(bounds: Option<Range<usize>>, len: usize) -> Error {
        let bytes = bounds.map_or("bytes".into(), |bounds| format!("bytes {bounds:?}"));
        let message = format!("the operation names {bytes} outside the target's {len} bytes");
        Error::new(Class::RmaRange, message)
    }
    match target.bounds() {
        Some(bounds) if bounds.end <= len => Ok(()),
        bounds => Err(outside(bounds, len)),
    }
}

/// Checks that every block of `target` is attached; the gaps between them need not be.
fn check_attached(target: Span, attached: &BTreeMap<usize, Attachment>) -> Result<()> {
    let is_attached = |bytes: Range<usize>| {
        let mut next = bytes.start;
        while let Some((_, attachment)) = covering(attached, next..next.saturating_add(1)) {
            next = attachment.end;
            if next >= bytes.end {
                return bytes.start <= bytes.end;
            }
        }
        false
    };
    if target.bounds().is_some_and(is_attached) {
        return Ok(());
    }
    match target.blocks().find(|block| !is_attached(block.clone())) {
        Some(Range { start, end }) => {
            let message = format!("the target has not attached all of {start:#x}..{end:#x}");
            Err(Error::new(Class::RmaRange, message))
        }
        None => Ok(()),
    }
}

fn covering(
    attached: &BTreeMap<usize, Attachment>,
    bytes: Range<usize>,
) -> Option<(usize, &Attachment)> {
    let (start, attachment) = attached.range(..=bytes.start).next_back()?;
    (bytes.start < attachment.end && bytes.end <= attachment.end).then_some((*start, attachment))
}
