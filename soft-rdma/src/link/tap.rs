//! The detour that packets take when faults or a capture are on. Every request is then a packet,
//! as the direct path is off in both directions.

use std::time::{Duration, Instant};

use provider::Result;
use settings::Settings;

use super::capture::Capture;
use super::faults::{DelayLine, Injector};
use super::peer::Peer;
use super::shm::LONGEST_HOLD;
use crate::address::Address;
use crate::memory::Span;
use crate::transport::{Refusal, Source};
use crate::wire::{Header, Opcode};

/// How long a packet that is due waits when its link is full.
const NO_ROOM: Duration = Duration::from_micros(200);

type Sent = std::result::Result<(), Refusal>;
/// Puts a packet on its link.
type Transmit<'a> = dyn FnMut(&Header, &[Span<'_>]) -> Sent + 'a;

pub struct Tap {
    own: Address,
    capture: Option<Capture>,
    injector: Option<Injector>,
    /// No packet comes or goes.
    pub is_down: bool,
    /// When the first delayed packet is due, or earlier.
    pub due: Option<Instant>,
}

impl Tap {
    pub fn new(settings: &Settings, own: Address) -> Result<Option<Box<Self>>> {
        let capture = settings
            .pcap
            .as_deref()
            .map(|folder| Capture::create(folder, own))
            .transpose()?;
        let injector = settings.faults.as_ref().map(Injector::new);
        Ok((capture.is_some() || injector.is_some()).then(|| {
            Box::new(Self {
                own,
                capture,
                injector,
                is_down: false,
                due: None,
            })
        }))
    }

    pub fn is_lossy(&self) -> bool {
        self.injector.as_ref().is_some_and(Injector::is_lossy)
    }

    /// Sees a packet that has arrived, and says whether it gets through.
    #[cold]
    pub fn admits(&mut self, source: &Source, header: &Header, payload: Span<'_>) -> bool {
        // What the device sends to itself has been recorded already.
        if let Some(capture) = self
            .capture
            .as_mut()
            .filter(|_| !self.is_down && !source.address.covers(self.own))
        {
            capture.record(source.address, self.own.host.ip, header, &payload.to_vec());
        }
        !self.is_down
    }

    /// Takes a packet for `peer`, whose delayed packets are in `line`.
    #[cold]
    pub fn send(
        &mut self,
        peer: &Peer,
        line: &mut DelayLine,
        header: &Header,
        payload: &[Span<'_>],
        transmit: &mut Transmit<'_>,
    ) -> Sent {
        if self.is_down && header.opcode != Opcode::CONTROL {
            return Ok(());
        } else if line.is_full() {
            return Err(Refusal::Full);
        }
        let mut bytes = Vec::new();
        let copied = payload
            .iter()
            .try_for_each(|piece| piece.append_to(&mut bytes));
        copied.map_err(|_| Refusal::Fault)?;
        let Some(injector) = &mut self.injector else {
            return self.record(peer.source.address, header, &bytes, transmit);
        };
        let now = Instant::now();
        injector.inject(now, header, bytes, line);
        self.release(peer, line, now, transmit);
        Ok(())
    }

    fn record(
        &mut self,
        to: Address,
        header: &Header,
        payload: &[u8],
        transmit: &mut Transmit<'_>,
    ) -> Sent {
        transmit(header, &[payload.into()])?;
        if let Some(capture) = &mut self.capture
            && header.opcode != Opcode::CONTROL
        {
            capture.record(self.own, to.host.ip, header, payload);
        }
        Ok(())
    }

    /// Sends the packets of `line` whose time has come, or that can wait for it in the peer's ring.
    pub fn release(
        &mut self,
        peer: &Peer,
        line: &mut DelayLine,
        now: Instant,
        transmit: &mut Transmit<'_>,
    ) {
        let keeps_order = !self.injector.as_ref().is_some_and(Injector::reorders);
        let ring = peer.shm.get().filter(|_| keeps_order);
        let early = ring.map_or(Duration::ZERO, |_| LONGEST_HOLD);
        line.release(now + early, |packet| {
            let to = peer.source.address;
            ring.map_or(Ok(()), |ring| ring.hold(&packet.header, packet.due))
                .and_then(|()| self.record(to, &packet.header, &packet.payload, transmit))
                .is_ok()
        });
        let next = line.next_due().map(|due| match due {
            _ if due > now + early => due - early,
            _ if due > now => due.min(now + NO_ROOM),
            _ => now + NO_ROOM,
        });
        self.due = self.due.into_iter().chain(next).min();
    }
}
