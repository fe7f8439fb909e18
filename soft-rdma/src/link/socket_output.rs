//! The sending side of the links on sockets, together: when their output leaves.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayvec::ArrayVec;
use provider::Result;
use rustix::event::epoll::EventFlags;
use settings::{Io, Link};

use super::LocalNode;
use super::burst::Burst;
use super::peer::{Peer, Status};
use super::roce::RoceLink;
use super::tcp::TcpLink;
use super::tcp::io::{BATCH, Batcher, Direction};
use crate::memory::Span;
use crate::os::{Lock, Poller, Token};
use crate::transport::{Refusal, Route, Source};
use crate::wire::Header;

/// Bytes that are worth a system call without more company.
const ENOUGH: usize = 16 << 10;
const HEALTH_CHECK_EVERY: Duration = Duration::from_secs(1);

/// What the two directions share.
pub struct SocketIo {
    pub batcher: Lock<Batcher>,
    /// Has every link's socket.
    pub poller: Poller,
    pub roce: Option<RoceLink>,
}

pub struct SocketOutput {
    pub io: Arc<SocketIo>,
    pub status: Arc<Status>,
    /// By route.
    links: Vec<Option<TcpLink>>,
    /// The links with unsent bytes.
    unsent: Vec<Route>,
    has_enough: bool,
    burst: Burst,
    roce_packet: Vec<u8>,
    /// Traffic wakes the background thread.
    is_watched: bool,
    checked: Instant,
}

fn link(links: &mut [Option<TcpLink>], route: Route) -> Option<&mut TcpLink> {
    links.get_mut(route.0 as usize)?.as_mut()
}

impl SocketOutput {
    pub fn new(choice: Io, node: &LocalNode, status: Arc<Status>) -> Result<Self> {
        let roce = (node.link == Link::Roce).then(|| RoceLink::open(node.own.host.ip));
        let (roce, poller) = (roce.transpose()?, Poller::new()?);
        (roce.iter()).try_for_each(|link| poller.add(&link.socket, Token::Wake))?;
        node.poller.add(&poller.0, Token::Wake)?;
        status.has_sockets.set(roce.is_some());
        Ok(Self {
            io: Arc::new(SocketIo {
                batcher: Lock::new(Batcher::new(choice)?),
                poller,
                roce,
            }),
            status,
            links: Vec::new(),
            unsent: Vec::new(),
            has_enough: false,
            burst: Burst::default(),
            roce_packet: Vec::new(),
            is_watched: true,
            checked: Instant::now(),
        })
    }

    pub fn add(&mut self, peer: &Arc<Peer>, link: TcpLink) -> Result<()> {
        (self.io.poller).add(&link.socket, Token::Peer(peer.source.route.0))?;
        (self.status.new_sockets).push((peer.clone(), link.socket.clone()));
        self.status.has_sockets.set(true);
        if self.links.len() <= peer.index() {
            self.links.resize_with(peer.index() + 1, || None);
        }
        self.links[peer.index()] = Some(link);
        Ok(())
    }

    pub fn remove(&mut self, route: Route) {
        if let Some(link) = self.links.get_mut(route.0 as usize).and_then(Option::take) {
            self.io.poller.remove(&link.socket);
            self.unsent.retain(|&known| known != route);
            (self.status.has_sockets).set(self.links.iter().any(Option::is_some));
        }
    }

    #[inline]
    pub fn send(
        &mut self,
        to: &Source,
        header: &Header,
        payload: &[Span<'_>],
    ) -> std::result::Result<(), Refusal> {
        if let Some(roce) = &self.io.roce {
            return roce.send(&mut self.roce_packet, to.address.host.ip, header, payload);
        }
        let link = link(&mut self.links, to.route).ok_or(Refusal::Full)?;
        let was_empty = link.unsent() == 0;
        let outcome = link.send(header, payload);
        if was_empty && link.unsent() > 0 && !self.unsent.contains(&to.route) {
            self.unsent.push(to.route);
            self.status.has_unsent.set(true);
        }
        self.has_enough |= link.unsent() >= ENOUGH;
        outcome
    }

    /// As [`crate::transport::Link::send_corked`], at the next flush.
    pub fn send_corked(&mut self, to: &Source, header: &Header) -> bool {
        let may_cork =
            link(&mut self.links, to.route).map(|link| link.is_corked || link.unsent() == 0);
        let is_taken = may_cork.is_some() && self.send(to, header, &[]).is_ok();
        if let Some(link) = link(&mut self.links, to.route) {
            link.is_corked = may_cork == Some(true) && is_taken;
        }
        is_taken
    }

    /// Sends what a post has left, unless more posts are likely to follow at once.
    #[inline]
    pub fn flush_post(&mut self) {
        if self.status.has_polled.get() {
            self.status.has_polled.set(false);
            self.burst.end();
        }
        if self.burst.holds(Instant::now) && !self.has_enough {
            return self.status.holds_output.set(true);
        }
        self.flush();
        self.burst.resume(Instant::now());
    }

    /// Offers the kernel every link's unsent bytes, and says whether it took any.
    pub fn flush(&mut self) -> bool {
        const LISTED: &str = "only links that exist have unsent bytes";
        let (links, mut has_sent) = (&mut self.links, false);
        for routes in self.unsent.chunks(BATCH) {
            let start = |&route| link(links, route).expect(LISTED).start_send();
            let mut transfers: ArrayVec<_, BATCH> = routes.iter().map(start).collect();
            // SAFETY: the links are distinct, and are not touched until the transfers are done.
            unsafe { self.io.batcher.lock().run(Direction::Send, &mut transfers) };
            for (&route, transfer) in routes.iter().zip(&transfers) {
                let link = link(links, route).expect(LISTED);
                let was_congested = link.is_congested;
                link.finish_send(transfer.outcome);
                has_sent |= transfer.outcome.is_ok();
                if link.is_congested != was_congested {
                    let mut events = EventFlags::IN;
                    events.set(EventFlags::OUT, link.is_congested);
                    (self.io.poller).change(&link.socket, Token::Peer(route.0), events);
                }
            }
        }
        (self.unsent).retain(|&route| link(links, route).expect(LISTED).is_congested);
        self.has_enough = false;
        self.status.has_unsent.set(!self.unsent.is_empty());
        self.status.holds_output.set(false);
        has_sent
    }

    /// Says whether traffic on the links should end the sleep on `sleeper`.
    pub fn watch(&mut self, sleeper: &Poller, is_wanted: bool) {
        if std::mem::replace(&mut self.is_watched, is_wanted) != is_wanted {
            let mut events = EventFlags::empty();
            events.set(EventFlags::IN, is_wanted);
            sleeper.change(&self.io.poller.0, Token::Wake, events);
        }
    }

    /// Now and then, finds the links whose hosts have stopped answering.
    pub fn cut_off(&mut self, now: Instant) -> Vec<Route> {
        if now - self.checked < HEALTH_CHECK_EVERY {
            return Vec::new();
        }
        self.checked = now;
        let links = (0..).map(Route).zip(&self.links);
        let lost = links.filter(|(_, link)| link.as_ref().is_some_and(TcpLink::is_cut_off));
        lost.map(|(route, _)| route).collect()
    }
}
