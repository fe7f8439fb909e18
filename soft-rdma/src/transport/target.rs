//! A prepared target: a same-host peer's region, whose checks have been made once for many requests.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;
use provider::abi::{Access, Sge};

use crate::limits::MAX_SGES;
use crate::memory::{Chooser, Grant, PeerMemory, Span};
use crate::os::fork;
use crate::wire::{Key, Qpn};

/// Counts the times that a queue pair has queued a request or changed its state. A target that was
/// prepared before the last of them might overtake that request, or outlive the connection.
#[derive(Clone, Default)]
pub struct Changes(Arc<Count>);

#[derive(Default)]
#[repr(align(128))]
struct Count(AtomicU64);

impl Changes {
    /// Only the holder of the queue pair's lock calls it.
    #[inline(always)]
    pub fn count(&self) {
        self.0.0.store(self.get().wrapping_add(1), Relaxed);
    }

    /// Relaxed: only a change that happened before the caller's request has to be seen.
    #[inline(always)]
    fn get(&self) -> u64 {
        self.0.0.load(Relaxed)
    }
}

struct Prepared {
    /// Borrows from `memory`.
    grant: Grant<'static>,
    changes: Changes,
    seen: u64,
    generation: u32,
    memory: Arc<PeerMemory>,
}

/// Does WRITEs, READs and atomics on one region, with no lock and no completion. Each either is done
/// when it returns, or has not been begun.
pub struct DirectTarget {
    prepared: Option<Prepared>,
    stores: Chooser,
}

// SAFETY: the grant's pointers are into shared memory, which any thread may use.
unsafe impl Send for DirectTarget {}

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
    /// Everything that the queue pair with these `changes` has queued must have executed.
    pub(super) fn prepare(
        &mut self,
        memory: &Arc<PeerMemory>,
        [requester, responder]: [Qpn; 2],
        key: Key,
        changes: &Changes,
    ) {
        let Some(grant) = memory.grant(requester, responder, key) else {
            return;
        };
        // SAFETY: the grant borrows from `memory`, of which a share is kept beside it.
        let grant = unsafe { std::mem::transmute::<Grant<'_>, Grant<'static>>(grant) };
        let (changes, seen) = (changes.clone(), changes.get());
        self.prepared = Some(Prepared {
            grant,
            changes,
            seen,
            generation: fork::generation(),
            memory: memory.clone(),
        });
    }

    /// Whether it is prepared, and its queue pair has done nothing since.
    #[inline(always)]
    pub fn is_current(&self) -> bool {
        // A forked child has none of the mappings.
        self.prepared.as_ref().is_some_and(|prepared| {
            prepared.changes.get() == prepared.seen && prepared.generation == fork::generation()
        })
    }

    /// Makes it unprepared.
    #[cold]
    pub fn forget(&mut self) {
        if let Some(prepared) = self.prepared.take()
            && prepared.generation != fork::generation()
        {
            // The addresses of its mappings may have been given to others.
            std::mem::forget(prepared.memory);
        }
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
        let outcome = request(&prepared.grant, &mut self.stores);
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

    /// Starts to take the cache lines of a range from other cores.
    #[inline(always)]
    pub fn prefetch(&self, address: u64, len: usize) {
        if let Some(prepared) = &self.prepared {
            prepared.grant.prefetch(address, len);
        }
    }
}

impl Drop for DirectTarget {
    #[inline]
    fn drop(&mut self) {
        if self.prepared.is_some() {
            self.forget();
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
    let span = |sge: &Sge| {
        let start = std::ptr::with_exposed_provenance_mut(sge.addr as usize);
        // SAFETY: the caller's promise.
        unsafe { Span::new(start, sge.length as usize) }
    };
    match list {
        [only] => body(&[span(only)], only.length as usize),
        _ if list.len() > MAX_SGES => None,
        _ => {
            let spans: ArrayVec<_, MAX_SGES> = list.iter().map(span).collect();
            body(&spans, spans.iter().map(|span| span.len()).sum())
        }
    }
}
