//! What has reached a rank and has not been taken in, and when a thread will wake for it if the
//! application does not poll first.

use std::collections::VecDeque;

use record::{Completion, Progress, Purpose};

use crate::costs::Fabric;
use crate::network::{Content, Delivery};
use crate::results::seconds;

/// What one thread would take in.
struct Tray {
    /// With the time of each one's arrival.
    items: VecDeque<(f64, Delivery)>,
    /// When the thread wakes; infinity if nothing has woken it.
    due: f64,
    /// Until when it is still awake after its last work.
    awake_until: f64,
}

impl Tray {
    fn new() -> Self {
        Self {
            items: VecDeque::new(),
            due: f64::INFINITY,
            awake_until: f64::NEG_INFINITY,
        }
    }

    fn first_arrival(&self) -> f64 {
        self.items.front().map_or(f64::INFINITY, |(time, _)| *time)
    }
}

pub struct Inbox {
    progress: Progress,
    /// One-sided requests, which a software device's own thread serves; and all else, which is for
    /// the progress thread.
    device: Tray,
    library: Tray,
    /// When the application last polled.
    polled: f64,
    /// When the progress thread last woke for a packet.
    nudged: f64,
    /// Whether the progress thread did the last work.
    is_thread_working: bool,
}

impl Inbox {
    pub fn new(progress: Progress) -> Self {
        Self {
            progress,
            device: Tray::new(),
            library: Tray::new(),
            polled: f64::NEG_INFINITY,
            nudged: f64::NEG_INFINITY,
            is_thread_working: false,
        }
    }

    /// Whether the application takes things in itself while it waits.
    pub fn is_polled(&self) -> bool {
        self.progress != Progress::Thread
    }

    /// The application has polled until `now`.
    pub fn note_poll(&mut self, now: f64) {
        if self.is_polled() {
            self.polled = now;
        }
    }

    pub fn add(&mut self, now: f64, delivery: Delivery, fabric: &Fabric) {
        let taken_over = |time: f64| time.max(self.polled + fabric.takeover);
        let due = match (delivery.content, self.progress) {
            (Content::Request(..), _) => {
                self.device.items.push_back((now, delivery));
                self.device.due = self.device.due.min(taken_over(now) + fabric.service);
                return;
            }
            _ if now <= self.library.awake_until => now,
            (_, Progress::Thread) => now + fabric.wakeup,
            (
                Content::Packet { purpose, .. },
                Progress::Hybrid {
                    nudge_after,
                    patience,
                    lately,
                    ..
                },
            ) if purpose.is_urgent() => {
                // How long the sender waits before it wakes the thread.
                let delay = if fabric.is_as_recorded() {
                    0
                } else if purpose != Purpose::Active && now - self.nudged < seconds(lately) {
                    patience
                } else {
                    nudge_after
                };
                taken_over(now + seconds(delay)) + fabric.wakeup
            }
            (Content::Response(Completion::Transfer(_)), Progress::Hybrid { .. }) => {
                taken_over(now) + fabric.wakeup
            }
            _ => f64::INFINITY,
        };
        self.library.items.push_back((now, delivery));
        self.library.due = self.library.due.min(due);
    }

    /// When something can next be taken in; infinity if nothing can.
    pub fn next_time(&self, is_polling: bool) -> f64 {
        match is_polling {
            true => self
                .device
                .first_arrival()
                .min(self.library.first_arrival()),
            false => self.device.due.min(self.library.due),
        }
    }

    /// The next thing that is taken in at `now`, with the time of its arrival.
    pub fn take(&mut self, now: f64, is_polling: bool) -> Option<(f64, Delivery)> {
        (self.next_time(is_polling) <= now).then_some(())?;
        let is_device = match is_polling {
            true => self.device.first_arrival() <= self.library.first_arrival(),
            false => self.device.due <= self.library.due,
        };
        self.is_thread_working = !(is_polling || is_device);
        let tray = if is_device {
            &mut self.device
        } else {
            &mut self.library
        };
        if tray.items.len() == 1 {
            tray.due = f64::INFINITY;
        }
        let (is_woken, next) = (now > tray.awake_until, tray.items.pop_front()?);
        let is_packet = matches!(next.1.content, Content::Packet { .. });
        if self.is_thread_working && is_woken && is_packet {
            self.nudged = now;
        }
        Some(next)
    }

    /// Whoever took the last thing in has worked on it until `now`.
    pub fn note_work(&mut self, now: f64) {
        if self.is_thread_working {
            self.library.awake_until = match self.progress {
                Progress::Hybrid { spin, .. } => now + seconds(spin),
                _ => now,
            };
        }
    }

    /// The application goes on with its own work.
    pub fn note_application(&mut self) {
        self.is_thread_working = false;
    }
}
