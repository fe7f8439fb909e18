//! Put, get and the accumulate family: checks their arguments, and starts them on a route.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::accumulate::{Accumulate, ElementOp};
use super::epoch::{Access, sync_error};
use super::protocol::origin::Completion;
use super::route::Flush;
use super::shape::Shape;
use super::span::{Span, SpanMut, Transfer};
use super::window::{Peer, Window};
use crate::base::{Lent, LentMut};
use crate::datatype::{Basic, Buffer, Datatype, Items};
use crate::engine::Core;
use crate::error::{Class, Error, Result};
use crate::op::Builtin;
use crate::request::{Operation, Request};
use crate::types::{Rank, Status};

/// The place in a window that an operation names.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    rank: Rank,
    displacement: isize,
    shape: Items<'a>,
}

impl<'a> Target<'a> {
    /// `count` items of `datatype`, `displacement` units into the part of `rank`.
    #[inline]
    pub fn new(
        rank: Rank,
        displacement: isize,
        count: i64,
        datatype: &'a Datatype,
    ) -> Result<Self> {
        let shape = Items::new(count, datatype)?;
        Ok(Self {
            rank,
            displacement,
            shape,
        })
    }

    /// A place with the count and datatype of `shape`.
    #[inline]
    pub fn like(shape: Buffer<'a>, rank: Rank, displacement: isize) -> Self {
        Self {
            rank,
            displacement,
            shape: shape.items(),
        }
    }
}

/// Each transfer only starts. It has its buffers until it is locally complete: by a flush, the end
/// of its epoch, or a request from [`Window::request`].
impl Window {
    /// `MPI_Put`.
    #[inline(always)]
    pub fn put(&self, origin: Buffer, target: Target) -> Result<()> {
        let Some((peer, target)) = self.aim(target, origin.bytes())? else {
            return Ok(());
        };
        let origin = sending(origin);
        peer.route
            .transfer(self.engine(), Transfer::Put(origin), target, &peer.access)
    }

    /// `MPI_Get`.
    #[inline(always)]
    pub fn get(&self, origin: Buffer, target: Target) -> Result<()> {
        let Some((peer, target)) = self.aim(target, target.shape.bytes())? else {
            return Ok(());
        };
        let origin = receiving(origin, target.len)?;
        peer.route
            .transfer(self.engine(), Transfer::Get(origin), target, &peer.access)
    }

    /// `MPI_Accumulate`.
    #[inline(always)]
    pub fn accumulate(&self, origin: Buffer, target: Target, op: Builtin) -> Result<()> {
        if op == Builtin::NoOp {
            return Err(Error::new(Class::Op, "MPI_NO_OP needs a call that fetches"));
        }
        self.start_accumulate(Some(origin), None, target, op, None)
    }

    /// `MPI_Get_accumulate` and `MPI_Fetch_and_op`. There is an origin unless `op` is `NoOp`.
    #[inline(always)]
    pub fn get_accumulate(
        &self,
        origin: Option<Buffer>,
        result: Buffer,
        target: Target,
        op: Builtin,
    ) -> Result<()> {
        let origin = origin.filter(|_| op != Builtin::NoOp);
        let (given, needed) = (origin.map_or(0, |it| it.bytes()), target.shape.bytes());
        if op != Builtin::NoOp && given != needed && target.rank != Rank::NULL {
            return Err(unequal(given, needed));
        }
        self.start_accumulate(origin, Some(result), target, op, None)
    }

    /// `MPI_Compare_and_swap`. Each buffer is one element, of the target's type.
    #[inline(always)]
    pub fn compare_and_swap(
        &self,
        origin: Buffer,
        compare: Buffer,
        result: Buffer,
        target: Target,
    ) -> Result<()> {
        let mut expected = [0; 8];
        let is_comparable = |element: Basic| {
            let is_defined = |op: Builtin| op.kernel(element).is_ok();
            let is_integral = is_defined(Builtin::BitAnd) || is_defined(Builtin::LogicalAnd);
            is_integral && element.size() <= expected.len()
        };
        let len = target.shape.bytes();
        let element = target
            .shape
            .datatype
            .named()
            .filter(|&element| is_comparable(element));
        if element.map(Basic::size) != Some(len)
            || [origin, compare].iter().any(|it| it.bytes() != len)
        {
            let message = "a compare-and-swap takes one predefined integer, logical or byte";
            return Err(Error::new(Class::Type, message));
        }
        sending(compare).gather(0, (&mut expected[..]).into());
        self.start_accumulate(
            Some(origin),
            Some(result),
            target,
            Builtin::Replace,
            Some(expected),
        )
    }

    #[inline(always)]
    fn start_accumulate(
        &self,
        origin: Option<Buffer>,
        result: Option<Buffer>,
        target: Target,
        op: Builtin,
        expected: Option<[u8; 8]>,
    ) -> Result<()> {
        let len = origin.map_or(target.shape, |it| it.items()).bytes();
        let Some((peer, shape)) = self.aim(target, len)? else {
            return Ok(());
        };
        let each = ElementOp::new(op, common_element(target.shape, origin, result)?, expected)?;
        let result = result.map(|result| receiving(result, len)).transpose()?;
        let accumulate = Accumulate {
            each,
            operand: origin.map(sending),
            result,
        };
        peer.route
            .accumulate(self.engine(), accumulate, shape, || self.hints())
    }
}

impl Window {
    /// Copies this rank's own bytes, from `displacement` on, to `out`, in or out of any epoch.
    pub(crate) fn load(&self, displacement: usize, out: LentMut) -> Result<()> {
        self.own_bytes(displacement, out.len())?
            .read_only()
            .gather(0, out);
        Ok(())
    }

    /// The reverse of [`Window::load`].
    pub(crate) fn store(&self, displacement: usize, input: Lent) -> Result<()> {
        self.own_bytes(displacement, input.len())?.scatter(0, input);
        Ok(())
    }

    fn own_bytes(&self, displacement: usize, len: usize) -> Result<SpanMut<'_, 'static>> {
        let offset = displacement.saturating_mul(self.own_peer().unit);
        self.own.segment.resolve(Shape::run(offset, len))
    }

    /// Checks that a passive-target epoch is open to `rank`, as `MPI_Rput` and its kin need.
    pub fn check_locked(&self, rank: Rank) -> Result<()> {
        self.peer(rank)?
            .map_or(Ok(()), |peer| peer.access.check_passive())
    }

    /// A request that completes when the transfers to `rank` so far are locally complete.
    pub fn request(&self, rank: Rank) -> Result<Request> {
        let Some(peer) = self
            .peer(rank)?
            .filter(|it| it.route.only_shared().is_none())
        else {
            self.complete_locally(rank)?;
            return Ok(Request::complete(Status::EMPTY));
        };
        Ok(Request::custom(LocalFlush {
            flush: peer
                .route
                .flush(&mut self.engine().lock(), Completion::Local),
            peers: Arc::clone(&self.peers),
            rank,
            outcome: None,
        }))
    }

    /// The peer of `target`, and its first `len` bytes; `None` if there is nothing to do.
    #[inline(always)]
    fn aim<'a>(&self, target: Target<'a>, len: usize) -> Result<Option<(&Peer, Shape<'a>)>> {
        let Some(peer) = self.peer(target.rank)? else {
            return Ok(None);
        };
        if !peer.access.is_open() {
            self.enter_epoch(peer)?;
        }
        let Ok(displacement) = usize::try_from(target.displacement) else {
            return Err(negative(target.displacement));
        };
        if len == 0 {
            return Ok(None);
        }
        // An offset that saturates is outside every window.
        let offset = displacement
            .saturating_mul(peer.unit)
            .min(isize::MAX as usize);
        match Shape::at(offset, target.shape) {
            shape if shape.len < len => Err(truncated(len, "target", shape.len)),
            shape => Ok(Some((peer, shape.first(len)))),
        }
    }

    /// Lets an operation go to `peer` in a fence's epoch, or takes its lock if that was put off.
    #[inline(never)]
    fn enter_epoch(&self, peer: &Peer) -> Result<()> {
        match peer.access.get() {
            Access::Closed if self.fence.is_open.load(Relaxed) => {
                self.fence.is_used.store(true, Relaxed);
                Ok(())
            }
            Access::Closed => Err(sync_error("no epoch is open to the target")),
            _ => self.acquire_deferred(peer),
        }
    }
}

#[inline(always)]
fn sending(buffer: Buffer<'_>) -> Span<'static, '_> {
    // SAFETY: these are the bytes of a lent buffer.
    unsafe { Span::new(buffer.into()) }
}

/// The part of `buffer` that `len` bytes from the target fill.
#[inline(always)]
fn receiving(buffer: Buffer<'_>, len: usize) -> Result<SpanMut<'static, '_>> {
    match Shape::from(buffer) {
        shape if shape.len < len => Err(truncated(len, "origin's buffer", shape.len)),
        // SAFETY: these are bytes of a buffer that was lent to store into.
        shape => Ok(unsafe { SpanMut::new(shape.first(len)) }),
    }
}

/// The one predefined datatype that all of an accumulate's datatypes are made of.
#[inline(always)]
fn common_element(target: Items, origin: Option<Buffer>, result: Option<Buffer>) -> Result<Basic> {
    let element = target.datatype.basic();
    let agrees = |other: Option<Buffer>| other.is_none_or(|it| it.datatype().basic() == element);
    let all_agree = agrees(origin) && agrees(result);
    element.filter(|_| all_agree).ok_or_else(|| {
        let message = "the datatypes of an accumulate must all be made of one predefined datatype";
        Error::new(Class::Type, message)
    })
}

#[cold]
fn unequal(origin: usize, target: usize) -> Error {
    let message = format!("the origin has {origin} bytes, and the target {target}");
    Error::new(Class::Type, message)
}

#[cold]
fn negative(displacement: isize) -> Error {
    Error::new(
        Class::Disp,
        format!("the displacement {displacement} is negative"),
    )
}

#[cold]
fn truncated(len: usize, side: &str, room: usize) -> Error {
    let message = format!("{len} bytes do not fit the {side}, whose datatype describes {room}");
    Error::new(Class::Truncate, message)
}

/// The request of a transfer.
struct LocalFlush {
    peers: Arc<[Peer]>,
    rank: Rank,
    flush: Flush,
    outcome: Option<Result<()>>,
}

impl Operation for LocalFlush {
    fn is_complete(&mut self, core: &mut Core) -> bool {
        if self.outcome.is_none() {
            self.outcome = self.peers[self.rank.index()]
                .route
                .outcome(core, self.flush);
        }
        self.outcome.is_some()
    }

    fn status(&mut self, status: &mut Status) -> Result<()> {
        *status = Status::EMPTY;
        self.outcome.clone().unwrap_or(Ok(()))
    }
}
