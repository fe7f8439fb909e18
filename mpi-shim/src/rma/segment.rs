//! One rank's part of a window, as a process that has it mapped sees it.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use super::attachments::Attachments;
use super::lock::Control;
use super::shape::Shape;
use super::shared_memory::SharedMemory;
use super::span::SpanMut;
use crate::base::{LentMut, locked};
use crate::error::{Class, Error, Result};

pub(super) struct Segment {
    /// What offsets count from. That of a dynamic window has no bytes, and starts at address 0.
    memory: LentMut<'static>,
    control: LentMut<'static>,
    /// Whether its memory may change under any operation, and so takes nothing but racing copies
    /// and atomics.
    pub may_conflict: bool,
    attachments: Option<Mutex<Attachments>>,
    _owner: Box<dyn Send + Sync>,
}

impl Segment {
    /// The bytes `memory`; or with `None`, the segment of a dynamic window.
    ///
    /// # Safety
    /// `control` holds a [`Control`] for as long as `owner` lives. `memory`, and all that is
    /// attached, is valid while operations reach it; and unless they `may_conflict`, none touches
    /// what an accumulate is changing.
    pub unsafe fn new(
        memory: Option<LentMut<'static>>,
        control: *mut u8,
        may_conflict: bool,
        owner: impl Send + Sync + 'static,
    ) -> Arc<Self> {
        // SAFETY: the first has no bytes, and the caller vouches for the second.
        let [nothing, control] = [(std::ptr::null_mut(), 0), (control, size_of::<Control>())]
            .map(|(start, len)| unsafe { LentMut::new(start, len) });
        Arc::new(Self {
            memory: memory.unwrap_or(nothing),
            control,
            may_conflict,
            attachments: memory.is_none().then(Mutex::default),
            _owner: Box::new(owner),
        })
    }

    /// The bytes `data` of `memory`, which begins with a [`Control`] for each of its segments.
    pub fn in_shared_memory(
        memory: &Arc<SharedMemory>,
        index: usize,
        data: Range<usize>,
        may_conflict: bool,
    ) -> Arc<Self> {
        let (all, control) = (memory.bytes(), index * size_of::<Control>());
        assert!(control + size_of::<Control>() <= data.start && data.start <= all.len());
        let (control, data) = (all.skip(control), all.first(data.end).skip(data.start));
        // SAFETY: both lie in `memory`, which was made zeroed and which the segment keeps. Only C
        // and Fortran programs turn `may_conflict` off, and the standard binds them.
        unsafe {
            Self::new(
                Some(data.extend()),
                control.as_ptr(),
                may_conflict,
                Arc::clone(memory),
            )
        }
    }

    /// All its bytes, unless the window is dynamic.
    #[inline(always)]
    pub fn memory(&self) -> LentMut<'_> {
        self.memory
    }

    /// The bytes of its [`Control`].
    pub fn control_memory(&self) -> LentMut<'_> {
        self.control
    }

    #[inline(always)]
    pub fn control(&self) -> &Control {
        // SAFETY: `_owner` keeps it alive, and it is all atomics.
        unsafe { &*self.control.as_ptr().cast() }
    }

    /// The memory that `target` names, if the segment has all of it.
    #[inline(always)]
    pub fn resolve<'l>(&self, target: Shape<'l>) -> Result<SpanMut<'_, 'l>> {
        if let Err(outside) = target.check_within(self.memory.len()) {
            self.check_attached(target, outside)?;
        }
        let start = target
            .start
            .wrapping_add(self.memory.as_ptr().expose_provenance());
        // SAFETY: the bytes are the segment's own, or are attached to it.
        Ok(unsafe { SpanMut::new(Shape { start, ..target }) })
    }

    #[cold]
    fn check_attached(&self, target: Shape, outside: Error) -> Result<()> {
        locked(self.attachments.as_ref().ok_or(outside)?).check(target)
    }

    pub fn attachments(&self) -> Result<MutexGuard<'_, Attachments>> {
        let fixed = || Error::new(Class::RmaFlavor, "the window is not dynamic");
        self.attachments.as_ref().map(locked).ok_or_else(fixed)
    }
}
