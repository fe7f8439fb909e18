//! The `write` mapping: the receiver answers with a key, and the sender pushes with RDMA WRITE.

use verbs::Access;

use super::{Protocol, Transfer, TransferId};
use crate::engine::wire::{Operation, Token, Verb};
use crate::engine::{Core, RemoteAddress};

pub struct Push;

impl Protocol for Push {
    fn accept(core: &mut Core, id: TransferId, _: RemoteAddress) {
        let sink = core.expose_transfer(id, Access::LOCAL_WRITE | Access::REMOTE_WRITE);
        core.clear(id, sink);
    }
}

impl Core {
    pub(super) fn start_writing(&mut self, id: TransferId, remote: RemoteAddress) {
        let Transfer {
            peer, start, len, ..
        } = *self.transfer(id);
        let (verb, token) = (Verb::Write, Token::Transfer(id));
        let local = self.wire.reach(verb, start, len, 0);
        self.wire.counters.round_trips += 1;
        // SAFETY: the bytes are the engine's until the transfer finishes, after its token.
        unsafe {
            self.wire.start(
                peer.index(),
                Operation {
                    verb,
                    start,
                    len,
                    local,
                    remote,
                    token,
                },
            )
        };
    }
}
