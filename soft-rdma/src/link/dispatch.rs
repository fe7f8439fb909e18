//! Takes the packets of any link: control frames go to whoever next does the control work, and the
//! rest past the tap to the transport.

use super::control::Frame;
use super::links::Links;
use super::tcp::input::Recipient;
use crate::memory::Span;
use crate::transport::{Intake, Source};
use crate::wire::{Header, Opcode};

pub struct Dispatcher<'a, 'b> {
    pub links: &'a Links,
    pub source: &'a Source,
    pub intake: &'a mut Intake<'b>,
}

impl Dispatcher<'_, '_> {
    /// Takes a packet that may not be for the transport, and says whether it is.
    #[cold]
    fn screen(&self, header: &Header, payload: Span<'_>) -> bool {
        let status = &self.links.status;
        if header.opcode != Opcode::CONTROL {
            let tap = &mut self.links.fabric().output.tap;
            return (tap.as_mut()).is_none_or(|tap| tap.admits(self.source, header, payload));
        } else if let Some(frame) = Frame::parse(header, payload) {
            status.control_frames.push((*self.source, frame));
            status.has_control_work.raise();
        }
        false
    }
}

impl Recipient for Dispatcher<'_, '_> {
    fn target(&mut self, header: &Header) -> Option<Span<'_>> {
        // The tap must see a packet before it has any effect.
        (!self.links.is_tapped).then(|| self.intake.sink(self.source, header))?
    }

    #[inline(always)]
    fn take(&mut self, header: &Header, payload: Span<'_>) {
        let is_plain = header.opcode != Opcode::CONTROL && !self.links.is_tapped;
        if is_plain || self.screen(header, payload) {
            self.intake.receive(self.source, header, payload);
        }
    }
}
