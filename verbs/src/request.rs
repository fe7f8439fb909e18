//! Requests for a send queue, which own their memory.

use std::fmt;

use crate::raw::{self, Segment};
use crate::{
    AddressHandle, Buffer, Connected, Exposed, Lent, Local, Memory, Rc, ReadSink, RemoteBuffer,
    RemoteKey, Ud,
};

/// What a SEND or WRITE transfers: the selection of a buffer or of a list of them, or borrowed
/// bytes, which are copied inline and so must fit the queue pair's `max_inline`.
#[derive(Debug)]
pub struct Source<'a> {
    memory: Memory,
    inline: &'a [u8],
}

impl<'a> From<&'a [u8]> for Source<'a> {
    #[inline]
    fn from(inline: &'a [u8]) -> Self {
        let memory = Memory::None;
        Self { memory, inline }
    }
}

impl<'a, const N: usize> From<&'a [u8; N]> for Source<'a> {
    #[inline]
    fn from(inline: &'a [u8; N]) -> Self {
        inline.as_slice().into()
    }
}

macro_rules! sources {
    ($($held:ty),*) => {$(
        impl From<$held> for Source<'_> {
            #[inline]
            fn from(held: $held) -> Self {
                Self { memory: held.into(), inline: &[] }
            }
        }
    )*};
}
sources!(
    Memory,
    Buffer<Local>,
    Buffer<Exposed>,
    Buffer<Lent>,
    Vec<Buffer<Local>>,
    Vec<Buffer<Exposed>>,
    Vec<Buffer<Lent>>
);

/// A request for the send queue of a [`QueuePair<T>`](crate::QueuePair). It is signalled, with
/// id 0, unless told otherwise.
///
/// ```
/// use verbs::{Access, Request};
///
/// let (mut a, b) = verbs::pair()?;
/// let target = b.pd.allocate_exposed(8, Access::REMOTE_WRITE)?;
/// a.qp.post_batch(&mut vec![
///     Request::write(b"left", target.remote()).unsignalled(),
///     Request::write(b"over", target.remote().slice(4..)).id(7),
/// ])?;
/// assert_eq!(a.complete()?.id(), 7);
/// # Ok::<(), verbs::Error>(())
/// ```
#[must_use = "a request does nothing until it is posted"]
pub struct Request<'a, T = Rc> {
    /// All but the segments, which posting fills in.
    pub(crate) raw: raw::Request<'a, T>,
    pub(crate) memory: Memory,
    /// Empty unless `memory` is `None`.
    pub(crate) inline: &'a [u8],
    /// How many bytes the remote buffer has.
    pub(crate) limit: u64,
    pub(crate) destination: Option<&'a AddressHandle>,
}

/// Stands for an atomic's segment until it is posted.
const LATER: &Segment = &Segment::EMPTY;

impl<'a, T> Request<'a, T> {
    #[inline(always)]
    fn new(raw: raw::Request<'a, T>, source: Source<'a>, limit: u64) -> Self {
        Self {
            raw,
            memory: source.memory,
            inline: source.inline,
            limit,
            destination: None,
        }
    }

    #[inline(always)]
    fn map(self, change: impl FnOnce(raw::Request<'a, T>) -> raw::Request<'a, T>) -> Self {
        let raw = change(self.raw);
        Self { raw, ..self }
    }

    /// Sets the id that its completion carries. Ids need not be distinct.
    #[inline]
    pub fn id(self, id: u64) -> Self {
        self.map(|raw| raw.id(id))
    }

    /// Spares the device a completion. If it has memory, polling returns that just before the
    /// next signalled request's, in a completion of its own; otherwise it shows only by failing.
    ///
    /// The queue never jams: the request that fills it is signalled regardless. It stays full until
    /// that completion has been polled.
    #[inline]
    pub fn unsignalled(self) -> Self {
        self.map(raw::Request::unsignalled)
    }

    /// Wakes a receiver that is armed for solicited completions only.
    #[inline]
    pub fn solicited(self) -> Self {
        self.map(raw::Request::solicited)
    }

    /// Adds immediate data. A WRITE with it uses up one of the peer's receives.
    ///
    /// # Panics
    ///
    /// Unless it is a SEND or a WRITE, and invalidates nothing.
    #[inline]
    #[track_caller]
    pub fn immediate(self, value: u32) -> Self {
        let raw = self.raw.immediate(value);
        Self { raw, ..self }
    }

    /// Gives its memory back, unposted.
    pub fn into_memory(self) -> Memory {
        self.memory
    }
}

impl<'a, T: Connected> Request<'a, T> {
    /// A SEND, into the peer's oldest receive.
    #[inline]
    pub fn send(source: impl Into<Source<'a>>) -> Self {
        Self::new(raw::Request::send(&[]), source.into(), u64::MAX)
    }

    /// An RDMA WRITE to the front of `target`.
    #[inline]
    pub fn write(source: impl Into<Source<'a>>, target: RemoteBuffer) -> Self {
        let raw = raw::Request::write(&[], target.address, target.key);
        Self::new(raw, source.into(), target.len)
    }

    /// Revokes the key of one of this side's type 2 windows.
    #[inline]
    pub fn invalidate(key: RemoteKey) -> Self {
        Self::new(raw::Request::invalidate(key), Memory::None.into(), 0)
    }
}

impl Request<'_, Rc> {
    /// An RDMA READ from the front of `source`, which fills the selection of `sink`.
    #[inline]
    pub fn read(sink: impl ReadSink, source: RemoteBuffer) -> Self {
        let raw = raw::Request::read(&[], source.address, source.key);
        Self::new(raw, Source::from(sink.into()), source.len)
    }

    /// Adds to the aligned word at the front of `word`, and puts its old value in the 8 selected
    /// bytes of `old`.
    #[inline]
    pub fn fetch_add(old: impl Into<Memory>, word: RemoteBuffer, add: u64) -> Self {
        let raw = raw::Request::fetch_add(LATER, word.address, word.key, add);
        Self::new(raw, Source::from(old.into()), word.len)
    }

    /// Replaces the aligned word at the front of `word` with `new` if it is `expected`, and puts
    /// its old value in the 8 selected bytes of `old`.
    #[inline]
    pub fn compare_swap(
        old: impl Into<Memory>,
        word: RemoteBuffer,
        expected: u64,
        new: u64,
    ) -> Self {
        let raw = raw::Request::compare_swap(LATER, word.address, word.key, expected, new);
        Self::new(raw, Source::from(old.into()), word.len)
    }

    /// Holds it back until earlier READs and atomics have completed.
    #[inline]
    pub fn fenced(self) -> Self {
        self.map(raw::Request::fenced)
    }

    /// Revokes the key of one of the receiver's type 2 windows as it arrives.
    ///
    /// # Panics
    ///
    /// Unless it is a SEND with no immediate data.
    #[inline]
    #[track_caller]
    pub fn invalidating(self, key: RemoteKey) -> Self {
        let raw = self.raw.invalidating(key);
        Self { raw, ..self }
    }
}

impl<'a> Request<'a, Ud> {
    /// A SEND of one datagram, of at most the port's MTU.
    #[inline]
    pub fn send_to(source: impl Into<Source<'a>>, destination: &'a AddressHandle) -> Self {
        let raw = raw::Request::send_to(&[], destination);
        let destination = Some(destination);
        Self {
            destination,
            ..Self::new(raw, source.into(), u64::MAX)
        }
    }
}

impl<T> fmt::Debug for Request<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of {:?}", self.raw, self.memory)
    }
}
