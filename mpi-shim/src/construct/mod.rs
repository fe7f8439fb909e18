//! Making communicators, which takes collectives.

mod communicators;
mod from_groups;
mod topologies;

pub(crate) use communicators::Purpose;
