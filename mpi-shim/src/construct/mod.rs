//! Making communicators, which takes collectives.

mod communicators;
mod from_groups;
mod tag_watch;
mod topologies;

pub(crate) use communicators::Purpose;
pub(crate) use tag_watch::watch_tags;
