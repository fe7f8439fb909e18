//! Why a responder does not execute a request, and the check of a remote key that most requests need.

use std::fmt;

use provider::abi::{Access, WcStatus};

use super::context::Context;
use crate::memory::{Keys, Span};
use crate::wire::{Extension, Key};

pub enum Rejection {
    NotReady,
    Invalid(String),
    Access(String),
    /// The receive cannot take the message, and completes with this status.
    Receive(WcStatus, String),
}

#[cold]
pub fn invalid(cause: fmt::Arguments<'_>) -> Rejection {
    Rejection::Invalid(cause.to_string())
}

#[cold]
pub fn denied(cause: impl fmt::Display) -> Rejection {
    Rejection::Access(cause.to_string())
}

/// The memory behind `len` bytes, `offset` into a request's target. No key is needed for none.
#[inline(always)]
pub fn check_target<'a>(
    qp: &Context,
    keys: &'a Keys,
    target: &Extension,
    offset: u32,
    len: u32,
    right: Access,
) -> Result<Span<'a>, Rejection> {
    let operation = match right {
        Access::REMOTE_WRITE => "WRITE",
        Access::REMOTE_READ => "READ",
        _ => "atomic",
    };
    if !qp.attr.qp_access_flags.contains(right) {
        return Err(invalid(format_args!(
            "its qp_access_flags do not allow a remote {operation}"
        )));
    } else if len == 0 {
        return Ok(Span::from(&[][..]));
    }
    let address = target.address.wrapping_add(offset.into());
    let checked = keys.check(
        Key(target.key),
        qp.domain,
        qp.number,
        right,
        address,
        len.into(),
    );
    if let Some(regions) = qp.shared.checker.get()
        && checked.is_ok()
    {
        let (qp, key) = (qp.number.get(), target.key);
        regions.serve(&checker::PeerRequest {
            qp,
            key,
            address,
            len,
            right,
        });
    }
    checked.map_err(|error| denied(error.explain("rkey", operation)))
}
