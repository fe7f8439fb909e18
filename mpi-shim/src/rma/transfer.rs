//! Put, get and the accumulate family: checks their arguments, and starts them on a route.

use std::sync::Arc;

use super::route::native::are_runs;
use super::route::remote::Verb;
use super::route::{Completion, Mark, Route};
use super::segment::check_range;
use super::span::Span;
use super::update::{Change, Update};
use super::window::{Flavor, Peer, Window};
use crate::raw::{Basic, Buffer, Builtin, Datatype, Operation, Request};
use crate::{Class, Error, Rank, Result, Status};

/// The place in a window that an operation names.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    rank: Rank,
    displacement: isize,
    /// Its count and datatype. The address means nothing.
    shape: Buffer<'a>,
}

impl<'a> Target<'a> {
    /// `count` items of `datatype`, `displacement` units into the part of `rank`.
    #[inline]
    pub fn new(
        rank: Rank,
        displacement: isize,
        count: i32,
        datatype: &'a Datatype,
    ) -> Result<Self> {
        let shape = Buffer::new(std::ptr::dangling_mut(), count, datatype)?;
        Ok(Self::like(shape, rank, displacement))
    }

    /// A place with the count and datatype of `shape`.
    #[inline]
    pub fn like(shape: Buffer<'a>, rank: Rank, displacement: isize) -> Self {
        Self {
            rank,
            displacement,
            shape,
        }
    }
}

/// Each transfer only starts.
///
/// # Safety
/// The buffers are valid memory, and are left alone, until the operation is locally complete: by
/// a flush, the end of its epoch, [`Window::settle`] or a request from [`Window::request`].
#[allow(clippy::missing_safety_doc, reason = "the block states it once")]
impl Window {
    /// `MPI_Put`.
    #[inline]
    pub unsafe fn put(&self, origin: Buffer, target: Target) -> Result<()> {
        let origin = Span::from(origin);
        match self.aim(target, origin.len)? {
            // SAFETY: the contract is the same.
            Some((peer, target)) => unsafe { self.transfer(peer, Verb::Write, origin, target) },
            None => Ok(()),
        }
    }

    /// `MPI_Get`.
    #[inline]
    pub unsafe fn get(&self, origin: Buffer, target: Target) -> Result<()> {
        let Some((peer, target)) = self.aim(target, target.shape.bytes())? else {
            return Ok(());
        };
        // SAFETY: the contract is the same.
        unsafe { self.transfer(peer, Verb::Read, receiving(origin, target.len)?, target) }
    }

    /// Copies this rank's own bytes, from `displacement` on, to `origin`, in or out of any epoch.
    pub(super) unsafe fn load(&self, displacement: usize, origin: Buffer) -> Result<()> {
        let (origin, own) = (Span::from(origin), self.own());
        let target = Span::run_at(displacement.saturating_mul(own.part.unit), origin.len);
        // SAFETY: the contract is the same, and this route checks the range and finishes at once.
        unsafe { own.route.get(self.engine(), origin, target) }
    }

    /// The reverse of [`Window::load`].
    pub(super) unsafe fn store(&self, displacement: usize, origin: Buffer) -> Result<()> {
        let (origin, own) = (Span::from(origin), self.own());
        let target = Span::run_at(displacement.saturating_mul(own.part.unit), origin.len);
        // SAFETY: the contract is the same, and this route checks the range and finishes at once.
        unsafe { own.route.put(self.engine(), origin, target) }
    }

    #[inline(always)]
    unsafe fn transfer(&self, peer: &Peer, verb: Verb, origin: Span, target: Span) -> Result<()> {
        let engine = self.engine();
        // SAFETY: the contract is the same.
        unsafe {
            match (peer.exposed, verb) {
                (Some(remote), _) if are_runs(origin, target) => {
                    remote.start(engine, verb, origin, target.start)
                }
                (_, Verb::Write) => peer.route.put(engine, origin, target),
                (_, Verb::Read) => peer.route.get(engine, origin, target),
            }
        }
    }

    /// `MPI_Accumulate`.
    pub unsafe fn accumulate(&self, origin: Buffer, target: Target, op: Builtin) -> Result<()> {
        if op == Builtin::NoOp {
            return Err(Error::new(Class::Op, "MPI_NO_OP needs a call that fetches"));
        }
        // SAFETY: the contract is the same.
        unsafe { self.update(Some(origin), None, target, op, None) }
    }

    /// `MPI_Get_accumulate` and `MPI_Fetch_and_op`. There is an origin unless `op` is `NoOp`.
    pub unsafe fn get_accumulate(
        &self,
        origin: Option<Buffer>,
        result: Buffer,
        target: Target,
        op: Builtin,
    ) -> Result<()> {
        let origin = origin.filter(|_| op != Builtin::NoOp);
        let (given, needed) = (origin.map_or(0, |it| it.bytes()), target.shape.bytes());
        if op != Builtin::NoOp && given != needed && target.rank != Rank::NULL {
            let message = format!("the origin has {given} bytes, and the target {needed}");
            return Err(Error::new(Class::Type, message));
        }
        // SAFETY: the contract is the same.
        unsafe { self.update(origin, Some(result), target, op, None) }
    }

    /// `MPI_Compare_and_swap`. Each buffer is one element, of the target's type.
    pub unsafe fn compare_and_swap(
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
        // SAFETY: the element fits `expected`, and the caller vouches for the buffers.
        unsafe {
            Span::from(compare).gather(0, expected.as_mut_ptr(), len);
            self.update(
                Some(origin),
                Some(result),
                target,
                Builtin::Replace,
                Some(expected),
            )
        }
    }

    unsafe fn update(
        &self,
        origin: Option<Buffer>,
        result: Option<Buffer>,
        target: Target,
        op: Builtin,
        expected: Option<[u8; 8]>,
    ) -> Result<()> {
        let len = origin.unwrap_or(target.shape).bytes();
        let Some((peer, span)) = self.aim(target, len)? else {
            return Ok(());
        };
        let element = common_element(target.shape, [origin, result])?;
        let update = Update {
            change: Change::new(op, element, expected)?,
            operand: origin.map(Span::from),
            result: result.map(|result| receiving(result, len)).transpose()?,
        };
        // SAFETY: the contract is the same.
        unsafe {
            peer.route
                .update(self.engine(), &update, span, self.hints())
        }
    }
}

impl Window {
    /// Checks that a passive-target epoch is open to `rank`, as `MPI_Rput` and its kin need.
    pub fn check_locked(&self, rank: Rank) -> Result<()> {
        self.peer(rank)?.map_or(Ok(()), Peer::check_passive)
    }

    /// A request that completes when the transfers to `rank` so far are locally complete.
    pub fn request(&self, rank: Rank) -> Result<Request> {
        let Some(Peer { route, .. }) = self.peer(rank)? else {
            return Ok(Request::complete(Status::EMPTY));
        };
        Ok(Request::custom(Transfer {
            mark: route.flush(&mut self.engine().lock(), Completion::Local),
            route: Arc::clone(route),
            outcome: None,
        }))
    }

    /// The peer of `target`, and its first `len` bytes; `None` if there is nothing to do.
    #[inline(always)]
    fn aim<'a>(&self, target: Target<'a>, len: usize) -> Result<Option<(&Peer, Span<'a>)>> {
        let Some(peer) = self.peer(target.rank)? else {
            return Ok(None);
        };
        self.enter(peer)?;
        let Ok(displacement) = usize::try_from(target.displacement) else {
            return Err(negative(target.displacement));
        };
        if len == 0 {
            return Ok(None);
        }
        let mut shape = target.shape;
        // An offset that saturates is outside every window.
        let offset = displacement
            .saturating_mul(peer.part.unit)
            .min(isize::MAX as usize);
        shape.address = std::ptr::without_provenance_mut(offset);
        let span = Span::from(shape);
        if len > span.len {
            return Err(truncated(len, "target", span.len));
        }
        if self.flavor != Flavor::Dynamic {
            check_range(span, peer.part.len)?;
        }
        Ok(Some((peer, span.prefix(len))))
    }
}

/// The part of `buffer` that `len` bytes from the target fill.
#[inline]
fn receiving(buffer: Buffer<'_>, len: usize) -> Result<Span<'_>> {
    match Span::from(buffer) {
        span if span.len < len => Err(truncated(len, "origin's buffer", span.len)),
        span => Ok(span.prefix(len)),
    }
}

/// The one predefined datatype that all of an accumulate's datatypes are made of.
fn common_element(target: Buffer, others: [Option<Buffer>; 2]) -> Result<Basic> {
    let element = target.datatype.basic();
    let all_agree = others
        .iter()
        .flatten()
        .all(|it| it.datatype.basic() == element);
    element.filter(|_| all_agree).ok_or_else(|| {
        let message = "the datatypes of an accumulate must all be made of one predefined datatype";
        Error::new(Class::Type, message)
    })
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
struct Transfer {
    route: Arc<dyn Route>,
    mark: Mark,
    outcome: Option<Result<()>>,
}

impl Operation for Transfer {
    fn is_complete(&mut self, core: &mut crate::engine::Core) -> bool {
        if self.outcome.is_none() {
            self.outcome = self.route.outcome(core, self.mark);
        }
        self.outcome.is_some()
    }

    fn status(&mut self, status: &mut Status) -> Result<()> {
        *status = Status::EMPTY;
        self.outcome.clone().unwrap_or(Ok(()))
    }
}
