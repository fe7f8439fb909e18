//! The `read` mapping: the offer carries a key, and the receiver pulls the bytes with RDMA READ.

use verbs::Access;

use super::{Protocol, Stage, Transfer, TransferId, copy};
use crate::engine::wire::Verb;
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
        let Transfer { peer, len, .. } = *transfer;
        // A direct READ ends before its post returns. Any other should not wait for the note.
        let (is_long, is_direct) = (len >= LONG, core.wire.plan.direct);
        if is_long && is_direct {
            core.reassure(peer);
        }
        core.start_moving(id, Verb::Read, remote);
        if is_long && !is_direct {
            core.reassure(peer);
        }
    }
}
