//! The `write` mapping: the receiver answers with a key, and the sender pushes with RDMA WRITE.

use verbs::Access;

use super::{Protocol, TransferId};
use crate::engine::{Core, RemoteAddress};

pub struct Push;

impl Protocol for Push {
    fn accept(core: &mut Core, id: TransferId, _: RemoteAddress) {
        let sink = core.expose_transfer(id, Access::LOCAL_WRITE | Access::REMOTE_WRITE);
        core.clear(id, sink);
    }
}
