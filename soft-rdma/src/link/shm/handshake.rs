//! Setting up a `shm` link. The dialler sends its hello with the rings and its heap, and the other
//! side answers with its own hello and heap. Both check that the peer is the same user.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::io::Errno;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use super::{Layout, ShmLink};
use crate::address::Address;
use crate::link::hello::{Hello, Verdict};
use crate::link::{Failure, Step};
use crate::os::{Descriptor, sealed_memfd, socket};

/// The abstract socket whose owner holds a slot.
pub fn slot_name(slot: u16) -> String {
    format!("farside/slot/{slot}")
}

pub struct Handshake {
    pub socket: Descriptor,
    /// The dialler's from the start.
    rings: Option<Descriptor>,
    dialled: bool,
    peer_heap: Option<Descriptor>,
}

impl Handshake {
    pub fn dial(own: Address, heap: &Descriptor, slot: u16) -> Result<Self, Failure> {
        let socket = match socket::dial_abstract(&slot_name(slot)) {
            Err(Errno::AGAIN) => return Err(Failure::TryLater),
            Err(Errno::CONNREFUSED) => {
                return Err(Failure::Absent(
                    "no process there takes the shm link".into(),
                ));
            }
            socket => socket?,
        };
        if !socket::is_same_user(&socket) {
            return Err(Failure::Absent(
                "its process belongs to another user".into(),
            ));
        }
        let rings = sealed_memfd("farside-rings", size_of::<Layout>() as u64)?;
        send(
            &socket,
            &Hello::new(own, Verdict::WELCOME),
            &[heap.as_fd(), rings.as_fd()],
        )?;
        Ok(Self {
            socket,
            rings: Some(rings),
            dialled: true,
            peer_heap: None,
        })
    }

    pub fn accepted(socket: Descriptor) -> Option<Self> {
        socket::is_same_user(&socket).then_some(Self {
            socket,
            rings: None,
            dialled: false,
            peer_heap: None,
        })
    }

    /// Reads the peer's hello, if it has come.
    pub fn advance(&mut self, own: Address) -> Result<Step, Failure> {
        let mut bytes = [0; size_of::<Hello>()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let len = match net::recvmsg(
            &self.socket,
            &mut [IoSliceMut::new(&mut bytes)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        ) {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(Step::Waiting),
            Ok(received) if received.bytes > 0 => received.bytes,
            _ => return Err(Failure::Absent("it closed the connection".into())),
        };
        let hello = Hello::parse(&bytes[..len]).map_err(|why| {
            // So that the dialler can name the cause too.
            let _ = send(&self.socket, &Hello::new(own, Verdict::WELCOME), &[]);
            Failure::Refused(why)
        })?;
        if hello.verdict == Verdict::CROSSED {
            return Err(Failure::TryLater);
        }
        if let Some(RecvAncillaryMessage::ScmRights(mut files)) = control.drain().next() {
            self.peer_heap = files.next().map(Descriptor::new);
            self.rings = self.rings.take().or(files.next().map(Descriptor::new));
        }
        Ok(Step::Met(hello))
    }

    /// Turns away a dialler whose connection has crossed with this side's.
    pub fn decline(self, own: Address) {
        let _ = send(&self.socket, &Hello::new(own, Verdict::CROSSED), &[]);
    }

    pub fn finish(self, own: Address, heap: &Descriptor) -> Result<ShmLink, Failure> {
        let (Some(rings), Some(peer_heap)) = (self.rings, self.peer_heap) else {
            // The kernel drops the descriptors that a full table has no room for.
            if !self.dialled {
                let _ = send(&self.socket, &Hello::new(own, Verdict::NO_DESCRIPTORS), &[]);
            }
            return Err(Errno::MFILE.into());
        };
        let link = ShmLink::new(self.socket, &rings, peer_heap, self.dialled)?;
        if !self.dialled {
            send(
                &link.socket,
                &Hello::new(own, Verdict::WELCOME),
                &[heap.as_fd()],
            )?;
        }
        Ok(link)
    }
}

fn send(socket: &Descriptor, hello: &Hello, files: &[BorrowedFd<'_>]) -> Result<(), Failure> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(files));
    match net::sendmsg(
        socket,
        &[IoSlice::new(bytemuck::bytes_of(hello))],
        &mut control,
        SendFlags::NOSIGNAL,
    ) {
        // The user has too many descriptors in flight, until other processes take theirs.
        Err(Errno::TOOMANYREFS) => Err(Failure::TryLater),
        Err(Errno::PIPE | Errno::CONNRESET) => {
            Err(Failure::Absent("it closed the connection".into()))
        }
        sent => Ok(sent.map(drop)?),
    }
}
