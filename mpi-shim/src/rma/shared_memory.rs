//! Memory that several processes of one host map. It has no name, so nothing outlives them.
//!
//! Its maker sends the descriptor to a Unix socket of each other process. That needs no right over
//! the other process, so each may have a user and a PID namespace of its own.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::OnceLock;

use bytemuck::{Pod, Zeroable, bytes_of_mut};
use memmap2::{Advice, MmapRaw};
use runtime::fork;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::{Resource, getrlimit};

use crate::base::LentMut;
use crate::error::{Class, Error, Result};

const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(1));

pub(super) struct SharedMemory {
    mapping: MmapRaw,
    /// Where the bytes begin that a forked child gets a copy of.
    private: OnceLock<usize>,
}

impl SharedMemory {
    fn map(file: &File) -> io::Result<Self> {
        let (mapping, private) = (MmapRaw::map_raw(file)?, OnceLock::new());
        // A core dump would give memory to every page that has none.
        if mapping.len() > fork::physical_memory() {
            mapping.advise(Advice::DontDump)?;
        }
        Ok(Self { mapping, private })
    }

    /// Makes `len` zeroed, page-aligned bytes, and sends them to each of `others`.
    pub fn create(len: usize, mut others: impl Iterator<Item = Recipient>) -> Result<Self> {
        let mut create = || {
            // The kernel would kill the process instead.
            if getrlimit(Resource::Fsize)
                .current
                .is_some_and(|limit| limit < len as u64)
            {
                return Err(io::Error::from(Errno::FBIG));
            }
            let file = File::from(memfd_create("farside-window", MemfdFlags::CLOEXEC)?);
            file.set_len(len as u64)?;
            let memory = Self::map(&file)?;
            others.try_for_each(|other| other.send(&file))?;
            Ok(memory)
        };
        create().map_err(unshared)
    }

    pub fn bytes(&self) -> LentMut<'_> {
        // SAFETY: the mapping lives as long as the borrow, and no reference to it is ever made.
        unsafe { LentMut::new(self.mapping.as_mut_ptr(), self.mapping.len()) }
    }

    /// Has a forked child find a copy of this process's own part, as it does of other memory. The
    /// part starts on a page, and no other starts on its last.
    pub fn copy_on_fork(&self, part: Range<usize>) {
        let bytes = self.bytes().first(part.end).skip(part.start);
        if let Some(start) = NonNull::new(bytes.as_ptr()).filter(|_| !bytes.is_empty())
            && self.private.set(part.start).is_ok()
        {
            // SAFETY: the bytes are mapped until `drop` has ended their tracking.
            unsafe { fork::track(start, bytes.len(), fork::Memory::Pinned) };
        }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        let start = |&offset| NonNull::new(self.bytes().skip(offset).as_ptr());
        if let Some(start) = self.private.get().and_then(start) {
            fork::untrack(start);
        }
    }
}

/// How to send a [`SharedMemory`] to a [`Receiver`].
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Recipient {
    name: [u8; 16],
    /// Anyone on the host can see the socket's name, and send to it.
    secret: [u8; 16],
}

impl Recipient {
    fn address(self) -> io::Result<SocketAddrUnix> {
        let name = format!("farside-window-{}", hex::encode(self.name));
        Ok(SocketAddrUnix::new_abstract_name(name.as_bytes())?)
    }

    fn send(self, file: &File) -> io::Result<()> {
        let (mut space, files) = ([MaybeUninit::uninit(); CONTROL_BYTES], [file.as_fd()]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        let (to, data) = (self.address()?, [IoSlice::new(&self.secret)]);
        // A socket can have only some 200 unread datagrams, so each recipient gets one of its own.
        rustix::net::sendmsg_addr(socket()?, &to, &data, &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }
}

/// A socket that waits for one [`SharedMemory`].
pub(super) struct Receiver {
    socket: OwnedFd,
    pub recipient: Recipient,
}

impl Receiver {
    pub fn open() -> Result<Self> {
        let open = || {
            let (socket, mut recipient) = (runtime::streams::lift(socket()?), Recipient::default());
            let random = getrandom::fill(bytes_of_mut(&mut recipient));
            random.map_err(|cause| io::Error::other(cause.to_string()))?;
            rustix::net::bind(&socket, &recipient.address()?)?;
            Ok(Self { socket, recipient })
        };
        open().map_err(unshared)
    }

    /// Maps the `len` bytes that have been sent. It does not wait.
    pub fn receive(self, len: usize) -> Result<SharedMemory> {
        let file = File::from(self.take_descriptor().map_err(unshared)?);
        match SharedMemory::map(&file).map_err(unshared)? {
            memory if memory.mapping.len() == len => Ok(memory),
            _ => Err(unshared(io::Error::other("they disagree on its size"))),
        }
    }

    fn take_descriptor(self) -> io::Result<OwnedFd> {
        loop {
            let (mut space, mut secret) = ([MaybeUninit::uninit(); CONTROL_BYTES], [0; 16]);
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let data = &mut [IoSliceMut::new(&mut secret)];
            match rustix::net::recvmsg(&self.socket, data, &mut control, RecvFlags::CMSG_CLOEXEC) {
                Err(Errno::AGAIN) => return Err(io::Error::other("none has come from its maker")),
                outcome => outcome?,
            };
            if secret == self.recipient.secret {
                let file = control.drain().find_map(|message| match message {
                    RecvAncillaryMessage::ScmRights(mut files) => files.next(),
                    _ => None,
                });
                // The kernel drops a descriptor that the process has no room for.
                return Ok(file.ok_or(Errno::MFILE)?);
            }
        }
    }
}

fn socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::DGRAM,
        flags,
        None,
    )?)
}

fn unshared(cause: io::Error) -> Error {
    let advice = match Errno::from_io_error(&cause) {
        Some(Errno::TOOMANYREFS) => runtime::limit_advice(libc::EMFILE),
        Some(Errno::CONNREFUSED) => "; they must be on one host, in one network namespace",
        errno => errno.map_or("", |errno| runtime::limit_advice(errno.raw_os_error())),
    };
    let message = format!("the ranks cannot share the window's memory: {cause}{advice}");
    Error::new(Class::RmaShared, message)
}
