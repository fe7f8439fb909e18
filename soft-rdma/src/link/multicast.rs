//! Multicast groups on one host. Each member binds one of the group's abstract datagram sockets,
//! and a sender tries them all.

use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::net::IpAddr;

use provider::abi::Gid;
use provider::{Error, Result};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags,
    SocketAddrUnix, SocketType, sockopt,
};

use super::LocalNode;
use crate::limits::{MAX_GROUP_MEMBERS, PORT_MTU};
use crate::memory::Span;
use crate::os::{Descriptor, Doing, socket};
use crate::transport::Refusal;
use crate::wire::{EXTENDED_LEN, Header};

/// A datagram is the sender's GID and then one frame.
const GID_LEN: usize = size_of::<Gid>();

fn name(group: IpAddr, member: usize) -> String {
    format!(
        "farside/group/{}/{group}/{member}",
        rustix::process::geteuid().as_raw()
    )
}

pub struct Membership {
    pub group: IpAddr,
    pub socket: Descriptor,
}

impl Membership {
    pub fn join(group: IpAddr) -> Result<Self> {
        let mut tries = (0..MAX_GROUP_MEMBERS)
            .map(|member| socket::bind_abstract(&name(group, member), SocketType::DGRAM));
        let Some(bound) = tries.find(|bound| !matches!(bound, Err(Errno::ADDRINUSE))) else {
            return Err(Error::new(
                libc::ENOMEM,
                format!("at most {MAX_GROUP_MEMBERS} processes join one multicast group"),
            ));
        };
        let socket = bound.doing("join a multicast group")?;
        sockopt::set_socket_passcred(&socket, true).doing("join a multicast group")?;
        Ok(Self { group, socket })
    }

    /// Hands over some of the datagrams that this user has sent to the group.
    pub fn receive(&self, mut take: impl FnMut(IpAddr, &Header, Span<'_>)) {
        let mut bytes = [0; GID_LEN + EXTENDED_LEN + PORT_MTU as usize];
        for _ in 0..64 {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let Ok(received) = net::recvmsg(
                &self.socket,
                &mut [IoSliceMut::new(&mut bytes)],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            ) else {
                return;
            };
            if let Some(RecvAncillaryMessage::ScmCredentials(sender)) = control.drain().next()
                && sender.uid == rustix::process::geteuid()
                && let Some((&from, frame)) = bytes[..received.bytes].split_first_chunk()
                && let Ok(Some((header, payload))) = Header::read_from(frame, PORT_MTU)
            {
                take(Gid(from).ip(), &header, payload.into());
            }
        }
    }
}

/// A member whose socket is full misses the datagram.
pub fn send(
    node: &LocalNode,
    group: IpAddr,
    header: &Header,
    payload: &[Span<'_>],
) -> std::result::Result<(), Refusal> {
    let mut bytes = Gid::from(node.own.host.ip).0.to_vec();
    header.write_to(&mut bytes);
    payload
        .iter()
        .try_for_each(|piece| piece.append_to(&mut bytes))
        .map_err(|_| Refusal::Fault)?;
    let send = || send_to_members(group, &bytes);
    if let Err(errno) = send().or_else(|_| node.spare.lend(send)) {
        runtime::error!("a datagram to {group} is lost: {errno}");
    }
    Ok(())
}

/// From a new socket, as what a stopped member leaves unread counts against the sender's.
fn send_to_members(group: IpAddr, bytes: &[u8]) -> rustix::io::Result<()> {
    let socket = socket::open(AddressFamily::UNIX, SocketType::DGRAM)?;
    for member in 0..MAX_GROUP_MEMBERS {
        let address = SocketAddrUnix::new_abstract_name(name(group, member).as_bytes());
        let _ =
            address.and_then(|address| net::sendto(&socket, bytes, SendFlags::empty(), &address));
    }
    Ok(())
}
