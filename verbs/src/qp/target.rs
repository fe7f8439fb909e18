//! The safe form of a prepared target, whose requests own their memory.

use provider::abi::{SendFlags, SendWr};

use super::{PostOptions, QueuePair, Rc};
use crate::ledger::{Fault, Gate};
use crate::raw::{self, Segment, WorkRequest};
use crate::{Memory, ReadSink, Refused, RemoteBuffer, Request, Result, Source};

/// What became of a [`Target`]'s request.
#[derive(Debug)]
#[must_use = "a queued request has yet to complete, and a finished one returns its memory here"]
pub enum Posted {
    /// It is complete, after everything that was posted before it, and here is its memory. It took no
    /// slot in the queue, and no completion follows.
    Done(Memory),
    /// It is an ordinary request, whose completion returns its memory.
    Queued,
}

/// One remote buffer, prepared for many WRITEs, READs and atomics. They name its bytes by their offsets.
///
/// Where [`PathProperties::is_direct`](crate::PathProperties::is_direct) holds, most are done within
/// the call; on a card all are queued. They are refused for the same mistakes as a [`Request`].
///
/// ```
/// use verbs::{Access, PostOptions, Posted};
///
/// let (mut a, b) = verbs::pair()?;
/// let inbox = b.pd.allocate_exposed(8, Access::REMOTE_WRITE)?;
/// let posted = a.qp.target(inbox.remote()).write(3, b"hello", PostOptions::new(1))?;
/// if let Posted::Queued = posted {
///     assert_eq!(a.complete()?.id(), 1);
/// }
/// # Ok::<(), verbs::Error>(())
/// ```
#[derive(Debug)]
pub struct Target<'q> {
    qp: &'q QueuePair,
    remote: RemoteBuffer,
    raw: raw::Target,
}

impl QueuePair<Rc> {
    /// Prepares for many requests to `remote`. It does not call the device.
    #[inline]
    pub fn target(&self, remote: RemoteBuffer) -> Target<'_> {
        let raw = self.target_raw(remote.key);
        Target {
            qp: self,
            remote,
            raw,
        }
    }
}

impl Target<'_> {
    /// The buffer that it reaches.
    #[inline]
    pub fn remote(&self) -> RemoteBuffer {
        self.remote
    }

    /// As [`Request::write`].
    #[inline]
    pub fn write<'a>(
        &mut self,
        offset: u64,
        source: impl Into<Source<'a>>,
        options: PostOptions,
    ) -> Result<Posted, Refused> {
        let request = |remote| Request::write(source, remote);
        // SAFETY: the request owns or borrows the bytes of its list.
        self.run(offset, options, request, |raw, qp, address, list| unsafe {
            raw.try_write(qp, address, list)
        })
    }

    /// As [`Request::read`].
    #[inline]
    pub fn read(
        &mut self,
        offset: u64,
        sink: impl ReadSink,
        options: PostOptions,
    ) -> Result<Posted, Refused> {
        let request = |remote| Request::read(sink, remote);
        // SAFETY: the request owns the bytes of its list, which have been checked to be writable.
        self.run(offset, options, request, |raw, qp, address, list| unsafe {
            raw.try_read(qp, address, list)
        })
    }

    /// As [`Request::fetch_add`].
    #[inline]
    pub fn fetch_add(
        &mut self,
        offset: u64,
        old: impl Into<Memory>,
        add: u64,
        options: PostOptions,
    ) -> Result<Posted, Refused> {
        let request = |remote| Request::fetch_add(old, remote, add);
        // SAFETY: as in `read`.
        self.run(offset, options, request, |raw, qp, address, list| unsafe {
            raw.try_atomic(qp, address, &list[0], (None, add))
        })
    }

    /// As [`Request::compare_swap`].
    #[inline]
    pub fn compare_swap(
        &mut self,
        offset: u64,
        old: impl Into<Memory>,
        expected: u64,
        new: u64,
        options: PostOptions,
    ) -> Result<Posted, Refused> {
        let request = |remote| Request::compare_swap(old, remote, expected, new);
        // SAFETY: as in `read`.
        self.run(offset, options, request, |raw, qp, address, list| unsafe {
            raw.try_atomic(qp, address, &list[0], (Some(expected), new))
        })
    }

    /// Checks a request, offers its list to `attempt`, and posts it if that does nothing.
    #[inline(always)]
    fn run<'a>(
        &mut self,
        offset: u64,
        options: PostOptions,
        request: impl FnOnce(RemoteBuffer) -> Request<'a>,
        attempt: impl FnOnce(&mut raw::Target, &QueuePair, u64, &[Segment]) -> bool,
    ) -> Result<Posted, Refused> {
        let (qp, address) = (self.qp, self.remote.address.wrapping_add(offset));
        let len = self.remote.len.saturating_sub(offset);
        let mut request = request(RemoteBuffer {
            address,
            len,
            ..self.remote
        })
        .id(options.id);
        request.raw.wr.send_flags = options.flags - SendFlags::INLINE;
        if offset > self.remote.len {
            let error = Fault::OverRemote.error(qp.pd().call(SendWr::CALL));
            return Err(Refused {
                error,
                memory: request.memory,
            });
        }
        if self.raw.may_be_direct {
            // The lock keeps the queue pair alive, and a scope from ending under its loan.
            let (mut ledger, mut wr) = (qp.core.send.ledger.lock(), request.raw.wr);
            if ledger.gate == Gate::Open
                && qp.check(&mut ledger, &mut request, &mut wr).is_ok()
                && attempt(
                    &mut self.raw,
                    qp,
                    address,
                    &ledger.segments[..wr.num_sge as usize],
                )
            {
                return Ok(Posted::Done(request.memory));
            }
        }
        qp.post(request).map(|()| Posted::Queued)
    }
}
