//! Reads the devices' asynchronous events, and reports a card or a port that has died, or a peer
//! that has left a job which does not end.

use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};

use verbs::{AsyncEvent, Device, EventSource, EventType};

use super::link::Link;
use super::paths::Paths;
use crate::base::{Failure, Result};

/// How long a port may be down. A queue pair tries 8 times, at most 2.1 s apart, so a shorter
/// outage may harm no connection.
const LONGEST_OUTAGE: Duration = Duration::from_secs(20);
/// How much sooner than this rank a peer may learn that all have finalized, and go.
const LONGEST_HEAD_START: Duration = Duration::from_secs(20);
/// How often a rank that polls asks for events. On a card each asking is a system call.
const ASK_EVERY: Duration = Duration::from_millis(10);

struct Watched {
    device: Device,
    down_since: Option<Instant>,
}

pub struct Health {
    devices: Vec<Watched>,
    asked_at: Instant,
    /// When a failure was first seen to have been excused.
    excused_since: Option<Instant>,
}

impl Health {
    pub fn new(paths: &Paths) -> Self {
        let watch = |device: &Device| Watched {
            device: device.clone(),
            down_since: None,
        };
        let domains = paths.registry.domains.iter();
        Self {
            devices: domains.map(|domain| watch(domain.pd.device())).collect(),
            asked_at: Instant::now(),
            excused_since: None,
        }
    }

    /// These are readable when there are events.
    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        (self.devices.iter()).map(|it| it.device.event_fd().as_raw_fd())
    }

    /// Whether a port is down or a peer has gone, so that time must be kept.
    pub fn has_outage(&self, paths: &Paths) -> bool {
        paths.activity.excused.is_some() || self.devices.iter().any(|it| it.down_since.is_some())
    }

    pub fn run_timers(&mut self, paths: &mut Paths, now: Instant) {
        if now.duration_since(self.asked_at) >= ASK_EVERY {
            self.poll(paths, now);
        }
    }

    /// Takes every event.
    pub fn poll(&mut self, paths: &mut Paths, now: Instant) {
        self.asked_at = now;
        for watched in &mut self.devices {
            if let Err(failure) = watched.poll(paths, now) {
                paths.activity.fail(failure);
            }
        }
        // A rank that has finalized may serve for hours, and a peer may be waiting for its answer.
        let is_too_long = |_: &mut Failure| {
            now.duration_since(*self.excused_since.get_or_insert(now)) > LONGEST_HEAD_START
        };
        if let Some(failure) = paths.activity.excused.take_if(is_too_long) {
            paths.activity.fail(failure);
        }
    }
}

impl Watched {
    fn poll(&mut self, paths: &mut Paths, now: Instant) -> Result<()> {
        while let Some(event) = self.device.poll_event()? {
            log::info!("{} reports {}", self.device.name(), event.kind);
            paths.activity.note_work();
            self.on_event(paths, event, now)?;
        }
        let is_too_long = |since: &mut Instant| now.duration_since(*since) > LONGEST_OUTAGE;
        match self.down_since.take_if(is_too_long) {
            Some(_) => Ok(self.device.check_port()?),
            None => Ok(()),
        }
    }

    fn on_event(&mut self, paths: &mut Paths, event: AsyncEvent, now: Instant) -> Result<()> {
        use EventType as E;
        let own_port = EventSource::Port(self.device.default_port());
        match (event.kind, event.source) {
            (E::PORT_ERR, port) if port == own_port => _ = self.down_since.get_or_insert(now),
            (E::PORT_ACTIVE, port) if port == own_port => self.down_since = None,
            (E::SRQ_LIMIT_REACHED, _) => paths.watch_shared_queues(),
            (kind @ (E::DEVICE_FATAL | E::CQ_ERR | E::SRQ_ERR), _) => {
                let name = self.device.name();
                return Err(Failure::Device(format!(
                    "{name} reports {kind}; see `dmesg`"
                )));
            }
            // With no request or receive of its own to flush, a queue pair gives no other sign.
            (kind @ (E::QP_FATAL | E::QP_REQ_ERR | E::QP_ACCESS_ERR), EventSource::Qp(id)) => {
                let has_it = |link: &&Link| link.connected().is_some_and(|qp| qp.id() == id);
                let link = paths.links.iter().find(has_it);
                if let Some(link) = link.filter(|link| link.queue.is_open()) {
                    paths.lose(link.id, format!("its queue pair failed with {kind}"));
                }
            }
            _ => {}
        }
        Ok(())
    }
}
