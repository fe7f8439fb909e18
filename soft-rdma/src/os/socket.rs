//! Sockets that never block, close on exec, and stay out of forked children.

use std::net::SocketAddr;

use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};

use super::Descriptor;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// The kernel lowers it to its own limit.
const BACKLOG: i32 = 4096;

pub fn open(family: AddressFamily, kind: SocketType) -> Result<Descriptor> {
    net::socket_with(family, kind, FLAGS, None).map(Descriptor::new)
}

pub fn family(address: SocketAddr) -> AddressFamily {
    if address.is_ipv4() {
        AddressFamily::INET
    } else {
        AddressFamily::INET6
    }
}

/// Takes a name in this network namespace, which the kernel frees when the process ends.
pub fn bind_abstract(name: &str, kind: SocketType) -> Result<Descriptor> {
    let socket = open(AddressFamily::UNIX, kind)?;
    net::bind(
        &socket,
        &SocketAddrUnix::new_abstract_name(name.as_bytes())?,
    )?;
    Ok(socket)
}

pub fn dial_abstract(name: &str) -> Result<Descriptor> {
    let socket = open(AddressFamily::UNIX, SocketType::SEQPACKET)?;
    net::connect(
        &socket,
        &SocketAddrUnix::new_abstract_name(name.as_bytes())?,
    )?;
    Ok(socket)
}

/// Who is at the other end of a Unix socket. The process id is zero if it is of a namespace that this
/// one cannot see, which `rustix` cannot represent.
pub fn peer_credentials(socket: &Descriptor) -> Option<libc::ucred> {
    // SAFETY: the struct holds only integers.
    let mut peer: libc::ucred = unsafe { std::mem::zeroed() };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (level, name) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
    // SAFETY: the kernel writes at most `len` bytes to `peer`.
    let result =
        unsafe { libc::getsockopt(socket.raw(), level, name, (&raw mut peer).cast(), &mut len) };
    (result == 0).then_some(peer)
}

pub fn is_same_user(socket: &Descriptor) -> bool {
    peer_credentials(socket).is_some_and(|peer| peer.uid == rustix::process::geteuid().as_raw())
}

pub fn bind_tcp(address: SocketAddr) -> Result<Descriptor> {
    let socket = open(family(address), SocketType::STREAM)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    net::bind(&socket, &address)?;
    Ok(socket)
}

/// Starts to connect. A host that does not answer is given up after 15 seconds at most.
pub fn dial_tcp(address: SocketAddr) -> Result<Descriptor> {
    let socket = open(family(address), SocketType::STREAM)?;
    let retries: libc::c_int = 3;
    // SAFETY: the option's value is an `int`, which outlives the call.
    unsafe {
        libc::setsockopt(
            socket.raw(),
            libc::IPPROTO_TCP,
            libc::TCP_SYNCNT,
            (&raw const retries).cast(),
            4,
        )
    };
    match net::connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        Err(error) => Err(error),
    }
}

pub fn listen(socket: &Descriptor) -> Result<()> {
    net::listen(socket, BACKLOG)
}

/// The next connection, if one waits.
pub fn accept(listener: &Descriptor) -> Result<Option<Descriptor>> {
    match net::accept_with(listener, FLAGS) {
        Ok(socket) => Ok(Some(Descriptor::new(socket))),
        Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => Ok(None),
        Err(error) => Err(error),
    }
}
