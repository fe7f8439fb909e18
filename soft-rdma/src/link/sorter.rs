//! Takes a link's packets: its own go to its control, and the rest past the tap to the transport.

use super::control::Control;
use super::tap::Tap;
use super::tcp::input::Recipient;
use super::{Carrier, Fabric};
use crate::address::Address;
use crate::memory::Span;
use crate::transport::{Route, Source, Transport};
use crate::wire::{Header, Opcode};

pub struct Sorter<'a> {
    source: Source,
    control: &'a mut Control,
    mail: &'a mut Vec<(Address, Vec<u8>)>,
    has_errands: &'a mut bool,
    tap: Option<&'a mut Tap>,
    transport: &'a mut Transport,
}

impl Fabric {
    /// The link of `route`, and what takes its packets.
    #[inline(always)]
    pub(super) fn sorter<'a>(
        &'a mut self,
        route: Route,
        transport: &'a mut Transport,
    ) -> Option<(&'a mut Carrier, Sorter<'a>)> {
        let peer = self.peers.get_mut(route.0 as usize)?;
        let sorter = Sorter {
            source: Source {
                route,
                address: peer.address,
            },
            control: &mut peer.control,
            mail: &mut self.mail,
            has_errands: &mut self.has_errands,
            tap: self.tap.as_deref_mut(),
            transport,
        };
        Some((&mut peer.carrier, sorter))
    }
}

impl Recipient for Sorter<'_> {
    fn target(&mut self, header: &Header) -> Option<Span<'_>> {
        // The tap must see a packet before it has any effect.
        self.tap
            .is_none()
            .then(|| self.transport.target(&self.source, header))?
    }

    #[inline(always)]
    fn take(&mut self, header: &Header, payload: Span<'_>) {
        let source = &self.source;
        if header.opcode == Opcode::CONTROL {
            *self.has_errands |= self.control.receive(source, header, payload, self.mail);
        } else if self
            .tap
            .as_mut()
            .is_none_or(|tap| tap.admits(source, header, payload))
        {
            self.transport.receive(source, header, payload);
        }
    }
}
