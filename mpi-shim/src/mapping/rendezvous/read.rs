//! The `read` mapping: the offer carries a key, and the receiver pulls the bytes with RDMA READ.

use verbs::Access;

use super::{Protocol, Stage, Transfer, TransferId, copy};
use crate::engine::wire::{Operation, Token, Verb};
use crate::engine::{Core, RemoteAddress};

/// A READ of this much lasts long enough for the sender to wonder whether its offer was seen.
const LONG: usize = 128 << 10;

pub struct Pull;

impl Protocol for Pull {
    const OFFERS: Option<Access> = Some(Access::REMOTE_READ);

    fn accept(core: &mut Core, id: TransferId, remote: RemoteAddress) {
        if remote.address == 0 {
            return copy::Segments::accept(core, id, remote);
        }
        let transfer = core.transfer(id);
        transfer.stage = Stage::Moving;
        let Transfer {
            peer, start, len, ..
        } = *transfer;
        if len >= LONG {
            core.reassure(peer);
        }
        let (verb, token) = (Verb::Read, Token::Transfer(id));
        let local = core.wire.reach(verb, start, len, 0);
        core.wire.counters.round_trips += 1;
        // SAFETY: the bytes are the engine's until the transfer finishes, after its token.
        unsafe {
            core.wire.start(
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
