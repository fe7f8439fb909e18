//! The faults that happen at a chosen request: its failure, and the port's going down.

use std::time::{Duration, Instant};

use provider::abi::{EventType, MwType, SendWr, WcStatus};
use provider::{AsyncEvent, EventSource, PostError};
use settings::Faults;

use super::Engine;
use crate::wire::Qpn;

pub struct Script {
    /// Send requests that the device has accepted.
    posted: u64,
    fail: Option<u64>,
    down: Option<u64>,
    outage: Option<Duration>,
    up_at: Option<Instant>,
}

impl Script {
    pub fn new(faults: &Faults) -> Option<Box<Self>> {
        let Faults {
            fail,
            down,
            up: outage,
            ..
        } = *faults;
        fail.or(down).map(|_| {
            Box::new(Self {
                posted: 0,
                fail,
                down,
                outage,
                up_at: None,
            })
        })
    }
}

impl Engine {
    /// Posts a list one request at a time.
    ///
    /// # Safety
    /// `next` must be null or start a well-formed list.
    #[cold]
    pub(super) unsafe fn post_scripted(
        &mut self,
        qp: Qpn,
        mut next: *const SendWr,
        mw_type: MwType,
    ) -> Result<(), PostError<SendWr>> {
        // SAFETY: the caller's promise.
        while let (Some(request), Some(script)) = (unsafe { next.as_ref() }, &mut self.script) {
            let number = script.posted + 1;
            let fate = if script.fail == Some(number) {
                WcStatus::RETRY_EXC_ERR
            } else {
                WcStatus::SUCCESS
            };
            if script.down.take_if(|down| *down == number).is_some() {
                script.up_at = script.outage.map(|outage| Instant::now() + outage);
                self.set_port_down(true);
            }
            let alone = SendWr {
                next: std::ptr::null(),
                ..*request
            };
            // SAFETY: the caller's promise.
            let posted = unsafe {
                self.transport
                    .post_send(qp, &alone, mw_type, fate, &mut self.fabric)
            };
            posted.map_err(|refusal| PostError {
                first_refused: next,
                ..refusal
            })?;
            self.script
                .iter_mut()
                .for_each(|script| script.posted = number);
            next = request.next;
        }
        Ok(())
    }

    /// Brings the port up if it is time, and otherwise returns when that is.
    pub(super) fn follow_script(&mut self, now: Instant) -> Option<Instant> {
        if self
            .script
            .as_mut()?
            .up_at
            .take_if(|due| *due <= now)
            .is_some()
        {
            self.set_port_down(false);
        }
        self.script.as_ref()?.up_at
    }

    fn set_port_down(&mut self, is_down: bool) {
        log::info!(
            "the port is {}, as FARSIDE_FAULTS asks",
            if is_down { "down" } else { "up" }
        );
        self.fabric
            .tap
            .iter_mut()
            .for_each(|tap| tap.is_down = is_down);
        let event_type = if is_down {
            EventType::PORT_ERR
        } else {
            EventType::PORT_ACTIVE
        };
        self.contexts.values_mut().for_each(|events| {
            events.push(AsyncEvent {
                event_type,
                source: EventSource::Port(1),
            })
        });
    }
}
