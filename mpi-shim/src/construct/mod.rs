//! Making communicators, which takes collectives.

mod communicators;
mod topologies;

pub(crate) use communicators::Purpose;
