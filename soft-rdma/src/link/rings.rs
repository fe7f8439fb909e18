//! The receiving side of the `shm` links, for one lane.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use super::Failure;
use super::dispatch::Dispatcher;
use super::links::Links;
use super::peer::Peer;
use super::shm::{BATCHES_PER_RING, Consumer, ShmLink};
use super::tcp::input::Recipient;
use crate::limits::LANES;
use crate::transport::{Intake, Transport, WorkLists};

pub struct Rings {
    lane: usize,
    /// The links as they were at this version. Each consumer is of the link beside it.
    version: u32,
    links: Vec<(Consumer, Arc<Peer>)>,
}

impl Rings {
    /// # Safety
    /// The rings of one [`Links`] must only ever be read through one such set.
    pub unsafe fn for_each_lane() -> [Self; LANES] {
        std::array::from_fn(|lane| Self {
            lane,
            version: 0,
            links: Vec::new(),
        })
    }

    #[cold]
    fn refresh(&mut self, links: &Links) {
        self.links.clear();
        let fabric = links.fabric();
        self.version = links.status.rings_version.load(Relaxed);
        for peer in &fabric.rings {
            // SAFETY: the link is kept beside its consumer, and the lane's earlier one has just gone.
            let consumer = peer
                .shm
                .get()
                .map(|link| unsafe { link.consumer(self.lane) });
            self.links.extend(consumer.zip(Some(peer.clone())));
        }
    }

    /// Takes a batch from each link, and says whether anything came.
    #[inline(always)]
    pub fn receive(&mut self, links: &Links, transport: &Transport, lists: &mut WorkLists) -> bool {
        if self.version != links.status.rings_version.load(Acquire) {
            self.refresh(links);
        }
        let mut has_received = false;
        for (consumer, peer) in &mut self.links {
            if consumer.is_ready() {
                has_received |= receive_batch(consumer, peer, links, transport, lists);
            }
        }
        has_received
    }

    /// Takes all that the links hold now.
    pub fn drain(&mut self, links: &Links, transport: &Transport, lists: &mut WorkLists) {
        let _ = (0..BATCHES_PER_RING).all(|_| self.receive(links, transport, lists));
    }

    /// How soon the first of the packets that faults hold in the rings is due.
    pub fn held_for(&mut self) -> Option<Duration> {
        let consumers = self.links.iter_mut().map(|(consumer, _)| consumer);
        consumers.filter_map(ShmLink::held_for).min()
    }

    /// Wakes the peers that have left this lane's requests unserved, and says whether there were any.
    /// A caller that will look again has some `patience`, which counts from when delayed packets are due.
    pub fn wake_late_peers(&self, patience: Option<Duration>) -> bool {
        let links = self.links.iter().filter_map(|(_, peer)| peer.shm.get());
        let links = links.filter(|link| patience.is_none_or(|it| link.has_been_due_for(it)));
        links.fold(false, |woke, link| woke | link.wake_if_late(self.lane))
    }
}

#[inline(never)]
fn receive_batch(
    consumer: &mut Consumer,
    peer: &Peer,
    links: &Links,
    transport: &Transport,
    lists: &mut WorkLists,
) -> bool {
    let Some(link) = peer.shm.get() else {
        return false;
    };
    let (lane, source) = (lists.lane, &peer.source);
    let intake = &mut Intake::new(transport, Some(lists));
    let mut dispatcher = Dispatcher {
        links,
        source,
        intake,
    };
    let outcome = link.receive(
        lane,
        consumer,
        // The last packets of a peer that is gone are taken at once.
        || !peer.is_lost.get(),
        #[inline(always)]
        |header, payload| dispatcher.take(header, payload),
    );
    if outcome.is_err() {
        links.fail(peer, Failure::Refused("its ring is corrupt".into()));
    }
    outcome.unwrap_or(false)
}
