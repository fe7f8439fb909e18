//! Ranks, tags and statuses. Their special values are those of the MPICH ABI.
#![forbid(unsafe_code)]

use std::fmt;

use crate::base::MatchTag;
use crate::error::{Class, Error, Result};

/// A process's number in a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Rank(pub i32);

impl Rank {
    /// Nobody: a send to it or a receive from it completes at once.
    pub const NULL: Self = Self(-1);
    /// In a receive or probe, matches every source.
    pub const ANY: Self = Self(-2);
    /// In a collective on an intercommunicator, the root's name for itself.
    #[doc(hidden)]
    pub const ROOT: Self = Self(-3);

    /// The rank as an index. That of a negative rank is beyond any group.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// An index too large to be a rank gives a rank that no communicator has.
impl From<usize> for Rank {
    #[inline]
    fn from(index: usize) -> Self {
        Self(index.try_into().unwrap_or(i32::MAX))
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A message's label, from 0 to `i32::MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Tag(pub i32);

impl Tag {
    /// In a receive or probe, matches every tag.
    pub const ANY: Self = Self(-1);

    #[inline]
    pub(crate) fn for_send(self) -> Result<MatchTag> {
        u32::try_from(self.0)
            .map(MatchTag)
            .map_err(|_| self.invalid())
    }

    #[inline]
    pub(crate) fn for_receive(self) -> Result<MatchTag> {
        const { assert!(Self::ANY.0 as u32 == MatchTag::ANY.0) };
        match self >= Self::ANY {
            true => Ok(MatchTag(self.0 as u32)),
            false => Err(self.invalid()),
        }
    }

    #[cold]
    fn invalid(self) -> Error {
        Error::new(Class::Tag, format!("the tag {self} is negative"))
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a receive got, or a probe found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Who sent the message.
    pub source: Rank,
    /// Its tag.
    pub tag: Tag,
    /// Its length in bytes.
    pub bytes: usize,
    /// Whether the operation was cancelled before it matched.
    pub cancelled: bool,
}

impl Status {
    /// The status of anything but a receive or probe.
    pub const EMPTY: Self = Self {
        source: Rank::ANY,
        tag: Tag::ANY,
        bytes: 0,
        cancelled: false,
    };

    /// The status of a receive from [`Rank::NULL`].
    pub(crate) const NOBODY: Self = Self {
        source: Rank::NULL,
        ..Self::EMPTY
    };

    /// How many whole items of `T` the message holds.
    pub fn count<T>(&self) -> usize {
        self.bytes.checked_div(size_of::<T>()).unwrap_or(0)
    }
}

/// Checks that each of `ranks` is one of `size`.
pub(crate) fn check_ranks(ranks: &[i32], size: usize) -> Result<()> {
    match ranks.iter().find(|&&rank| Rank(rank).index() >= size) {
        Some(rank) => Err(Error::new(
            Class::Rank,
            format!("there is no rank {rank} among {size}"),
        )),
        None => Ok(()),
    }
}
