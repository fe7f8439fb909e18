//! The rendezvous mappings. The sender offers a message, and its bytes move once a receive has
//! matched it. Either side falls back to `copy` if it cannot register its buffer.

mod copy;
mod read;
mod write;

use bytemuck::{Pod, Zeroable};
use settings::Rendezvous;
use verbs::Access;
use verbs::raw::Region;

use super::{Header, Kind};
use crate::engine::wire::{Operation, Token, Verb};
use crate::engine::{Core, RemoteAddress, Request, Status, WorldRank};

/// A transfer's place in its own rank's table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct TransferId(pub u32);

/// The body of an `OFFER`, and of the `CLEAR` that answers it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Offer {
    /// The bytes offered, or accepted.
    pub len: u64,
    pub sender: TransferId,
    receiver: TransferId,
    /// Where to read them or write them; zero if they are to be copied.
    memory: RemoteAddress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// The sender waits for an answer.
    Offered,
    /// The receiver waits for the sender to write, or to send segments.
    Cleared,
    /// This side is moving the bytes.
    Moving,
}

/// One side of a rendezvous.
pub struct Transfer {
    peer: WorldRank,
    stage: Stage,
    /// The bytes that have yet to move.
    start: *mut u8,
    len: usize,
    /// The peer's name for it.
    remote: TransferId,
    /// What lets the peer reach the bytes. It is revoked before the request completes.
    region: Option<Region>,
    request: Request,
    /// The bytes, if they are the engine's own copy.
    owned: Option<Vec<u8>>,
    /// Whether others may write the bytes while they are sent.
    may_change: bool,
}

/// What differs between the mappings.
trait Protocol {
    /// The rights that the receiver needs on the sender's buffer.
    const OFFERS: Option<Access> = None;

    /// The receiver starts to fetch at least one byte.
    fn accept(core: &mut Core, id: TransferId, source: RemoteAddress);
}

impl Core {
    /// Offers `len` bytes, under a header that is followed by `suffix`.
    ///
    /// # Safety
    /// The bytes must stay valid until the request completes, as they do if they are `owned`.
    pub(crate) unsafe fn offer(
        &mut self,
        peer: WorldRank,
        header: Header,
        suffix: &[u8],
        (start, len): (*const u8, usize),
        owned: Option<Vec<u8>>,
    ) -> Request {
        let (request, start, stage) = (self.requests.start(), start.cast_mut(), Stage::Offered);
        let transfer = Transfer {
            peer,
            stage,
            start,
            len,
            remote: TransferId(0),
            region: None,
            request,
            owned,
            may_change: false,
        };
        let id = TransferId(self.transfers.insert(transfer) as u32);
        self.requests.note_offer(request, header, peer, id);
        let access = match self.rendezvous_for(len) {
            Rendezvous::Read => read::Pull::OFFERS,
            Rendezvous::Write => write::Push::OFFERS,
            _ => copy::Segments::OFFERS,
        };
        let memory = access
            .filter(|_| len > 0)
            .map(|access| self.expose_transfer(id, access))
            .unwrap_or_default();
        let offer = Offer {
            len: len as u64,
            sender: id,
            receiver: TransferId(0),
            memory,
        };
        self.wire.counters.round_trips += 1;
        self.send_copy(peer, header, bytemuck::bytes_of(&offer), suffix);
        request
    }

    /// As [`Core::offer`], for bytes that others may write meanwhile.
    ///
    /// # Safety
    /// The bytes must stay allocated until the request completes.
    pub(crate) unsafe fn offer_changing(
        &mut self,
        peer: WorldRank,
        header: Header,
        suffix: &[u8],
        bytes: (*const u8, usize),
    ) -> Request {
        let id = self.transfers.vacant_key();
        // SAFETY: the caller's promise, and no byte is read before the peer answers.
        let request = unsafe { self.offer(peer, header, suffix, bytes, None) };
        if let Some(transfer) = self.transfers.get_mut(id) {
            transfer.may_change = true;
        }
        request
    }

    /// A synchronous send may be small, and then a registration would cost more than a copy.
    fn rendezvous_for(&self, len: usize) -> Rendezvous {
        let mapping = &self.wire.plan.mapping;
        if len <= mapping.eager_limit.min(self.wire.plan.packet) {
            Rendezvous::Copy
        } else {
            mapping.rendezvous
        }
    }

    /// Takes `len` of the offered bytes, and then completes `request`.
    ///
    /// # Safety
    /// The `len` bytes at `start` must be the engine's until then.
    pub(crate) unsafe fn accept(
        &mut self,
        peer: WorldRank,
        offer: Offer,
        start: *mut u8,
        len: usize,
        request: Request,
    ) {
        if len == 0 {
            self.send_copy(peer, Header::new(Kind::DONE, offer.sender.0), &[], &[]);
            return self.complete(request);
        }
        let (stage, remote) = (Stage::Cleared, offer.sender);
        let transfer = Transfer {
            peer,
            stage,
            start,
            len,
            remote,
            region: None,
            request,
            owned: None,
            may_change: false,
        };
        let id = TransferId(self.transfers.insert(transfer) as u32);
        match self.rendezvous_for(offer.len as usize) {
            Rendezvous::Read => read::Pull::accept(self, id, offer.memory),
            Rendezvous::Write => write::Push::accept(self, id, offer.memory),
            _ => copy::Segments::accept(self, id, offer.memory),
        }
    }

    fn transfer(&mut self, id: TransferId) -> &mut Transfer {
        &mut self.transfers[id.0 as usize]
    }

    /// The transfer that `peer` names, if it is that peer's and at one of `stages`.
    fn named_transfer(
        &mut self,
        peer: WorldRank,
        id: TransferId,
        stages: &[Stage],
    ) -> Option<&mut Transfer> {
        self.transfers
            .get_mut(id.0 as usize)
            .filter(|transfer| transfer.peer == peer && stages.contains(&transfer.stage))
    }

    /// Lets the peer reach a transfer's bytes, and returns where they are; zero if that is refused.
    fn expose_transfer(&mut self, id: TransferId, access: Access) -> RemoteAddress {
        let Transfer { start, len, .. } = *self.transfer(id);
        if let Some((_, key)) = self.wire.domain.allocated(start, len) {
            return RemoteAddress::new(start, key);
        }
        // SAFETY: the bytes are the engine's until the request completes, and the region goes first.
        let region = unsafe { self.wire.register(start, len, access) };
        let address = region
            .as_ref()
            .map(|region| RemoteAddress::new(start, region.remote_key()));
        self.transfer(id).region = region;
        address.unwrap_or_default()
    }

    /// Asks the sender to write the bytes to `memory`, or if that is zero to send them.
    fn clear(&mut self, id: TransferId, memory: RemoteAddress) {
        let Transfer {
            peer, len, remote, ..
        } = *self.transfer(id);
        let clear = Offer {
            len: len as u64,
            sender: remote,
            receiver: id,
            memory,
        };
        self.send_copy(
            peer,
            Header::new(Kind::CLEAR, 0),
            bytemuck::bytes_of(&clear),
            &[],
        );
    }

    /// The receiver is ready. Like the other handlers of packets, it gives `None` for nonsense.
    pub(crate) fn on_clear(&mut self, peer: WorldRank, clear: Offer) -> Option<()> {
        let transfer = self.named_transfer(peer, clear.sender, &[Stage::Offered])?;
        transfer.len = usize::try_from(clear.len)
            .ok()
            .filter(|len| (1..=transfer.len).contains(len))?;
        (transfer.stage, transfer.remote) = (Stage::Moving, clear.receiver);
        match clear.memory.address {
            0 => self.start_segments(clear.sender),
            _ => self.start_moving(clear.sender, Verb::Write, clear.memory),
        }
        Some(())
    }

    /// READs or WRITEs a transfer's bytes at `remote`.
    fn start_moving(&mut self, id: TransferId, verb: Verb, remote: RemoteAddress) {
        let Transfer {
            peer, start, len, ..
        } = *self.transfer(id);
        let token = Token::Transfer(id);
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

    /// The peer has read or written the bytes, or has let the offer be withdrawn.
    pub(crate) fn on_done(
        &mut self,
        peer: WorldRank,
        id: TransferId,
        cancelled: bool,
    ) -> Option<()> {
        let request = self
            .named_transfer(peer, id, &[Stage::Offered, Stage::Cleared])?
            .request;
        if cancelled {
            self.requests.set_status(
                request,
                Status {
                    cancelled,
                    ..Status::default()
                },
            );
        }
        self.finish_transfer(id);
        Some(())
    }

    /// This side's READs or WRITEs have completed.
    pub(crate) fn on_moved(&mut self, id: TransferId) {
        let Transfer { peer, remote, .. } = *self.transfer(id);
        self.send_copy(peer, Header::new(Kind::DONE, remote.0), &[], &[]);
        self.finish_transfer(id);
    }

    /// Asks the receiver to forget an offer that it has not answered.
    pub(crate) fn withdraw(&mut self, id: TransferId, header: Header) {
        let Transfer { peer, stage, .. } = *self.transfer(id);
        if stage == Stage::Offered {
            let offer = Offer {
                sender: id,
                ..Offer::zeroed()
            };
            self.send_copy(peer, header, bytemuck::bytes_of(&offer), &[]);
        }
    }

    fn finish_transfer(&mut self, id: TransferId) {
        let Transfer {
            region,
            request,
            owned,
            ..
        } = self.transfers.remove(id.0 as usize);
        if let Some(Err(error)) = region.map(Region::deregister) {
            return self.fail(error.into());
        }
        if let Some(bytes) = owned {
            self.spare.give(bytes);
        }
        self.complete(request);
    }
}
