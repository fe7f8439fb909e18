//! A prepared target: a same-host peer's region, whose checks have been made once for many requests.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use arrayvec::ArrayVec;
use provider::abi::{Access, Sge};

use super::send_queue::SendCounts;
use crate::limits::MAX_SGES;
use crate::memory::{Chooser, Grant, KeptGrant, PeerMemory, Span};
use crate::os::fork;

/// Part of a same-host peer's memory, which stays mapped here for as long as this lives.
pub struct MappedRange {
    address: usize,
    generation: u32,
    memory: ManuallyDrop<Arc<PeerMemory>>,
}

impl MappedRange {
    /// Its first byte.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }
}

impl Drop for MappedRange {
    fn drop(&mut self) {
        // A forked child has none of the mappings, and their addresses may have been given to others.
        if self.generation == fork::generation() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.memory) };
        }
    }
}

struct Prepared {
    grant: ManuallyDrop<KeptGrant>,
    counts: Arc<SendCounts>,
    changes: u64,
    generation: u32,
}

impl Drop for Prepared {
    fn drop(&mut self) {
        // As for a mapped range.
        if self.generation == fork::generation() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.grant) };
        }
    }
}

/// Does WRITEs, READs and atomics on one region, with no lock and no completion. Each either is done
/// when it returns, or has not been begun.
pub struct DirectTarget {
    prepared: Option<Prepared>,
    stores: Chooser,
}

impl Default for DirectTarget {
    #[inline]
    fn default() -> Self {
        Self {
            prepared: None,
            stores: Chooser::awaited(),
        }
    }
}

impl DirectTarget {
    /// Everything that the queue pair with these `counts` has queued must have executed.
    pub(super) fn prepare(&mut self, grant: KeptGrant, counts: &Arc<SendCounts>) {
        self.prepared = Some(Prepared {
            grant: ManuallyDrop::new(grant),
            counts: counts.clone(),
            changes: counts.changes(),
            generation: fork::generation(),
        });
    }

    /// Whether it is prepared, and its queue pair has done nothing since.
    #[inline(always)]
    pub fn is_current(&self) -> bool {
        // A forked child has none of the mappings.
        self.prepared.as_ref().is_some_and(|prepared| {
            prepared.counts.changes() == prepared.changes
                && prepared.generation == fork::generation()
        })
    }

    /// Makes it unprepared.
    #[cold]
    fn forget(&mut self) {
        self.prepared = None;
    }

    /// Runs `request` with the grant. One that is refused makes the target unprepared, as a gate
    /// may have been closed.
    ///
    /// # Safety
    /// [`Self::is_current`] must just have said so.
    #[inline(always)]
    unsafe fn run<T>(
        &mut self,
        request: impl FnOnce(&Grant<'_>, &mut Chooser) -> Option<T>,
    ) -> Option<T> {
        // SAFETY: the caller's promise.
        let prepared = unsafe { self.prepared.as_ref().unwrap_unchecked() };
        let outcome = request(prepared.grant.get(), &mut self.stores);
        if outcome.is_none() {
            self.forget();
        }
        outcome
    }

    /// Says whether the WRITE has been done.
    ///
    /// # Safety
    /// [`Self::is_current`] must just have said so, and the bytes of `source` must be readable.
    #[inline(always)]
    pub unsafe fn write(&mut self, address: u64, source: &[Sge]) -> bool {
        // SAFETY: the caller's promises.
        unsafe {
            self.run(
                #[inline(always)]
                |grant, stores| {
                    with_spans(
                        source,
                        #[inline(always)]
                        |source, len| {
                            let admission = grant.admit(Access::REMOTE_WRITE, address, len)?;
                            admission.write(source, stores).ok()
                        },
                    )
                },
            )
        }
        .is_some()
    }

    /// Says whether the WRITE of `words` has been done.
    #[inline(always)]
    pub fn write_words<const WORDS: usize>(
        &mut self,
        address: u64,
        words: impl Fn() -> [u64; WORDS],
    ) -> bool {
        // SAFETY: it is current.
        self.is_current()
            && unsafe {
                self.run(
                    #[inline(always)]
                    |grant, _| {
                        grant
                            .admit(Access::REMOTE_WRITE, address, 8 * WORDS)?
                            .write_words(words)
                    },
                )
            }
            .is_some()
    }

    /// Says whether the READ has been done.
    ///
    /// # Safety
    /// [`Self::is_current`] must just have said so, and the bytes of `sink` must be writable.
    #[inline(always)]
    pub unsafe fn read(&mut self, address: u64, sink: &[Sge]) -> bool {
        // SAFETY: the caller's promises.
        unsafe {
            self.run(|grant, _| {
                with_spans(sink, |sink, len| {
                    let admission = grant.admit(Access::REMOTE_READ, address, len)?;
                    admission.read(sink).ok()
                })
            })
        }
        .is_some()
    }

    /// Adds `operand`, or with `expected` swaps it in. If that has been done, returns what the word held.
    ///
    /// # Safety
    /// [`Self::is_current`] must just have said so.
    #[inline(always)]
    pub unsafe fn atomic(
        &mut self,
        address: u64,
        expected: Option<u64>,
        operand: u64,
    ) -> Option<u64> {
        // SAFETY: the caller's promise.
        unsafe {
            self.run(|grant, _| {
                let admission = grant.admit(Access::REMOTE_ATOMIC, address, 8)?;
                admission.atomic(expected, operand).ok()
            })
        }
    }

    /// The bytes of a range, if a READ and a WRITE of it could be done now.
    pub fn map(&self, address: u64, len: usize) -> Option<MappedRange> {
        let prepared = self.prepared.as_ref().filter(|_| self.is_current())?;
        let range = prepared.grant.get().map(address, len)?;
        Some(MappedRange {
            address: range.start().expose_provenance(),
            generation: prepared.generation,
            memory: ManuallyDrop::new(prepared.grant.memory().clone()),
        })
    }

    /// Starts to take the cache lines of a range from other cores.
    #[inline(always)]
    pub fn prefetch(&self, address: u64, len: usize) {
        if let Some(prepared) = &self.prepared {
            prepared.grant.get().prefetch(address, len);
        }
    }
}

/// Calls `body` with the memory of a list, and its length.
///
/// # Safety
/// The memory must be valid for what `body` does with it.
#[inline(always)]
unsafe fn with_spans<T>(
    list: &[Sge],
    body: impl FnOnce(&[Span<'_>], usize) -> Option<T>,
) -> Option<T> {
    // SAFETY: the caller's promise.
    let span = |sge: &Sge| unsafe { Span::unregistered(sge) };
    match list {
        [only] => body(&[span(only)], only.length as usize),
        _ if list.len() > MAX_SGES => None,
        _ => {
            let spans: ArrayVec<_, MAX_SGES> = list.iter().map(span).collect();
            body(&spans, spans.iter().map(|span| span.len()).sum())
        }
    }
}
