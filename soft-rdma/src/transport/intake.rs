//! Takes a batch of packets to their queue pairs, and keeps each locked while its packets follow one another.

use super::network::Source;
use super::table::{Locked, Transport};
use super::work::WorkLists;
use crate::memory::{Keys, Span};
use crate::os::ReadGuard;
use crate::wire::{Header, Qpn};

/// Dropping it sends what the last queue pair has to answer.
pub struct Intake<'a> {
    transport: &'a Transport,
    /// Those of the lane whose rings are being read. `None` if the packets come from sockets.
    lists: Option<&'a mut WorkLists>,
    /// Keeps the last sink registered.
    keys: Option<ReadGuard<'a, Keys>>,
    qp: Option<(Qpn, Locked<'a>)>,
}

impl<'a> Intake<'a> {
    #[inline(always)]
    pub fn new(transport: &'a Transport, lists: Option<&'a mut WorkLists>) -> Self {
        Self {
            transport,
            lists,
            keys: None,
            qp: None,
        }
    }

    #[inline(always)]
    fn turn_to(&mut self, number: Qpn) {
        self.keys = None;
        if self.qp.as_ref().is_none_or(|(held, _)| *held != number) {
            self.release();
            self.qp = self.transport.lock(number).map(|qp| (number, qp));
        }
    }

    /// Where the payload of a WRITE or of a READ's response would go, if its packet came now and passed
    /// every check. Until the next call, a link may put all but the end of it there.
    pub fn sink(&mut self, source: &Source, header: &Header) -> Option<Span<'_>> {
        self.turn_to(header.dest);
        let (_, qp) = self.qp.as_ref()?;
        let keys = self
            .keys
            .insert(self.transport.shared.keys.read(header.dest.lane()));
        qp.sink(keys, source, header)
    }

    /// Takes one packet, whatever it holds. `payload` lacks any front that is at its [`Self::sink`].
    #[inline(always)]
    pub fn receive(&mut self, source: &Source, header: &Header, payload: Span<'_>) {
        self.turn_to(header.dest);
        if let Some((_, qp)) = &mut self.qp {
            qp.receive(source, header, payload);
        }
    }

    /// Lets go of the last queue pair, which first sends what it has to answer.
    #[inline(always)]
    pub fn release(&mut self) {
        self.keys = None;
        if let Some((_, mut qp)) = self.qp.take() {
            if self.lists.is_none() {
                qp.secure_ack();
            }
            self.transport.settle(&mut qp, self.lists.as_deref_mut());
        }
    }
}

impl Drop for Intake<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.release();
    }
}
