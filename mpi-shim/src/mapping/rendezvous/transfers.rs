//! The table of rendezvous in progress, and the step that each packet calls for. Those that take a
//! packet give `None` if it makes no sense.

use settings::Rendezvous;
use slab::Slab;

use super::transfer::{Offer, Stage, Transfer, TransferId};
use super::{copy, read, write};
use crate::base::{Lent, LentMut, RequestId, WorldRank};
use crate::mapping::outbox::{Outbox, Payload};
use crate::mapping::packet::{Header, Kind};

pub struct Transfers {
    table: Slab<Transfer>,
    /// How many of them are sends.
    sends: usize,
    /// Whether ranks take turns on cores.
    is_crowded: bool,
}

impl Transfers {
    pub fn new(is_crowded: bool) -> Self {
        Self {
            table: Slab::new(),
            sends: 0,
            is_crowded,
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    /// Offers `payload`, under a header that is followed by `suffix`.
    pub fn offer(
        &mut self,
        outbox: &mut Outbox,
        (peer, header, suffix): (WorldRank, Header, Lent<'_>),
        payload: Payload,
    ) -> TransferId {
        let len = payload.bytes.len();
        self.sends += usize::from(len > 0);
        let transfer = self.insert(peer, Stage::Offered, payload);
        if mapping(outbox, peer, len) == Rendezvous::Read {
            read::offer(outbox, transfer);
        }
        let offer = Offer {
            len: len as u64,
            sender: transfer.id,
            memory: transfer.memory(),
            ..Offer::default()
        };
        outbox.activity().counters.round_trips += 1;
        outbox.send_copy(peer, header, bytemuck::bytes_of(&offer), suffix);
        offer.sender
    }

    /// Takes as many of the offered bytes as fit in `sink`, and then completes `request`.
    pub fn accept(
        &mut self,
        outbox: &mut Outbox,
        (peer, offer): (WorldRank, Offer),
        sink: LentMut<'static>,
        request: RequestId,
    ) {
        // In an exchange each rank has a message to take, and no time to help with the other's.
        let is_unaided = self.sends > 0 || self.is_crowded;
        let transfer = self.insert(peer, Stage::Cleared, Payload::lent(Lent::EMPTY, request));
        (transfer.remote, transfer.sink) = (offer.sender, sink.first(offer.len as usize));
        match (mapping(outbox, peer, offer.len as usize), offer.memory()) {
            _ if transfer.sink.is_empty() => {
                let id = transfer.id;
                self.on_moved(outbox, id.0);
            }
            (Rendezvous::Read, Some(source)) => read::accept(outbox, transfer, source, is_unaided),
            (Rendezvous::Write, _) => write::accept(outbox, transfer),
            _ => copy::accept(outbox, transfer),
        }
    }

    /// The receiver is ready.
    pub fn on_clear(&mut self, outbox: &mut Outbox, peer: WorldRank, clear: Offer) -> Option<()> {
        let transfer = self.named(peer, clear.sender, &[Stage::Offered])?;
        let offered = 1..=transfer.payload.bytes.len() as u64;
        offered.contains(&clear.len).then_some(())?;
        transfer.payload.bytes = transfer.payload.bytes.first(clear.len as usize);
        transfer.remote = clear.receiver;
        match clear.memory() {
            Some(sink) => write::on_clear(outbox, transfer, sink),
            None => copy::on_clear(outbox, self.remove(clear.sender)),
        }
        Some(())
    }

    pub fn on_segment(
        &mut self,
        outbox: &mut Outbox,
        (peer, id): (WorldRank, TransferId),
        segment: Lent<'_>,
    ) -> Option<()> {
        if copy::on_segment(outbox, self.named(peer, id, &[Stage::Cleared])?, segment)? {
            self.finish(outbox, id, false);
        }
        Some(())
    }

    /// The peer has read or written the bytes, or has let the offer be withdrawn.
    pub fn on_done(
        &mut self,
        outbox: &mut Outbox,
        (peer, id): (WorldRank, TransferId),
        is_cancelled: bool,
    ) -> Option<()> {
        self.named(peer, id, &[Stage::Offered, Stage::Cleared])?;
        self.finish(outbox, id, is_cancelled);
        Some(())
    }

    /// This side's READs or WRITEs have completed.
    pub(in crate::mapping) fn on_moved(&mut self, outbox: &mut Outbox, number: u32) {
        let Transfer { peer, remote, .. } = self.table[number as usize];
        outbox.signal(peer, Kind::DONE, remote.0);
        self.finish(outbox, TransferId(number), false);
    }

    /// Whether `id` is still the unanswered offer of `request`.
    pub fn is_offered(&self, id: TransferId, request: RequestId) -> bool {
        let transfer = self.table.get(id.0 as usize);
        transfer.is_some_and(|it| it.stage == Stage::Offered && it.payload.is_for(request))
    }

    /// Asks the receiver to forget an offer that it has not answered.
    pub fn withdraw(&mut self, outbox: &mut Outbox, id: TransferId) {
        outbox.signal(self.table[id.0 as usize].peer, Kind::CANCEL, id.0);
    }

    /// Takes every key back, once the devices have stopped.
    pub(in crate::mapping) fn abandon(&mut self) {
        self.table.drain().for_each(|transfer| drop(transfer.end()));
    }

    fn insert(&mut self, peer: WorldRank, stage: Stage, payload: Payload) -> &mut Transfer {
        let entry = self.table.vacant_entry();
        let id = TransferId(entry.key() as u32);
        entry.insert(Transfer {
            id,
            remote: TransferId::default(),
            peer,
            stage,
            payload,
            sink: LentMut::EMPTY,
            exposure: None,
        })
    }

    fn remove(&mut self, id: TransferId) -> Transfer {
        let transfer = self.table.remove(id.0 as usize);
        self.sends -= usize::from(!transfer.payload.bytes.is_empty());
        transfer
    }

    /// The transfer that `peer` names, if it is that peer's and at one of `stages`.
    fn named(
        &mut self,
        peer: WorldRank,
        id: TransferId,
        stages: &[Stage],
    ) -> Option<&mut Transfer> {
        let transfer = self.table.get_mut(id.0 as usize);
        transfer.filter(|transfer| transfer.peer == peer && stages.contains(&transfer.stage))
    }

    fn finish(&mut self, outbox: &mut Outbox, id: TransferId, is_cancelled: bool) {
        let transfer = self.remove(id);
        outbox.finish(transfer.peer, transfer.end(), is_cancelled);
    }
}

/// A synchronous send may be small, and then a registration would cost more than a copy.
fn mapping(outbox: &Outbox, peer: WorldRank, len: usize) -> Rendezvous {
    let scheme = outbox.channel.scheme(peer);
    match len <= scheme.eager_limit.min(scheme.packet) {
        true => Rendezvous::Copy,
        false => scheme.rendezvous,
    }
}
