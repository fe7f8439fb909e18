//! One side of a rendezvous, and what the two sides tell each other.

use bytemuck::{Pod, Zeroable};

use crate::base::{Lent, LentMut, WorldRank};
use crate::mapping::outbox::{Outbox, Payload};
use crate::mapping::packet::{Header, Kind};
use crate::path::{Exposure, OneSided, RemoteAddress, Verb};

/// A transfer's place in its own rank's table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct TransferId(pub u32);

/// The body of an `OFFER`, and of the `CLEAR` that answers it.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Offer {
    /// The bytes offered, or accepted.
    pub len: u64,
    pub sender: TransferId,
    pub(super) receiver: TransferId,
    /// Where to read them or write them; zero if they are to be copied.
    pub(super) memory: RemoteAddress,
}

impl Offer {
    pub(super) fn memory(&self) -> Option<RemoteAddress> {
        Some(self.memory).filter(|memory| memory.address() != 0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The sender waits for an answer.
    Offered,
    /// The receiver waits for the sender to write, or to send segments.
    Cleared,
    /// This side is moving the bytes.
    Moving,
}

pub struct Transfer {
    pub id: TransferId,
    /// The peer's name for it.
    pub remote: TransferId,
    pub peer: WorldRank,
    pub stage: Stage,
    /// The sender's bytes. The receiver's is empty, and only completes its request.
    pub payload: Payload,
    /// The receiver's room that has yet to be filled.
    pub sink: LentMut<'static>,
    /// What lets the peer reach the bytes. It is revoked before the request completes.
    pub exposure: Option<Exposure>,
}

impl Transfer {
    /// Where the peer can reach the bytes; zero if it cannot.
    pub fn memory(&self) -> RemoteAddress {
        let exposure = self.exposure.as_ref();
        exposure.map(|exposure| exposure.remote).unwrap_or_default()
    }

    /// Asks the sender to write the bytes if the sink is exposed, and else to send them.
    pub fn clear(&self, outbox: &mut Outbox) {
        let clear = Offer {
            len: self.sink.len() as u64,
            sender: self.remote,
            receiver: self.id,
            memory: self.memory(),
        };
        let header = Header::new(Kind::CLEAR, 0);
        outbox.send_copy(self.peer, header, bytemuck::bytes_of(&clear), Lent::EMPTY);
    }

    /// READs or WRITEs the bytes at `remote`. It `is_unaided` if the peer is likely to be busy.
    pub fn start_moving(
        &mut self,
        outbox: &mut Outbox,
        verb: Verb,
        remote: RemoteAddress,
        is_unaided: bool,
    ) {
        self.stage = Stage::Moving;
        let (channel, peer) = (&mut outbox.channel, self.peer);
        let segment_size = channel.scheme(peer).segment_size;
        OneSided::on(&mut channel.paths, peer).start_transfer(
            (verb, remote),
            (segment_size, is_unaided),
            self.id.0,
        );
    }

    /// Takes the peer's key back, and gives up the bytes.
    pub fn end(self) -> Payload {
        if let Some(exposure) = self.exposure {
            exposure.revoke();
        }
        self.payload
    }
}
