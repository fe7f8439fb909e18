//! The detour that packets take when faults or a capture are on. Every request is then a packet,
//! as the direct path is off in both directions.

use std::time::{Duration, Instant};

use provider::Result;
use settings::Settings;

use super::Fabric;
use super::capture::Capture;
use super::faults::Injector;
use crate::address::Address;
use crate::memory::Span;
use crate::transport::{Refusal, Route, Source};
use crate::wire::{Header, Opcode};

/// How long a packet that is due waits when its link is full.
const NO_ROOM: Duration = Duration::from_micros(200);

pub struct Tap {
    own: Address,
    capture: Option<Capture>,
    injector: Option<Injector>,
    /// No packet comes or goes.
    pub is_down: bool,
    /// When the first delayed packet is due, or earlier.
    due: Option<Instant>,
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
}

impl Fabric {
    #[cold]
    pub(super) fn send_tapped(
        &mut self,
        route: Route,
        header: &Header,
        payload: &[Span<'_>],
    ) -> std::result::Result<(), Refusal> {
        let (Some(tap), Some(peer)) = (&mut self.tap, self.peers.get_mut(route.0 as usize)) else {
            return Err(Refusal::Full);
        };
        if tap.is_down && header.opcode != Opcode::CONTROL {
            return Ok(());
        } else if peer.lane.is_full() || !peer.carrier.is_open() {
            return Err(Refusal::Full);
        }
        let mut bytes = Vec::new();
        payload
            .iter()
            .try_for_each(|piece| piece.append_to(&mut bytes))
            .map_err(|_| Refusal::Fault)?;
        let Some(injector) = &mut tap.injector else {
            return self.send_recorded(route, header, &bytes);
        };
        let now = Instant::now();
        injector.inject(now, header, bytes, &mut peer.lane);
        self.release_lane(route, now);
        Ok(())
    }

    fn send_recorded(
        &mut self,
        route: Route,
        header: &Header,
        payload: &[u8],
    ) -> std::result::Result<(), Refusal> {
        self.transmit(route, header, &[payload.into()])?;
        if let Some(Tap {
            capture: Some(capture),
            own,
            ..
        }) = self.tap.as_deref_mut()
            && header.opcode != Opcode::CONTROL
        {
            capture.record(
                *own,
                self.peers[route.0 as usize].address.host.ip,
                header,
                payload,
            );
        }
        Ok(())
    }

    fn release_lane(&mut self, route: Route, now: Instant) {
        let mut lane = std::mem::take(&mut self.peers[route.0 as usize].lane);
        lane.release(now, |packet| {
            self.send_recorded(route, &packet.header, &packet.payload)
                .is_ok()
        });
        if let Some(tap) = &mut self.tap {
            tap.due = tap
                .due
                .into_iter()
                .chain(
                    lane.next_due()
                        .map(|due| if due > now { due } else { now + NO_ROOM }),
                )
                .min();
        }
        self.peers[route.0 as usize].lane = lane;
    }

    /// When a delayed packet is next due.
    #[inline]
    pub fn delayed_until(&self) -> Option<Instant> {
        self.tap.as_ref()?.due
    }

    /// Sends the delayed packets whose time has come.
    #[cold]
    pub fn release_delayed(&mut self) {
        let now = Instant::now();
        if self
            .tap
            .as_mut()
            .and_then(|tap| tap.due.take_if(|due| *due <= now))
            .is_some()
        {
            for index in 0..self.peers.capacity() {
                if self
                    .peers
                    .get(index)
                    .is_some_and(|peer| peer.lane.next_due().is_some())
                {
                    self.release_lane(Route(index as u32), now);
                }
            }
        }
    }
}
