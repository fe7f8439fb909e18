//! The record of an MPI rank: its calls with their times, what it asked of its device, and what
//! each of those waited for. `mpi-shim` writes it through a [`Recorder`], and `replay` reads it.
//!
//! A record is a graph with two kinds of node. The *application's events* follow one another in the
//! program's order. A [`Step`] is what the library does when something comes about, such as handling
//! a packet. It names its [`Cause`]s and has no place in that order, so a replay on another fabric
//! can move it. The mappings have chosen every packet and verb by then, and a replay knows no protocol.
//!
//! **This crate is internal.** Any release may change it, and the format of its files.
#![forbid(unsafe_code)]

mod event;
mod file;
mod recorder;

pub use cards::Verb;
pub use event::{
    Action, Awaited, Cause, Completion, Event, Header, Nanos, Operation, Progress, Purpose, Step,
    Summary, Time,
};
pub use file::{Error, Reader, Writer};
pub use recorder::{Key, Mark, Recorder, Section, become_progress_thread};
