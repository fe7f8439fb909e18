//! A same-host peer's memory, on which this process does WRITEs, READs and atomics itself.
//!
//! The requester raises a hazard, then reads the gates; the owner closes a gate, then reads the
//! hazards. All four are SeqCst, so the requester sees the gate closed or the owner sees it inside.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Release, SeqCst};

use provider::Result;
use provider::abi::Access;

use super::heap::Arenas;
use super::{Directory, Span};
use crate::os::Descriptor;
use crate::wire::{Key, Psn, Qpn};

/// Names the queue pair and key that a requester is using this instant.
#[derive(Default)]
#[repr(transparent)]
pub struct Hazard(AtomicU64);

impl Hazard {
    pub fn holds_key(&self, key: Key) -> bool {
        self.0.load(SeqCst) as u32 == key.0
    }

    pub fn holds_qp(&self, qp: Qpn) -> bool {
        (self.0.load(SeqCst) >> 32) as u32 == qp.get()
    }
}

pub struct DirectRequest {
    pub requester: Qpn,
    pub responder: Qpn,
    /// The requester's next sequence number. If the responder expects it, then every earlier
    /// request has executed.
    pub psn: Psn,
    pub right: Access,
    pub key: Key,
    pub address: u64,
    pub len: u32,
}

pub struct PeerMemory {
    pub directory: Directory,
    arenas: Arenas,
}

/// The target of a request that passed every check. The owner waits for it to be dropped before
/// it lets go of the key or the queue pair.
pub struct Admission<'a> {
    hazard: &'a Hazard,
    target: Span<'a>,
}

impl PeerMemory {
    pub fn new(heap_file: Descriptor) -> Result<Self> {
        Ok(Self {
            directory: Directory::map(&heap_file)?,
            arenas: Arenas::new(heap_file),
        })
    }

    /// Makes the responder's checks. After `None`, the request goes as packets, and the responder
    /// either serves it or fails it in the usual way.
    #[inline(always)]
    pub fn admit<'a>(
        &'a mut self,
        hazard: &'a Hazard,
        request: &DirectRequest,
    ) -> Option<Admission<'a>> {
        let (qp, key) = (
            self.directory.qp(request.responder),
            self.directory.key(request.key),
        );
        // Most keys that are not published fail here, before the cost of the hazard.
        let gate = key.gate();
        if !gate.admits(request.key.0, request.right) {
            return None;
        }
        let name = u64::from(request.responder.get()) << 32 | u64::from(request.key.0);
        hazard.0.store(name, SeqCst);
        let mut admission = Admission {
            hazard,
            target: Span::from(&[][..]),
        };

        let qp_gate = qp.gate();
        if key.gate() != gate
            || !qp_gate.admits(request.requester.get(), request.right)
            || qp_gate.domain() != gate.domain()
            || qp.expected() != request.psn
        {
            return None;
        }
        let len = u64::from(request.len);
        let start = self.arenas.reach(key.locate(request.address, len)?, len)?;
        // SAFETY: the range lies in an arena, which stays mapped while `self` is borrowed.
        admission.target = unsafe { Span::new(start.as_ptr(), request.len as usize) };
        Some(admission)
    }
}

impl Admission<'_> {
    #[inline]
    pub fn target(&self) -> Span<'_> {
        self.target
    }
}

impl Drop for Admission<'_> {
    #[inline]
    fn drop(&mut self) {
        // Release: an owner that sees the hazard gone also sees everything that was written.
        self.hazard.0.store(0, Release);
    }
}
