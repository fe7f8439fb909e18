//! A window's state, and the calls that neither move data nor open epochs.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex};

use super::allocator::Exposed;
use super::epoch::{AccessCell, Epochs, Fence};
use super::hints::Hints;
use super::protocol::header::PartId;
use super::protocol::origin::{Completion, Session};
use super::route::Route;
use super::scheme::server;
use super::segment::Segment;
use super::service::RmaComm;
use crate::base::{LentMut, locked};
use crate::collective::Exchange;
use crate::engine::Engine;
use crate::error::{Class, Error, Result};
use crate::types::Rank;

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
    address: usize,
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
    pub access: AccessCell,
    pub unit: usize,
    pub route: Route,
}

impl Peer {
    fn part(&self) -> Part {
        let memory = self.route.shared.as_ref().map(|it| it.segment.memory());
        Part {
            address: memory.map_or(0, |it| it.as_ptr().expose_provenance()),
            len: self.route.len.unwrap_or(0),
            unit: self.unit,
        }
    }
}

/// This rank's part, which the others can reach until this is dropped.
pub(super) struct OwnPart {
    /// The keys of its data and of its control words. They go before its memory does.
    pub keys: [Option<Exposed>; 2],
    /// The session with the server that has the part, if one does.
    pub server: Option<Session>,
    pub segment: Arc<Segment>,
    id: PartId,
    /// A communicator of the window's own.
    comm: RmaComm,
}

impl OwnPart {
    pub fn new(comm: &RmaComm, id: PartId, segment: Arc<Segment>) -> Self {
        let (keys, server, comm) = ([None, None], None, comm.clone());
        Self {
            keys,
            server,
            segment,
            id,
            comm,
        }
    }
}

impl Drop for OwnPart {
    fn drop(&mut self) {
        self.segment.control().withdraw();
        let engine = self.comm.engine();
        match &self.server {
            Some(session) => server::free(engine, session),
            None => self.comm.service().parts.withdraw(engine, self.id),
        }
    }
}

/// An MPI window. It is freed by [`Window::free`]; dropping it without that takes this rank's part
/// away from the others, and their later operations on it fail.
pub struct Window {
    pub(super) own: OwnPart,
    pub(super) peers: Arc<[Peer]>,
    pub(super) flavor: Flavor,
    pub(super) fence: Fence,
    pub(super) epochs: Mutex<Epochs>,
    /// Counts flushes, roughly: threads may lose each other's counts.
    pub(super) flushes: AtomicU32,
    is_ordered: AtomicBool,
    has_same_op: AtomicBool,
    first_hints: Hints,
}

impl Window {
    pub(super) fn new(own: OwnPart, flavor: Flavor, peers: Arc<[Peer]>, hints: Hints) -> Self {
        Self {
            own,
            peers,
            flavor,
            fence: Fence::default(),
            epochs: Mutex::default(),
            flushes: AtomicU32::new(0),
            is_ordered: hints.ordered.into(),
            has_same_op: hints.same_op.into(),
            first_hints: hints,
        }
    }

    /// `MPI_Win_free`, after which the window is only dropped. Collective.
    pub fn free(&self) -> Result<()> {
        self.check_closed()?;
        let completed = self.complete_all(Completion::Remote);
        self.comm().synchronize(Exchange::Free)?;
        completed
    }

    /// Checks that no epoch is open, other than a fence's.
    pub fn check_closed(&self) -> Result<()> {
        let epochs = locked(&self.epochs);
        epochs.check_no_access().and(epochs.check_no_exposure())
    }

    /// A communicator with the window's group.
    #[inline(always)]
    pub fn comm(&self) -> &RmaComm {
        &self.own.comm
    }

    /// How it was made.
    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// This rank's part.
    pub fn own_part(&self) -> Part {
        self.own_peer().part()
    }

    /// `MPI_Win_shared_query`. A part that is not mapped here counts as empty, and [`Rank::NULL`]
    /// asks for that of the first rank that gave any bytes.
    pub fn shared_part(&self, rank: Rank) -> Result<Part> {
        if self.flavor == Flavor::Dynamic {
            return Err(Error::new(Class::RmaFlavor, "the window is dynamic"));
        }
        let mapped = |peer: &Peer| match peer.part() {
            part if part.address == 0 => Part { len: 0, ..part },
            part => part,
        };
        let first_with_bytes = || self.peers.iter().find(|peer| peer.part().len > 0);
        let peer = self.peer(rank)?.or_else(first_with_bytes);
        Ok(mapped(peer.unwrap_or(&self.peers[0])))
    }

    /// `MPI_Win_attach`.
    ///
    /// # Safety
    /// Other ranks may read and write the memory until it is detached, or the window is freed.
    pub unsafe fn attach(&self, start: *mut u8, len: usize) -> Result<()> {
        check_memory(start, len)?;
        let service = self.comm().service();
        // SAFETY: the contract is the same.
        let exposed = service.expose_attached(self.comm(), unsafe { LentMut::new(start, len) });
        let start = start.expose_provenance();
        self.own
            .segment
            .attachments()?
            .attach(start..start + len, exposed)
    }

    /// `MPI_Win_detach`.
    pub fn detach(&self, start: *const u8) -> Result<()> {
        // Its key is revoked once the table is unlocked.
        let attachment = self.own.segment.attachments()?.detach(start.addr());
        attachment.map(drop)
    }

    /// The hints in use.
    #[inline]
    pub fn hints(&self) -> Hints {
        let hints = self.first_hints.with_ordered(self.is_ordered.load(Relaxed));
        hints.with_same_op(self.has_same_op.load(Relaxed))
    }

    /// Changes the hints, apart from [`Hints::single_elements`], which is fixed at creation.
    pub fn set_hints(&self, hints: Hints) {
        self.is_ordered.store(hints.ordered, Relaxed);
        self.has_same_op.store(hints.same_op, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn engine(&self) -> &Engine {
        self.comm().engine()
    }

    pub(super) fn own_peer(&self) -> &Peer {
        &self.peers[self.comm().rank().index()]
    }

    /// The peer with this rank, or `None` for [`Rank::NULL`].
    #[inline(always)]
    pub(super) fn peer(&self, rank: Rank) -> Result<Option<&Peer>> {
        #[cold]
        fn missing(rank: Rank, size: usize) -> Error {
            let message = format!("there is no rank {} in a window of {size}", rank.0);
            Error::new(Class::Rank, message)
        }
        match self.peers.get(rank.index()) {
            None if rank != Rank::NULL => Err(missing(rank, self.peers.len())),
            peer => Ok(peer),
        }
    }

    /// Completes the operations to every rank.
    pub(super) fn complete_all(&self, completion: Completion) -> Result<()> {
        let routes = self.peers.iter().map(|peer| &peer.route);
        Route::complete_all(self.engine(), routes, completion)
    }
}

/// Checks that there can be `len` bytes at `start`.
pub(super) fn check_memory(start: *mut u8, len: usize) -> Result<()> {
    let end = start.addr().checked_add(len.max(1));
    if end.is_some() && (!start.is_null() || len == 0) {
        return Ok(());
    }
    let message = format!("there cannot be {len} bytes at {:#x}", start.addr());
    Err(Error::new(Class::Base, message))
}
