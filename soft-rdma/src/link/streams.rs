//! The links on sockets, together: when their output leaves, and which of them are read.

use std::time::{Duration, Instant};

use arrayvec::ArrayVec;
use provider::Result;
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use settings::Io;

use super::burst::Burst;
use super::roce::RoceLink;
use super::tcp::TcpLink;
use super::tcp::io::{BATCH, Batcher, Direction};
use super::{Carrier, Fabric, Failure, Peer};
use crate::address::{Address, Host};
use crate::memory::Span;
use crate::os::{Poller, Token};
use crate::transport::{Refusal, Route, Source, Transport};
use crate::wire::Header;

/// Bytes that are worth a system call without more company.
const ENOUGH: usize = 16 << 10;
/// Up to this many links are simply read; of more, epoll picks the ones to read.
const FEW: usize = 1;
const HEALTH_CHECK_EVERY: Duration = Duration::from_secs(1);

pub struct Streams {
    batcher: Batcher,
    /// Has every link's socket.
    poller: Poller,
    routes: Vec<Route>,
    /// The links with unsent bytes.
    unsent: Vec<Route>,
    has_enough: bool,
    has_roce: bool,
    pub burst: Burst,
    /// Traffic wakes the background thread.
    is_watched: bool,
    checked: Instant,
}

impl Streams {
    pub fn new(choice: Io, sleeper: &Poller, roce: Option<&RoceLink>) -> Result<Self> {
        let poller = Poller::new()?;
        roce.iter()
            .try_for_each(|link| poller.add(&link.socket, Token::Wake))?;
        sleeper.add(&poller.0, Token::Wake)?;
        Ok(Self {
            batcher: Batcher::new(choice)?,
            poller,
            routes: Vec::new(),
            unsent: Vec::new(),
            has_enough: false,
            has_roce: roce.is_some(),
            burst: Burst::default(),
            is_watched: true,
            checked: Instant::now(),
        })
    }

    pub fn describe(&self) -> &'static str {
        self.batcher.describe()
    }

    pub fn add(&mut self, route: Route, link: &TcpLink) -> Result<()> {
        self.poller.add(&link.socket, Token::Peer(route.0))?;
        self.routes.push(route);
        Ok(())
    }

    pub fn remove(&mut self, route: Route) {
        self.routes.retain(|&known| known != route);
        self.unsent.retain(|&known| known != route);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.routes.is_empty() && !self.has_roce
    }

    #[inline]
    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    #[inline]
    pub fn send(
        &mut self,
        route: Route,
        link: &mut TcpLink,
        header: &Header,
        payload: &[Span<'_>],
    ) -> std::result::Result<(), Refusal> {
        let was_empty = link.unsent() == 0;
        let outcome = link.send(header, payload);
        if was_empty && link.unsent() > 0 && !self.unsent.contains(&route) {
            self.unsent.push(route);
        }
        self.has_enough |= link.unsent() >= ENOUGH;
        outcome
    }

    /// As [`crate::transport::Network::send_corked`], at the next flush.
    pub fn send_corked(&mut self, route: Route, link: &mut TcpLink, header: &Header) -> bool {
        let is_corked = link.is_corked || link.unsent() == 0;
        let is_taken = self.send(route, link, header, &[]).is_ok();
        link.is_corked = is_corked && is_taken;
        is_taken
    }
}

impl Fabric {
    /// Sends what a post has left, unless more posts are likely to follow at once. Returns whether
    /// it held anything back.
    #[inline]
    pub fn flush_post(&mut self) -> bool {
        let holds = self.streams.burst.holds(Instant::now) && !self.streams.has_enough;
        if !holds {
            self.flush();
            self.streams.burst.resume(Instant::now());
        }
        holds
    }

    /// Offers the kernel every link's unsent bytes.
    pub fn flush(&mut self) {
        let streams = &mut self.streams;
        streams.has_enough = false;
        for routes in streams.unsent.chunks(BATCH) {
            let mut transfers: ArrayVec<_, BATCH> = routes
                .iter()
                .map(|route| stream(&mut self.peers[route.0 as usize]).start_send())
                .collect();
            // SAFETY: the links are distinct, and are not touched until the transfers are done.
            unsafe { streams.batcher.run(Direction::Send, &mut transfers) };
            for (route, transfer) in routes.iter().zip(&transfers) {
                let link = stream(&mut self.peers[route.0 as usize]);
                let was_congested = link.is_congested;
                link.finish_send(transfer.outcome);
                if link.is_congested != was_congested {
                    let room = if link.is_congested {
                        EventFlags::OUT
                    } else {
                        EventFlags::empty()
                    };
                    streams.poller.change(
                        &link.socket,
                        Token::Peer(route.0),
                        EventFlags::IN | room,
                    );
                }
            }
        }
        streams
            .unsent
            .retain(|route| stream(&mut self.peers[route.0 as usize]).is_congested);
    }

    /// Reads the links that have input, and says whether anything came. [`Transport::run`] and
    /// [`Self::flush`] must follow before the program sees a completion.
    pub fn receive_streams(&mut self, transport: &mut Transport) -> bool {
        if let Some(link) = &mut self.roce {
            let received = link.receive(|ip, header, payload| {
                let address = Address {
                    host: Host {
                        ip,
                        is_local: false,
                    },
                    slot: Address::ANY_SLOT,
                };
                let source = Source {
                    route: Route::NONE,
                    address,
                };
                if self
                    .tap
                    .as_mut()
                    .is_none_or(|tap| tap.admits(&source, header, payload))
                {
                    transport.receive(&source, header, payload);
                }
            });
            if received {
                transport.secure_acks(self, |_| true);
            }
            return received;
        }
        let (mut routes, mut transfers) =
            (ArrayVec::<Route, BATCH>::new(), ArrayVec::<_, BATCH>::new());
        let ready = (self.streams.routes.len() > FEW).then(|| self.streams.poller.ready());
        for index in 0..self.streams.routes.len() {
            let route = self.streams.routes[index];
            if ready
                .as_ref()
                .is_none_or(|ready| ready.contains(&Token::Peer(route.0)))
                && let Some((Carrier::Tcp(link), mut sorter)) = self.sorter(route, transport)
            {
                routes.push(route);
                transfers.push(link.start_receive(&mut sorter));
            }
        }
        // SAFETY: the links are distinct, and neither they nor any key are touched until the transfers
        // are done.
        unsafe { self.streams.batcher.run(Direction::Receive, &mut transfers) };
        let mut received = false;
        for (&route, transfer) in routes.iter().zip(&transfers) {
            if !matches!(transfer.outcome, Err(Errno::AGAIN | Errno::INTR)) {
                received |= self.deliver(route, transfer.outcome, transport);
            }
        }
        if received {
            transport.secure_acks(self, |route| routes.contains(&route));
        }
        received
    }

    /// Hands over what a receive has brought, and says whether the link lives.
    fn deliver(
        &mut self,
        route: Route,
        outcome: rustix::io::Result<usize>,
        transport: &mut Transport,
    ) -> bool {
        let Some((Carrier::Tcp(link), mut sorter)) = self.sorter(route, transport) else {
            return false;
        };
        let failure = match outcome {
            Ok(0) => Failure::Absent("it has closed its device".into()),
            Ok(len) if link.input.fill(len, &mut sorter).is_ok() => return true,
            Ok(_) => Failure::Refused("it sent a malformed frame".into()),
            Err(Errno::FAULT) if link.input.abandon_target() => return true,
            Err(errno) => errno.into(),
        };
        self.fail(route, failure);
        false
    }

    /// Says whether traffic on the links should wake the background thread.
    pub fn watch_streams(&mut self, wanted: bool) {
        if !self.streams.is_empty()
            && std::mem::replace(&mut self.streams.is_watched, wanted) != wanted
        {
            let events = if wanted {
                EventFlags::IN
            } else {
                EventFlags::empty()
            };
            self.station
                .poller
                .change(&self.streams.poller.0, Token::Wake, events);
        }
    }

    /// Gives up on hosts that have stopped answering.
    pub fn check_streams(&mut self, now: Instant) {
        if now - self.streams.checked >= HEALTH_CHECK_EVERY {
            self.streams.checked = now;
            for index in 0..self.streams.routes.len() {
                let route = self.streams.routes[index];
                if stream(&mut self.peers[route.0 as usize]).is_cut_off() {
                    self.fail(
                        route,
                        Failure::Refused("its host has stopped answering".into()),
                    );
                }
            }
        }
    }
}

fn stream(peer: &mut Peer) -> &mut TcpLink {
    match &mut peer.carrier {
        Carrier::Tcp(link) => link,
        _ => unreachable!("only peers on tcp links are listed"),
    }
}
