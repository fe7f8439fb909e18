//! The checks that a request can fail, and the words for each.

use std::mem::ManuallyDrop;

use crate::error::Call;
use crate::{Capability, Error, ErrorKind, Memory, Refused, raw};

/// Why a request was refused before the device saw it.
#[derive(Clone, Copy)]
pub(crate) enum Fault {
    Full,
    Early,
    Closed,
    Foreign,
    ForeignPath,
    TooLong,
    OverMaxMessage,
    OverMtu,
    OverRemote,
    OverInline,
    Segments,
    ReadSegments,
    NotAWord,
    Shared,
    LentToShared,
    ReadOnly,
    NoBounce,
    Lacks(Capability),
}

impl Fault {
    #[cold]
    pub fn error(self, call: Call) -> Error {
        let wrong_state = |reason| call.error(ErrorKind::WrongState, reason);
        call.invalid(match self {
            Self::Full => return raw::queue_full(call),
            Self::Early => return wrong_state("the queue pair is not connected yet"),
            Self::Closed => return wrong_state("the queue pair has been stopped for good"),
            Self::NoBounce => {
                let reason = "on iWARP a READ into a local buffer needs a region of its own, and \
                              there is no memory to register";
                return call.error(ErrorKind::Exhausted, reason);
            }
            Self::Lacks(capability) => return call.unsupported(capability),
            Self::Foreign => "the memory is of another protection domain, or its scope has ended",
            Self::ForeignPath => "the address handle is of another protection domain",
            Self::TooLong => "a message holds at most 2 GiB",
            Self::OverMaxMessage => "a message holds at most the port's `max_msg_sz`",
            Self::OverMtu => "a datagram holds at most the port's MTU",
            Self::OverRemote => "the remote buffer is shorter than the local one",
            Self::OverInline => "the bytes don't fit inline; use a buffer, or raise `max_inline`",
            Self::Segments => "the list has more buffers than the queue has segments",
            Self::ReadSegments => "a READ has more buffers than the device's `max_sge_rd`",
            Self::NotAWord => "an atomic needs 8 local bytes and an aligned remote word",
            Self::Shared => "the queue pair takes its receives from a shared queue",
            Self::LentToShared => "a shared queue cannot give lent memory back when its scope ends",
            Self::ReadOnly => "a shared borrow cannot be filled; use `lend_mut`",
        })
    }

    #[inline(always)]
    pub fn refuse(self, call: Call, memory: ManuallyDrop<Memory>) -> Refused {
        let error = self.error(call);
        Refused {
            error,
            memory: ManuallyDrop::into_inner(memory),
        }
    }
}
