//! The `datagram` mapping: a reliable protocol over one UD queue pair.
//!
//! Packets are numbered and acknowledged cumulatively. A receiver drops what comes out of turn and
//! asks for everything after the gap. A sender that hears nothing repeats only its oldest packet,
//! since a silent peer is more often busy than deaf. A peer costs a few words and an address handle.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable, bytes_of};
use rustc_hash::FxHashMap;
use verbs::AddressHandle;

use super::pool::Pool;
use super::window::Window;
use crate::base::{Lent, Result, WorldRank};
use crate::mapping::packet::{Frame, Header, Kind, Packet};
use crate::mapping::plan::Scheme;
use crate::mapping::sizes::DATAGRAM_OVERHEAD;
use crate::path::{Arrival, Bounce, LinkId, Locality, Paths};

/// The routing header, before each datagram in its buffer.
const GRH: usize = 40;
/// How long an acknowledgement waits for a packet to ride on.
const ACK_DELAY: Duration = Duration::from_micros(200);
/// The first timeout, which doubles up to `BACKOFF` times.
const TIMEOUT: Duration = Duration::from_millis(4);
const BACKOFF: u8 = 7;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Label {
    frame: Frame,
    job: u32,
    source: WorldRank,
    sequence: u32,
    /// Not zero once the packet has timed out.
    overdue: u32,
}

const _: () = assert!(size_of::<Label>() == DATAGRAM_OVERHEAD);

/// The exchange with one peer. Its window counts packets.
struct Stream {
    link: LinkId,
    window: Window,
    handle: AddressHandle,
    /// The outstanding packets and their lengths, oldest first.
    copies: VecDeque<(Bounce, usize)>,
    /// When the timers were first seen to be needed; sending reads no clock.
    unacknowledged_since: Option<Instant>,
    unreported_since: Option<Instant>,
    timeouts: u8,
    /// Whether the gap after `window.consumed` has been reported.
    has_complained: bool,
    /// Whether it is in [`Datagrams::timed`].
    is_timed: bool,
}

impl Stream {
    fn label(&mut self, paths: &Paths, header: Header, len: usize) -> Label {
        self.unreported_since = None;
        Label {
            frame: Frame {
                header,
                len: len as u32,
                consumed: self.window.report(),
            },
            job: paths.directory.job,
            source: paths.hosts.rank,
            sequence: self.window.sent,
            overdue: 0,
        }
    }

    /// Sends one of the mapping's own packets, which are not numbered, if there is room.
    fn signal(&mut self, paths: &mut Paths, kind: Kind) -> bool {
        if paths.poster_with_room(self.link).is_none() {
            return false;
        }
        let label = self.label(paths, Header::new(kind, 0), 0);
        let parts = [bytes_of(&label).into(), Lent::EMPTY, Lent::EMPTY];
        paths
            .poster(self.link)
            .send(parts, Some(&self.handle), kind == Kind::WAKE);
        true
    }

    /// Sends one of the outstanding packets, if there is room.
    fn transmit(&self, paths: &mut Paths, index: usize) -> bool {
        let (copy, len) = &self.copies[index];
        let poster = paths.poster_with_room(self.link);
        poster
            .map(|mut poster| poster.send_kept(copy.first(*len), &self.handle))
            .is_some()
    }

    /// Says whether the packet is the next from its sender, and answers it if it is not.
    fn admit(&mut self, paths: &mut Paths, label: &Label) -> bool {
        let acknowledged = self.window.acknowledge(label.frame.consumed) as usize;
        for (copy, _) in self.copies.drain(..acknowledged) {
            paths.poster(self.link).recycle(copy);
            (self.unacknowledged_since, self.timeouts) = (None, 0);
            paths.activity.events += 1;
        }
        let ahead = label.sequence.wrapping_sub(self.window.consumed) as i32;
        match (label.frame.header.kind, ahead) {
            (Kind::RESEND, _) if label.frame.consumed == self.window.acknowledged => {
                let repeat = |&index: &usize| self.transmit(paths, index);
                let count = (0..self.copies.len()).take_while(repeat).count();
                paths.activity.counters.retransmissions += count as u64;
            }
            (Kind::CREDIT | Kind::WAKE | Kind::RESEND, _) => {}
            (_, 0) => return true,
            (_, ..0) => _ = self.signal(paths, Kind::CREDIT),
            _ => self.has_complained = self.has_complained || self.signal(paths, Kind::RESEND),
        }
        false
    }

    /// Does what has fallen due, and says whether anything else will.
    fn run_timers(&mut self, paths: &mut Paths, now: Instant) -> bool {
        let age = |since: &mut Option<Instant>| now.duration_since(*since.get_or_insert(now));
        if self.window.unreported() > 0 && age(&mut self.unreported_since) >= ACK_DELAY {
            self.signal(paths, Kind::CREDIT);
        }
        if let Some((oldest, len)) = self.copies.front()
            && age(&mut self.unacknowledged_since) >= TIMEOUT * (1 << self.timeouts)
        {
            (self.unacknowledged_since, self.timeouts) =
                (Some(now), BACKOFF.min(self.timeouts + 1));
            // An earlier SEND may still be reading the kept packet, so the mark goes on a copy.
            let packet = oldest.first(*len);
            let label = Label {
                overdue: 1,
                ..packet.read(0)
            };
            let payload = packet.bytes().skip(DATAGRAM_OVERHEAD).into();
            if let Some(mut poster) = paths.poster_with_room(self.link) {
                let parts = [bytes_of(&label).into(), payload, Lent::EMPTY];
                poster.send(parts, Some(&self.handle), true);
                paths.activity.counters.retransmissions += 1;
            }
        }
        self.is_timed = self.window.unreported() > 0 || !self.copies.is_empty();
        self.is_timed
    }
}

/// The datagram queue pair of a path, and the exchanges with the peers on it.
pub struct Datagrams {
    pub link: LinkId,
    streams: FxHashMap<WorldRank, Stream>,
    /// The peers with something unacknowledged in either direction.
    timed: Vec<WorldRank>,
    window: u32,
    pool: Pool,
    /// The buffer of the packet that is out, and whether that had timed out.
    current: (u32, bool),
}

impl Datagrams {
    pub fn new(paths: &mut Paths, locality: Locality, scheme: &Scheme) -> Result<Self> {
        let (link, sizes) = (paths.open_datagram_link(locality)?, scheme.queues);
        let mut pool = Pool::new(paths, link, sizes.datagram_receives, sizes.receive_size)?;
        pool.post_all(paths);
        Ok(Self {
            link,
            streams: FxHashMap::default(),
            timed: Vec::new(),
            window: scheme.window as u32,
            pool,
            current: (0, false),
        })
    }

    #[inline(never)]
    pub fn post(
        &mut self,
        paths: &mut Paths,
        peer: WorldRank,
        header: Header,
        [prefix, body]: [Lent<'_>; 2],
    ) -> bool {
        let (link, window, len) = (self.link, self.window, prefix.len() + body.len());
        let Some(stream) = self.stream(paths, peer) else {
            return false;
        };
        // Even the shortest packet needs a bounce buffer, for its copy.
        if stream.window.outstanding() >= window || paths.poster_for(link, usize::MAX).is_none() {
            return false;
        }
        let label = stream.label(paths, header, len);
        let Some(copy) = paths
            .poster(link)
            .stage([bytes_of(&label).into(), prefix, body], body)
        else {
            return false;
        };
        stream.window.send(1);
        stream.copies.push_back((copy, DATAGRAM_OVERHEAD + len));
        stream.transmit(paths, stream.copies.len() - 1);
        self.start_timers(paths, peer);
        true
    }

    /// The packet that has arrived, if it is the next from its sender.
    pub fn on_arrival(&mut self, paths: &mut Paths, arrival: Arrival) -> Option<Packet> {
        let buffer = self.pool.buffer(arrival.slot).slice(GRH, usize::MAX);
        let label: Label = buffer.read(0);
        let len = label.frame.len as usize;
        // Anyone may send to a datagram queue pair.
        let is_ours = arrival.len == GRH + DATAGRAM_OVERHEAD + len
            && label.job == paths.directory.job
            && label.source.index() < paths.hosts.ranks();
        let stream = is_ours.then(|| self.stream(paths, label.source)).flatten();
        if !stream.is_some_and(|stream| stream.admit(paths, &label)) {
            self.pool.recycle(paths, arrival.slot);
            return None;
        }
        self.current = (arrival.slot, label.overdue != 0);
        Some(Packet {
            source: label.source,
            header: label.frame.header,
            payload: buffer.slice(DATAGRAM_OVERHEAD, len).bytes().into(),
        })
    }

    #[inline(never)]
    pub fn release(&mut self, paths: &mut Paths, peer: WorldRank) {
        let ((slot, is_overdue), window) = (self.current, self.window);
        self.pool.recycle(paths, slot);
        let Some(stream) = self.streams.get_mut(&peer) else {
            return;
        };
        stream.window.consume(1);
        stream.has_complained = false;
        if is_overdue {
            // Its first copy was lost, so those behind it were dropped too.
            stream.signal(paths, Kind::RESEND);
        } else if stream.window.unreported() >= window / 2 {
            // If there is no room, it goes with the timer.
            stream.signal(paths, Kind::CREDIT);
        }
        self.start_timers(paths, peer);
    }

    pub fn nudge(&mut self, paths: &mut Paths, peer: WorldRank) -> bool {
        let stream = self.stream(paths, peer);
        stream.is_some_and(|stream| stream.signal(paths, Kind::WAKE))
    }

    pub fn before_sleep(&mut self, paths: &mut Paths) {
        for peer in &self.timed {
            if let Some(stream) = self
                .streams
                .get_mut(peer)
                .filter(|it| it.window.unreported() > 0)
            {
                stream.signal(paths, Kind::CREDIT);
            }
        }
    }

    pub fn run_timers(&mut self, paths: &mut Paths, now: Instant) {
        let streams = &mut self.streams;
        self.timed.retain(|peer| {
            streams
                .get_mut(peer)
                .is_some_and(|it| it.run_timers(paths, now))
        });
    }

    pub fn has_timers(&self) -> bool {
        !self.timed.is_empty()
    }

    /// The exchange with `peer`, unless the engine has just failed for want of its address.
    fn stream(&mut self, paths: &mut Paths, peer: WorldRank) -> Option<&mut Stream> {
        if !self.streams.contains_key(&peer) && !paths.activity.has_failed() {
            let handle = paths.address_handle(peer);
            let stream = Stream {
                link: self.link,
                window: Window::default(),
                handle: handle
                    .map_err(|failure| paths.activity.fail(failure))
                    .ok()?,
                copies: VecDeque::new(),
                unacknowledged_since: None,
                unreported_since: None,
                timeouts: 0,
                has_complained: false,
                is_timed: false,
            };
            self.streams.insert(peer, stream);
        }
        self.streams.get_mut(&peer)
    }

    fn start_timers(&mut self, paths: &mut Paths, peer: WorldRank) {
        if let Some(stream) = self.streams.get_mut(&peer)
            && !std::mem::replace(&mut stream.is_timed, true)
        {
            self.timed.push(peer);
            paths.activity.may_need_waking = true;
        }
    }
}
