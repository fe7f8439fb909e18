//! TCP ports for the servers that tests start.

use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::{fs, mem};

/// Below the ports that `soft0` takes at random, from 17,409, and those that the kernel picks for outgoing
/// connections.
const PORTS: Range<u16> = 10_000..17_000;

/// A TCP port that nothing listens on, and that no other test gets while this process lives.
pub fn free_port() -> u16 {
    let first = std::process::id() as usize * 61 % PORTS.len();
    let mut candidates = PORTS.cycle().skip(first).take(PORTS.len());
    // A trial listener would live on in any child that another thread is starting.
    candidates
        .find(|&port| claim(port) && !is_listening(std::process::id(), port))
        .expect("no TCP port is free")
}

/// Takes an abstract socket named after `port`, which the kernel releases when the process ends.
fn claim(port: u16) -> bool {
    SocketAddr::from_abstract_name(format!("testkit-port-{port}"))
        .and_then(|name| UnixDatagram::bind_addr(&name))
        .map(mem::forget)
        .is_ok()
}

/// Whether something listens on `port` in the network namespace of process `pid`.
pub(crate) fn is_listening(pid: u32, port: u16) -> bool {
    const LISTEN: &str = "0A";
    let suffix = format!(":{port:04X}");
    ["tcp", "tcp6"].iter().any(|table| {
        let sockets = fs::read_to_string(format!("/proc/{pid}/net/{table}")).unwrap_or_default();
        sockets.lines().any(|line| {
            let fields: Vec<_> = line.split_whitespace().collect();
            matches!(fields[..], [_, local, _, LISTEN, ..] if local.ends_with(&suffix))
        })
    })
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, TcpListener};

    use super::*;

    #[test]
    fn a_port_is_given_once_and_its_listener_is_seen() {
        let port = free_port();
        assert_ne!(port, free_port());
        let _listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
        assert!(is_listening(std::process::id(), port));
    }
}
