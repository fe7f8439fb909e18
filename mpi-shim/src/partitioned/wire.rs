//! What a partitioned send tells its receive, apart from the data.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};

use crate::engine::{Core, Envelope, LentMut, MatchTag, RequestId, SendMode};
use crate::error::Result;
use crate::staging::Staging;

/// Describes a send. It travels under the program's tag.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Greeting {
    pub partitions: usize,
    /// The bytes in each.
    pub each: usize,
    /// The tag of all that follows.
    pub tag: MatchTag,
}

impl Greeting {
    /// The bytes in all partitions.
    pub fn bytes(self) -> usize {
        self.partitions * self.each
    }
}

/// The sender's partitions that the next message holds.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Run {
    pub first: usize,
    pub count: usize,
}

impl Run {
    /// Where the run lies if each partition is `each` long.
    pub fn span(self, each: usize) -> Range<usize> {
        self.first * each..(self.first + self.count) * each
    }
}

/// Memory for a value that the engine sends or receives.
pub(super) struct Note<T>(Staging, std::marker::PhantomData<T>);

impl<T: Pod + Send> Note<T> {
    pub fn new(value: T) -> Result<Self> {
        let bytes = Staging::new(size_of::<T>())?;
        bytes.bytes().store(bytes_of(&value));
        Ok(Self(bytes, std::marker::PhantomData))
    }

    pub fn send(self, core: &mut Core, to: Envelope) {
        // SAFETY: the note is kept until the send is complete.
        let data = unsafe { self.0.bytes().extend() };
        let id = core.isend(to, data.into(), SendMode::Standard);
        core.detach_then(id, move |_, _| drop(self));
    }

    /// Starts to receive its value.
    ///
    /// # Safety
    /// The note is kept, and not read, until the receive is complete.
    pub unsafe fn receive(&self, core: &mut Core, from: Envelope) -> RequestId {
        // SAFETY: the caller's promise.
        core.irecv(from, unsafe { self.0.bytes().extend() })
    }

    pub fn read(&self) -> T {
        let mut value = T::zeroed();
        LentMut::from(bytes_of_mut(&mut value)).store(self.0.bytes());
        value
    }
}
