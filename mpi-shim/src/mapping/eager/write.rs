//! The `write` mapping: RDMA WRITE into a ring that the peer polls.
//!
//! A device promises only that a WRITE's last word lands last. So the ring fills downwards, and the
//! receiver always knows where the next packet ends. That word is a stamp: the packet's position
//! plus a random salt, which the bytes of an earlier lap match by a chance of 2⁻⁶¹. Nothing
//! is ever cleared, and a packet of up to 32 bytes is one cache line.
//!
//! ```text
//! | slack for a packet that crosses the bottom | ... | payload, padding, frame, stamp | ... | control |
//! ```

use bytemuck::{Pod, Zeroable, bytes_of};
use verbs::Access;

use super::window::Window;
use crate::base::{Lent, Result, WorldRank, os};
use crate::mapping::laps::Laps;
use crate::mapping::packet::{Frame, Header, Packet};
use crate::mapping::plan::Scheme;
use crate::mapping::sizes::WAKES;
use crate::path::{Destination, Greeting, Paths, Registered, RemoteAddress, Signal, Word};

const LINE: usize = 64;
/// A frame and a stamp.
type Tail = [u64; 4];
const TAIL: usize = size_of::<Tail>();
/// Offsets from the ring's top of the words that the peer writes: how many bytes it has consumed,
const CONSUMED: usize = 2 * LINE;
/// and how often it has asked to be woken.
const WAKE_REQUESTS: usize = CONSUMED + 8;
/// With more ranks, rings take their memory as they are used.
const POPULATED_UP_TO: usize = 16;
/// The lines of a longer packet are fetched early enough by the copy itself.
const PREFETCHED_UP_TO: usize = 6 << 10;

/// The bytes that a packet takes in the ring.
#[inline(always)]
fn footprint(len: usize) -> usize {
    (len + TAIL + LINE - 1) & !(LINE - 1)
}

/// The last words of a packet with `len` bytes.
#[inline(always)]
fn tail(header: Header, len: usize, window: &Window, stamp: u64) -> Tail {
    let [first, second, third] = bytemuck::cast(Frame {
        header,
        len: len as u32,
        consumed: window.consumed,
    });
    [first, second, third, stamp]
}

/// What a peer needs to write into a ring.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Invitation {
    bottom: RemoteAddress,
    first_stamp: u64,
}

/// The two rings of one pair of ranks, which are alike. Its window counts bytes.
pub struct Ring {
    peer: WorldRank,
    laps: Laps,
    /// The offset of the top.
    top: usize,
    packet: usize,
    /// What laps skip counts as reported at once.
    window: Window,
    /// How much may be left unreported.
    allowance: u32,
    inbound: Registered,
    wake_requests: Word,
    /// `None` until the peer has said where its ring is.
    outbound: Option<Destination>,
    /// The stamps of the next packet in, and of the next out.
    expected: u64,
    stamp: u64,
    /// The last of the peer's requests for a wake that has been served, and the last of this side's.
    served: u64,
    requested: u64,
    /// Whether that has yet to be served.
    awaits_wake: bool,
}

impl Ring {
    pub fn new(paths: &mut Paths, peer: WorldRank, scheme: &Scheme) -> Result<Self> {
        let top = footprint(scheme.packet) + scheme.laps.full as usize;
        let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
        let inbound = paths.allocate(peer.into(), top + 4 * LINE, access)?;
        if paths.hosts.ranks_on(paths.locality(peer)) <= POPULATED_UP_TO {
            os::populate(inbound.bytes().first(top));
        }
        Ok(Self {
            peer,
            laps: scheme.laps,
            top,
            packet: scheme.packet,
            window: Window::default(),
            allowance: u32::MAX,
            inbound,
            wake_requests: inbound.word(top + WAKE_REQUESTS),
            outbound: None,
            // Neither near a small integer nor ever zero, as stamps grow by whole lines.
            expected: os::random() & !(0b11 << 61) | 1 << 62 | 1,
            stamp: 0,
            served: 0,
            requested: 0,
            awaits_wake: false,
        })
    }

    /// Readies a new queue pair.
    pub fn prepare(&mut self, paths: &mut Paths) -> Greeting {
        paths.poster(self.peer).post_receives(None, 0..WAKES as u32);
        self.outbound = None;
        bytemuck::cast(Invitation {
            bottom: self.inbound.remote(),
            first_stamp: self.expected,
        })
    }

    pub fn meet(&mut self, paths: &mut Paths, greeting: Greeting) {
        let invitation: Invitation = bytemuck::cast(greeting);
        self.outbound = Destination::prepare(paths, self.peer, invitation.bottom);
        self.stamp = invitation.first_stamp;
    }

    #[inline(always)]
    pub fn post(
        &mut self,
        paths: &mut Paths,
        header: Header,
        [prefix, body]: [Lent<'_>; 2],
    ) -> bool {
        if !prefix.is_empty() || body.len() > size_of::<Tail>() {
            std::hint::cold_path();
            return self.post_gathered(paths, &{ header }, [prefix, body]);
        }
        // One line is stored in one go, so that it changes hands once.
        self.put(
            paths,
            (header.len, LINE),
            #[inline(always)]
            |ring, paths, offset| {
                let (window, stamp) = (&ring.window, &ring.stamp);
                let Some(outbound) = &mut ring.outbound else {
                    return false;
                };
                // The peer read these lines last, and polls the very next one.
                outbound.prefetch(offset.wrapping_sub(3 * LINE), LINE);
                outbound.write_words(
                    paths,
                    &ring.peer,
                    offset,
                    #[inline(always)]
                    move || {
                        let [a, b, c, d] = body.to_words();
                        let [e, f, g, h] = tail(header, body.len(), window, *stamp);
                        [a, b, c, d, e, f, g, h]
                    },
                    Signal::Seldom,
                )
            },
        )
    }

    #[inline(never)]
    fn post_gathered(
        &mut self,
        paths: &mut Paths,
        header: &Header,
        [prefix, body]: [Lent<'_>; 2],
    ) -> bool {
        let len = prefix.len() + body.len();
        let size = footprint(len);
        self.put(paths, (header.len, size), |ring, paths, offset| {
            let padded = [
                Tail::default(),
                Tail::default(),
                tail(*header, len, &ring.window, ring.stamp),
            ];
            let trailer = Lent::from(bytes_of(&padded)).skip(size_of_val(&padded) - (size - len));
            let Some(outbound) = &mut ring.outbound else {
                return false;
            };
            let is_posted = outbound.write(paths, ring.peer, offset, [prefix, body, trailer]);
            if size <= PREFETCHED_UP_TO.min(offset) {
                outbound.prefetch(offset - size, size - LINE);
            }
            is_posted
        })
    }

    /// If there is room for a packet that takes `size`, and is part of a `message` that long, has `write`
    /// put it at an offset of the peer's ring.
    #[inline(always)]
    fn put(
        &mut self,
        paths: &mut Paths,
        (message, size): (u32, usize),
        write: impl FnOnce(&mut Self, &mut Paths, usize) -> bool,
    ) -> bool {
        if self.window.outstanding() > self.laps.full - size as u32 && !self.find_room(size as u32)
        {
            return false;
        }
        let offset = self.top - size - self.laps.depth(self.window.sent) as usize;
        if !write(self, paths, offset) {
            return false;
        }
        let step = size as u32 + self.laps.skip(self.window.sent, size as u32, message);
        self.window.send(step);
        self.stamp = self.stamp.wrapping_add(step.into());
        self.note_reported();
        if self.is_asked_to_wake() {
            self.wake_soon(paths);
        }
        true
    }

    /// The next packet, if it has come. One that is not released comes again.
    #[inline(always)]
    pub fn next(&mut self, paths: &mut Paths) -> Option<Packet> {
        let end = self.peek()?;
        let frame: Frame = self.inbound.read(end - TAIL);
        let len = frame.len as usize;
        if len > self.packet {
            paths.lose(self.peer, "it wrote an oversized packet");
            return None;
        }
        self.window.acknowledge(frame.consumed);
        Some(Packet {
            source: self.peer,
            header: frame.header,
            payload: self.inbound.slice(end - footprint(len), len).bytes().into(),
        })
    }

    #[inline(always)]
    pub fn release(&mut self, paths: &mut Paths, packet: &Packet) {
        let (size, message) = (footprint(packet.payload.len()) as u32, packet.header.len);
        let skip = self.laps.skip(self.window.consumed, size, message);
        self.window.consume(size + skip);
        self.window.reported = self.window.reported.wrapping_add(skip);
        self.expected = self.expected.wrapping_add((size + skip).into());
        self.allowance = self.allowance.min(self.laps.allowance(message));
        if self.window.unreported() >= self.allowance && !self.report(paths) {
            paths.note_pending(self.peer);
        }
    }

    /// Tells the peer of freed space if that is due, and says whether nothing is left to tell.
    #[inline(never)]
    pub fn report(&mut self, paths: &mut Paths) -> bool {
        if self.window.unreported() >= self.allowance {
            if !self.write_word(paths, CONSUMED, self.window.consumed.into(), Signal::Seldom) {
                return false;
            }
            self.note_reported();
        }
        !self.is_asked_to_wake() || self.wake(paths)
    }

    /// Sends the empty SEND that ends the peer's sleep, if there is room.
    #[cold]
    pub fn wake(&mut self, paths: &mut Paths) -> bool {
        let Some(mut poster) = paths.poster_with_room(self.peer) else {
            return false;
        };
        self.served = self.wake_requests.load();
        poster.send([Lent::EMPTY; 3], None, true);
        true
    }

    /// Takes the peer's wake.
    pub fn on_arrival(&mut self, paths: &mut Paths) {
        paths.poster(self.peer).post_receives(None, 0..1);
        self.awaits_wake = false;
    }

    /// Asks the peer to follow its next WRITE with a wake. If the request has not landed when the
    /// sleep begins, its completion ends the sleep.
    pub fn before_sleep(&mut self, paths: &mut Paths) {
        if !self.awaits_wake
            && self.write_word(paths, WAKE_REQUESTS, self.requested + 1, Signal::Always)
        {
            (self.awaits_wake, self.requested) = (true, self.requested + 1);
        }
    }

    /// Where the next packet ends, if it has come.
    #[inline(always)]
    fn peek(&self) -> Option<usize> {
        let end = self.top - self.laps.depth(self.window.consumed) as usize;
        (self.inbound.word(end - 8).load() == self.expected).then_some(end)
    }

    /// Reads how much the peer has consumed, and says whether `size` more bytes then fit.
    #[inline(always)]
    fn find_room(&mut self, size: u32) -> bool {
        std::hint::cold_path();
        // A packet that waits here may tell this rank to stop, so it is read before more is sent.
        if self.peek().is_none() {
            self.window
                .acknowledge(self.inbound.word(self.top + CONSUMED).load() as u32);
        }
        self.window.outstanding() + size <= self.laps.full
    }

    #[inline(always)]
    fn note_reported(&mut self) {
        self.window.report();
        self.allowance = u32::MAX;
    }

    /// Must be asked after each WRITE that the peer may be waiting for.
    #[inline(always)]
    fn is_asked_to_wake(&self) -> bool {
        self.wake_requests.load() != self.served
    }

    #[cold]
    fn wake_soon(&mut self, paths: &mut Paths) {
        if !self.wake(paths) {
            paths.note_pending(self.peer);
        }
    }

    fn write_word(
        &mut self,
        paths: &mut Paths,
        above_top: usize,
        word: u64,
        signal: Signal,
    ) -> bool {
        let (offset, ring) = (self.top + above_top, self.outbound.as_mut());
        ring.is_some_and(|ring| ring.write_words(paths, &self.peer, offset, || [word], signal))
    }
}
