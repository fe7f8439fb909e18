//! The work that is about peers and time, and not about one packet: control frames, lost links,
//! descriptors that are ready, and timers.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use provider::Result;

use super::card::follow_iwarp_connections;
use super::lanes::Served;
use super::state::{ControlPlane, Engine};
use crate::cm::Manager;
use crate::link::Fabric;
use crate::os::Token;

impl Engine {
    /// Runs `visit` on every lane, ahead of the threads that poll them.
    pub(super) fn visit_lanes(&self, mut visit: impl FnMut(&mut Served)) {
        (self.lanes.of(self.lanes_in_use())).for_each(|lane| visit(&mut lane.served.lock_first()));
    }

    /// Sends what is no queue pair's to send, and says whether any of it left. The caller holds no lock.
    #[inline(always)]
    pub(super) fn finish_work(&self) -> bool {
        self.links.status.has_work() && (self.do_rare_work() | self.links.flush())
    }

    #[inline(never)]
    pub(super) fn do_rare_work(&self) -> bool {
        let status = &self.links.status;
        if status.has_control_work.get() {
            self.do_control_work(&mut self.control.lock_first());
        }
        status.has_kept_packets.get() && self.links.fabric().send_kept_packets()
    }

    /// Whatever it has for peers is with the kernel when it returns. A program needs `control` to take
    /// an event, and may exit as soon as it has one, so the answer must have left by then.
    #[cold]
    fn do_control_work(&self, control: &mut ControlPlane) {
        let (links, transport) = (&*self.links, &self.transport);
        if !links.status.has_control_work.take() {
            return;
        }
        let drain_rings =
            || self.visit_lanes(|lane| lane.rings.drain(links, transport, &mut lane.lists));
        let lost = links.fabric().take_lost();
        if !lost.is_empty() {
            // Their last packets are delivered, and nothing more is read from them.
            drain_rings();
            self.sockets.lock_first().refresh(links);
        }
        let frames = links.take_control_frames();
        if !frames.is_empty() {
            // A frame follows all that was sent before it, through whichever lane's ring.
            drain_rings();
        }
        for (source, frame) in frames {
            if let Some(message) = links.on_control_frame(&source, frame) {
                control
                    .cm
                    .receive(source.address, &message, &mut links.fabric());
            }
        }
        for peer in lost {
            transport.lose(peer.source.route, peer.remains());
            links.remove(&peer);
            (control.cm).on_link_down(peer.source.address, peer.is_established.get());
        }
        if transport.shared.rules.is_iwarp {
            follow_iwarp_connections(&mut control.cm, transport, links);
        }

        // Each frame leaves after the acknowledgements that were owed before it.
        let mut blocked = Vec::new();
        self.visit_lanes(|lane| {
            transport.release_acks(&mut lane.lists);
            blocked.extend(lane.lists.blocked.iter().map(|(route, _)| *route));
        });
        links
            .fabric()
            .send_control(|route| blocked.contains(&route));
        links.flush();
        self.keep_ticking();
    }

    /// Runs a call of the connection manager's that may have messages for a peer, and sends them.
    pub fn manage(&self, call: impl FnOnce(&mut Manager, &mut Fabric) -> Result<()>) -> Result<()> {
        let mut control = self.control.lock();
        let outcome = call(&mut control.cm, &mut self.links.fabric());
        // Another thread that took this work up might not have finished it when the program exits.
        self.do_control_work(&mut control);
        drop(control);
        self.finish_call();
        outcome
    }

    /// Ends a call that may have left packets to send, or timers to start.
    pub(super) fn finish_call(&self) {
        self.finish_work();
        self.keep_ticking();
    }

    /// Handles the descriptors that are ready. Returns whether a caller was left for lack of descriptors.
    pub(super) fn handle_descriptors(&self) -> bool {
        let (control, mut is_starved) = (&mut *self.control.lock_first(), false);
        let ready = self.links.fabric().node.poller.ready();
        for token in ready {
            match token {
                Token::Endpoint(id) => {
                    is_starved |= control
                        .cm
                        .on_readable(id, &mut self.links.fabric())
                        .is_err()
                }
                Token::Group(index)
                    if let Some((membership, qps)) = control.groups.get(index as usize) =>
                {
                    membership.receive(|from, header, payload| {
                        for &qp in qps {
                            let _ = (self.transport).with_qp(qp, |qp| {
                                qp.receive_datagram(from, membership.group, header, payload)
                            });
                        }
                    })
                }
                _ => self.links.fabric().on_readable(token),
            }
        }
        is_starved
    }

    /// What must be done once a tick while anything is in flight. Returns when it is next needed, if ever.
    #[cold]
    pub(super) fn do_housekeeping(&self) -> Option<Instant> {
        let (links, transport, now) = (&*self.links, &self.transport, Instant::now());
        self.is_housekeeping_due.store(false, Relaxed);
        let mut due = None;
        let mut need = |next: Option<Instant>| due = due.into_iter().chain(next).min();
        self.visit_lanes(|lane| {
            // No thread may be polling this one.
            lane.step(links, transport);
            transport.release_acks(&mut lane.lists);
            need(transport.sweep_timers(&mut lane.lists, now));
            need(lane.rings.held_for().map(|wait| Instant::now() + wait));
            need((!lane.lists.blocked.is_empty()).then(|| now + self.tick()));
        });
        if let Some(mut plan) = self.fault_plan.as_ref().map(|plan| plan.lock()) {
            if plan.up_at.take_if(|due| *due <= now).is_some() {
                self.set_port_down(false);
            }
            need(plan.up_at);
        }
        links.fabric().check_hosts(now);
        need(links.fabric().retry(now));
        self.finish_work();
        // Last, since a link that ends starts timers.
        need((self.control.lock_first().cm).run_timers(now, &mut links.fabric()));
        self.finish_work();
        need(links.fabric().delayed_until());
        need(links.status.has_work().then(|| now + self.tick()));
        due
    }
}
