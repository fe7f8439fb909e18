//! The `tcp` link: frames in a byte stream, buffered in both directions.

pub mod handshake;
pub mod input;
pub mod io;
pub mod key;

use std::io::IoSlice;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;
use rustix::io::Errno;
use rustix::net::{self, SendAncillaryBuffer, SendFlags, sockopt};

use self::io::Transfer;
use crate::limits::MAX_SGES;
use crate::memory::{Span, guard};
use crate::os::Descriptor;
use crate::transport::Refusal;
use crate::wire::{Header, Traits};

/// A slot's listener is on this port plus the slot.
pub const FIRST_PORT: u16 = 17408;
pub const MAX_PAYLOAD: u32 = 256 << 10;

/// Payloads from this size go to the kernel straight from the program's memory.
const WORTH_A_CALL: u32 = 16 << 10;
/// Unsent bytes at which the link takes no more.
const BACKLOG: usize = 64 << 10;
/// How long a host may leave packets unanswered before it counts as cut off. A stopped process
/// is not cut off, as its kernel still answers.
const PATIENCE: Duration = Duration::from_secs(10);

/// The sending half. The other is an [`input::Input`] on the same socket.
pub struct TcpLink {
    pub socket: Arc<Descriptor>,
    output: Vec<u8>,
    /// How much of `output` the kernel has taken.
    sent: usize,
    /// The kernel had no room at the last try.
    pub is_congested: bool,
    /// The kernel is to keep the unsent bytes until more follow, or the socket closes.
    pub is_corked: bool,
}

impl TcpLink {
    fn new(socket: Descriptor) -> rustix::io::Result<Self> {
        sockopt::set_tcp_nodelay(&socket, true)?;
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, PATIENCE / 2)?;
        sockopt::set_tcp_keepintvl(&socket, PATIENCE / 10)?;
        sockopt::set_tcp_keepcnt(&socket, 5)?;
        if is_within_host(&socket) {
            // No network lies between the ends, and an algorithm that paces, such as BBR, costs a
            // fifth of the bandwidth. Where this one is denied, that is the only loss.
            let _ = sockopt::set_tcp_congestion(&socket, "reno");
        }
        Ok(Self {
            socket: Arc::new(socket),
            output: Vec::new(),
            sent: 0,
            is_congested: false,
            is_corked: false,
        })
    }

    pub fn unsent(&self) -> usize {
        self.output.len() - self.sent
    }

    #[inline]
    pub fn send(&mut self, header: &Header, payload: &[Span<'_>]) -> Result<(), Refusal> {
        if self.unsent() >= BACKLOG {
            return Err(Refusal::Full);
        } else if self.sent > 0 {
            self.output.drain(..std::mem::take(&mut self.sent));
        }
        self.is_corked = false;
        let frame = self.output.len();
        header.write_to(&mut self.output);
        // With the guard on, the memory may be gone, and a fault must not leave half a frame sent.
        let is_direct = header.len >= WORTH_A_CALL && !self.is_congested && !guard::is_installed();
        let mut taken = if is_direct {
            self.send_directly(payload, header.opcode.traits().contains(Traits::LAST))
        } else {
            0
        };
        for mut piece in payload.iter().copied() {
            taken -= piece.take(taken.min(piece.len())).len();
            if piece.append_to(&mut self.output).is_err() {
                self.output.truncate(frame);
                return Err(Refusal::Fault);
            }
        }
        Ok(())
    }

    /// Offers the kernel the buffered bytes and then `payload`. Returns how much of that it took.
    #[inline(never)]
    fn send_directly(&mut self, payload: &[Span<'_>], ends_message: bool) -> usize {
        let mut pieces = ArrayVec::<_, { MAX_SGES + 1 }>::new();
        pieces.push(libc::iovec {
            iov_base: self.output.as_mut_ptr().cast(),
            iov_len: self.output.len(),
        });
        pieces.extend(payload.iter().map(|piece| libc::iovec {
            iov_base: piece.start().cast(),
            iov_len: piece.len(),
        }));
        // SAFETY: `IoSlice` has the layout of `iovec`, and only the kernel follows the pointers.
        let slices = unsafe {
            std::slice::from_raw_parts(pieces.as_ptr().cast::<IoSlice<'_>>(), pieces.len())
        };
        let mut flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        // The frame's odd end then shares a segment with the next frame.
        flags.set(SendFlags::MORE, !ends_message);
        let taken = net::sendmsg(
            &self.socket,
            slices,
            &mut SendAncillaryBuffer::default(),
            flags,
        )
        .unwrap_or(0);
        let buffered = taken.min(self.output.len());
        self.output.drain(..buffered);
        taken - buffered
    }

    /// The send that would empty the buffer. [`Self::finish_send`] must follow.
    pub fn start_send(&mut self) -> Transfer {
        Transfer {
            is_corked: std::mem::take(&mut self.is_corked),
            ..Transfer::new(&self.socket, &mut self.output[self.sent..])
        }
    }

    pub fn finish_send(&mut self, outcome: rustix::io::Result<usize>) {
        self.sent += match outcome {
            Ok(len) => len,
            Err(Errno::AGAIN | Errno::INTR | Errno::NOBUFS | Errno::NOMEM) => 0,
            // The peer is gone, but what it sent first has yet to be read.
            Err(_) => self.unsent(),
        };
        self.is_congested = self.unsent() > 0;
        if !self.is_congested {
            self.output.clear();
            self.sent = 0;
        }
    }

    /// Whether the peer's host has ignored retransmissions for too long.
    pub fn is_cut_off(&self) -> bool {
        // SAFETY: the struct holds only integers.
        let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
        let mut len = size_of_val(&info) as libc::socklen_t;
        // SAFETY: the kernel writes at most `len` bytes to `info`.
        unsafe {
            libc::getsockopt(
                self.socket.raw(),
                libc::IPPROTO_TCP,
                libc::TCP_INFO,
                (&raw mut info).cast(),
                &mut len,
            )
        };
        (info.tcpi_retransmits > 1 || info.tcpi_probes > 1)
            && u128::from(info.tcpi_last_ack_recv) > PATIENCE.as_millis()
    }
}

fn is_within_host(socket: &Descriptor) -> bool {
    let ip = |address| {
        SocketAddr::try_from(address)
            .ok()
            .map(|address| address.ip())
    };
    let own = net::getsockname(socket).ok().and_then(ip);
    let peer = net::getpeername(socket).ok().flatten().and_then(ip);
    peer.is_some_and(|peer| peer.is_loopback() || Some(peer) == own)
}
