//! A window's state, and the calls that neither move data nor open epochs.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex};

use super::Hints;
use super::create::expose;
use super::epoch::{AccessCell, Epochs, Fence};
use super::protocol::{Kind, Line, WindowId};
use super::route::remote::Remote;
use super::route::{Completion, Route};
use super::segment::Segment;
use crate::collective::Exchange;
use crate::engine::Engine;
use crate::raw::Comm;
use crate::{Class, Error, Rank, Result};

/// How a window was made. The numbers are MPICH's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Flavor {
    /// Over the program's memory.
    Create = 1,
    /// Over memory that the library allocated.
    Allocate = 2,
    /// Over whatever is attached later.
    Dynamic = 3,
    /// Over memory that all its ranks map.
    Shared = 4,
}

/// One rank's part of a window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Part {
    /// Its address in this process, if it is mapped here; else 0.
    pub(super) address: usize,
    /// Its length in bytes.
    pub len: usize,
    /// The bytes in a unit of displacement.
    pub unit: usize,
}

impl Part {
    /// Its first byte, or null if it is not mapped in this process.
    pub fn as_ptr(self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address)
    }
}

/// A rank of the window, as the target of operations.
pub(super) struct Peer {
    pub part: Part,
    pub route: Arc<dyn Route>,
    /// Where a contiguous put or get goes as one work request, without asking the route.
    pub exposed: Option<Remote>,
    pub access: AccessCell,
}

/// Has this rank's segment served, until it is dropped.
pub(super) struct Listing {
    pub comm: Comm,
    pub id: WindowId,
    /// The line to the server that has the segment, if one does.
    pub server: Option<Line>,
}

impl Drop for Listing {
    fn drop(&mut self) {
        let process = self.comm.process();
        match &self.server {
            Some(line) => _ = line.tell(&mut process.engine().lock(), Kind::Release, &[]),
            None => process.rma().windows.withdraw(self.id),
        }
    }
}

/// An MPI window. It is freed by [`Window::free`]; dropping it without that takes this rank's part
/// away from the others, and their later operations on it fail.
pub struct Window {
    /// A communicator of its own.
    pub(super) comm: Comm,
    pub(super) flavor: Flavor,
    pub(super) peers: Box<[Peer]>,
    pub(super) fence: Fence,
    pub(super) epochs: Mutex<Epochs>,
    /// Counts flushes, roughly: threads may lose each other's counts.
    pub(super) flushes: AtomicU32,
    hints: HintsCell,
    segment: Arc<Segment>,
    _listing: Listing,
}

impl Window {
    pub(super) fn new(
        listing: Listing,
        flavor: Flavor,
        segment: Arc<Segment>,
        peers: Box<[Peer]>,
        hints: Hints,
    ) -> Self {
        Self {
            comm: listing.comm.clone(),
            flavor,
            peers,
            fence: Fence::default(),
            epochs: Mutex::default(),
            flushes: AtomicU32::new(0),
            hints: HintsCell {
                ordered: hints.ordered.into(),
                same_op: hints.same_op.into(),
                single_elements: hints.single_elements,
            },
            segment,
            _listing: listing,
        }
    }

    /// `MPI_Win_free`, after which the window is only dropped. Collective.
    pub fn free(&self) -> Result<()> {
        self.check_closed()?;
        let completed = self.complete_at(&self.peers, Completion::Remote);
        self.comm.synchronize(Exchange::Free)?;
        completed
    }

    /// A communicator with the window's group.
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    /// How it was made.
    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// This rank's part.
    pub fn own_part(&self) -> Part {
        self.own().part
    }

    /// `MPI_Win_shared_query`. [`Rank::NULL`] asks for the first part that is not empty.
    pub fn shared_part(&self, rank: Rank) -> Result<Part> {
        if self.flavor != Flavor::Shared {
            return Err(Error::new(Class::RmaFlavor, "the window is not shared"));
        }
        let first_with_bytes = || self.peers.iter().find(|peer| peer.part.len > 0);
        Ok(self
            .peer(rank)?
            .or_else(first_with_bytes)
            .unwrap_or(&self.peers[0])
            .part)
    }

    /// `MPI_Win_attach`.
    ///
    /// # Safety
    /// Other ranks may read and write the memory until it is detached, or the window is freed.
    pub unsafe fn attach(&self, start: *mut u8, len: usize) -> Result<()> {
        let memory = super::create::addresses(start, len)?;
        // SAFETY: the contract is the same.
        let exposed = unsafe { expose(&self.comm, start, len) };
        self.segment.attach(memory, exposed)
    }

    /// `MPI_Win_detach`.
    pub fn detach(&self, start: *const u8) -> Result<()> {
        self.segment.detach(start.addr())
    }

    /// The hints in use.
    #[inline]
    pub fn hints(&self) -> Hints {
        Hints {
            ordered: self.hints.ordered.load(Relaxed),
            same_op: self.hints.same_op.load(Relaxed),
            single_elements: self.hints.single_elements,
            may_conflict: self.segment.may_conflict,
        }
    }

    /// Changes the hints, apart from [`Hints::single_elements`], which is fixed at creation.
    pub fn set_hints(&self, hints: Hints) {
        self.hints.ordered.store(hints.ordered, Relaxed);
        self.hints.same_op.store(hints.same_op, Relaxed);
    }

    #[inline]
    pub(super) fn engine(&self) -> &Engine {
        self.comm.process().engine()
    }

    pub(super) fn own(&self) -> &Peer {
        &self.peers[self.comm.rank().index()]
    }

    /// The peer with this rank, or `None` for [`Rank::NULL`].
    #[inline]
    pub(super) fn peer(&self, rank: Rank) -> Result<Option<&Peer>> {
        #[cold]
        fn missing(rank: Rank, size: usize) -> Error {
            let message = format!("there is no rank {} in a window of {size}", rank.0);
            Error::new(Class::Rank, message)
        }
        match self.peers.get(rank.0 as usize) {
            None if rank != Rank::NULL => Err(missing(rank, self.peers.len())),
            peer => Ok(peer),
        }
    }
}

struct HintsCell {
    ordered: AtomicBool,
    same_op: AtomicBool,
    single_elements: bool,
}
