//! The `server` scheme: a hidden rank on the target's host maps the part's memory, and runs the
//! `message` scheme's requests in the target's place.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::bytes_of;

use crate::engine::{Engine, WorldRank};
use crate::error::{Class, Error, Result};
use crate::rma::protocol::header::{Allocation, Opcode, PartId};
use crate::rma::protocol::origin::{Completion, Outstanding, Session};
use crate::rma::segment::Segment;
use crate::rma::shared_memory::Receiver;

/// The hidden ranks, which are the job's last.
pub fn servers(engine: &Engine) -> Range<usize> {
    engine.size() - engine.mapping().servers..engine.size()
}

/// This rank's server. The ranks of a host take that host's servers in turn.
fn assigned(engine: &Engine) -> Option<WorldRank> {
    let on_this_host = |ranks: Range<usize>| {
        let ranks = ranks.map(|rank| WorldRank(rank as u32));
        ranks.filter(|&rank| engine.host_of(rank) == engine.host_of(engine.rank()))
    };
    let turn = on_this_host(0..engine.rank().index()).count();
    on_this_host(servers(engine)).cycle().nth(turn)
}

/// Has a server make and serve `len` bytes for `part`. Returns them, and the session with that server.
pub fn allocate(
    engine: &Engine,
    outstanding: &Outstanding,
    part: PartId,
    len: usize,
    may_conflict: bool,
) -> Result<(Arc<Segment>, Session)> {
    let nobody = || Error::new(Class::Other, "no server runs on this host");
    let session = Session::new(outstanding, assigned(engine).ok_or_else(nobody)?, part);
    let (receiver, len) = (Receiver::open()?, len.saturating_add(Allocation::DATA));
    let wanted = Allocation {
        owner: receiver.recipient,
        len,
        may_conflict: may_conflict.into(),
    };
    session.send_control(&mut engine.lock(), Opcode::Allocate, bytes_of(&wanted));
    session.complete(engine, Completion::Remote)?;
    let memory = Arc::new(
        receiver
            .receive(len)
            .inspect_err(|_| free(engine, &session))?,
    );
    memory.copy_on_fork(Allocation::DATA..len);
    let segment = Segment::in_shared_memory(&memory, 0, Allocation::DATA..len, may_conflict);
    Ok((segment, session))
}

/// Tells the server that its part is gone.
pub fn free(engine: &Engine, session: &Session) {
    session.send_control(&mut engine.lock(), Opcode::Free, &[]);
}
