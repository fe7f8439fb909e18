//! The `server` mapping: a hidden rank on the target's host maps the window's memory, and runs
//! the `message` mapping's requests in the target's place.

use std::sync::Arc;

use bytemuck::{bytes_of, try_pod_read_unaligned};

use super::Completion;
use crate::engine::{Engine, WorldRank};
use crate::rma::protocol::{Kind, Ledger, Line, WindowId};
use crate::rma::segment::Segment;
use crate::rma::shared::SharedMemory;
use crate::{Class, Error, Result};

/// The control words come first, and this keeps the data after them page-aligned.
const CONTROL_BYTES: usize = 4096;

/// The first of the hidden ranks, which are the job's last.
fn first(engine: &Engine) -> usize {
    engine.size() - engine.mapping().servers
}

/// This rank's server. The ranks of a host take that host's servers in turn.
fn assigned(engine: &Engine) -> Option<WorldRank> {
    let on_this_host = |ranks: std::ops::Range<usize>| {
        let ranks = ranks.map(|rank| WorldRank(rank as u32));
        ranks.filter(|&rank| engine.host_of(rank) == engine.host_of(engine.rank()))
    };
    let turn = on_this_host(0..engine.rank().index()).count();
    on_this_host(first(engine)..engine.size()).cycle().nth(turn)
}

/// Allocates `len` bytes for `window`, and has a server map them. Returns the line to that server.
pub fn lend(
    engine: &Engine,
    ledger: &Arc<Ledger>,
    window: WindowId,
    len: usize,
    may_conflict: bool,
) -> Result<(Arc<Segment>, Line)> {
    let nobody = || Error::new(Class::Other, "no server runs on this host");
    let line = Line::new(ledger, assigned(engine).ok_or_else(nobody)?, window);
    let created = SharedMemory::create(CONTROL_BYTES.saturating_add(len));
    let (memory, invitation, _file) = created.map_err(unshared)?;
    let plea = [bytes_of(&invitation), &[may_conflict.into()]].concat();
    line.tell(&mut engine.lock(), Kind::Adopt, &plea);
    line.settle(engine, Completion::Remote)?;
    Ok((segment_in(memory, may_conflict)?, line))
}

/// In a server, maps the memory that [`lend`]'s message names.
pub fn adopt(plea: &[u8]) -> Result<Arc<Segment>> {
    let (&may_conflict, invitation) = plea.split_last().unwrap_or((&0, &[]));
    let invitation = try_pod_read_unaligned(invitation).map_err(unshared)?;
    let memory = SharedMemory::open(invitation).map_err(unshared)?;
    segment_in(memory, may_conflict != 0)
}

fn segment_in(memory: SharedMemory, may_conflict: bool) -> Result<Arc<Segment>> {
    if memory.len() < CONTROL_BYTES {
        return Err(unshared("the memory is too small"));
    }
    let control = memory.address();
    let data = control + CONTROL_BYTES..control + memory.len();
    // SAFETY: both lie in `memory`, which was made zeroed and which the segment keeps.
    Ok(unsafe { Segment::new(Some(data), control, may_conflict, memory) })
}

fn unshared(cause: impl std::fmt::Display) -> Error {
    let message = format!("the memory cannot be shared with a server: {cause}");
    Error::new(Class::RmaShared, message)
}
