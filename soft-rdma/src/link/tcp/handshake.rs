//! Setting up a `tcp` link. The listener sends its hello, and the dialler answers with its own and
//! a proof of the key. The listener then gives its verdict and its own proof.
//!
//! A proof is an HMAC over both hellos, which hold random nonces. The key never travels, but the
//! stream that follows is neither encrypted nor signed.

use std::net::SocketAddr;

use bytemuck::{Pod, Zeroable, bytes_of};
use hmac_sha256::HMAC;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

use super::{FIRST_PORT, TcpLink};
use crate::address::Address;
use crate::link::hello::{Hello, Verdict};
use crate::link::{Failure, Step};
use crate::os::{Descriptor, socket};

const HELLO_LEN: usize = size_of::<Hello>();
const WRONG_KEY: &str = "the two processes have different keys; set the same FARSIDE_KEY for both";

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Proof {
    verdict: Verdict,
    code: [u8; 32],
}

pub struct Handshake {
    pub socket: Descriptor,
    /// Whom this side has dialled, if it is the dialler.
    callee: Option<Address>,
    own: Hello,
    /// The peer's hello and then its proof.
    input: [u8; HELLO_LEN + size_of::<Proof>()],
    received: usize,
}

impl Handshake {
    pub fn dial(own: Address, peer: Address) -> Result<Self, Failure> {
        let socket = socket::dial_tcp(SocketAddr::new(peer.host.ip, FIRST_PORT + peer.slot))?;
        Ok(Self::new(socket, own, Some(peer)))
    }

    pub fn accepted(socket: Descriptor, own: Address) -> Option<Self> {
        let handshake = Self::new(socket, own, None);
        handshake
            .send(bytes_of(&handshake.own))
            .ok()
            .map(|()| handshake)
    }

    fn new(socket: Descriptor, own: Address, callee: Option<Address>) -> Self {
        Self {
            socket,
            callee,
            own: Hello::new(own, Verdict::WELCOME),
            input: [0; _],
            received: 0,
        }
    }

    fn dialled(&self) -> bool {
        self.callee.is_some()
    }

    /// Refuses a listener other than the one that was dialled, before it is given a proof. Whoever
    /// holds a port could otherwise pass on a real listener's hello, and enter with the answer.
    /// Only on this host must the IP address agree, as another may be behind NAT.
    fn check_callee(&self, hello: Hello) -> Result<Hello, String> {
        let is_callee = |Address { host, slot }| {
            let is_exact = host.is_local && !host.ip.is_unspecified();
            slot == hello.slot && (!is_exact || host.ip == hello.ip())
        };
        match self.callee.is_none_or(is_callee) {
            true => Ok(hello),
            false => Err(format!(
                "slot {} of {} answered in its place",
                hello.slot,
                hello.ip()
            )),
        }
    }

    /// A new socket has room for all of a handshake.
    fn send(&self, bytes: &[u8]) -> Result<(), Failure> {
        net::send(&self.socket, bytes, SendFlags::NOSIGNAL)
            .map(drop)
            .map_err(|_| Failure::TryLater)
    }

    fn code(&self, key: &[u8], by_dialler: bool) -> [u8; 32] {
        let (own, peer) = (bytes_of(&self.own), &self.input[..HELLO_LEN]);
        let (dialler, listener) = if self.dialled() {
            (own, peer)
        } else {
            (peer, own)
        };
        HMAC::mac([&[by_dialler.into()], dialler, listener].concat(), key)
    }

    fn proof(&self, key: &[u8], verdict: Verdict) -> Proof {
        // Whoever lacks the key gets nothing to guess it from.
        let code = if verdict == Verdict::WRONG_KEY {
            [0; 32]
        } else {
            self.code(key, self.dialled())
        };
        Proof { verdict, code }
    }

    /// Reads what has come, and answers it.
    pub fn advance<'k>(
        &mut self,
        key: impl FnOnce() -> provider::Result<&'k [u8]>,
    ) -> Result<Step, Failure> {
        let had_hello = self.received >= HELLO_LEN;
        self.received += match net::recv(
            &self.socket,
            &mut self.input[self.received..],
            RecvFlags::empty(),
        ) {
            Err(Errno::AGAIN | Errno::INTR) => 0,
            // A listener that is crowded with strangers drops the connections that have waited longest.
            Ok((0, _)) | Err(Errno::CONNRESET) if had_hello => return Err(Failure::TryLater),
            Ok((0, _)) => return Err(Failure::Absent("it closed the connection".into())),
            Ok((len, _)) => len,
            Err(error) => return Err(error.into()),
        };
        if self.received < HELLO_LEN {
            return Ok(Step::Waiting);
        }
        let key = key()?;
        let hello = Hello::parse(&self.input[..HELLO_LEN]).and_then(|it| self.check_callee(it));
        if self.dialled() && !had_hello {
            // Even a peer of another version gets the hello, so that it can name the cause too.
            let proof = self.proof(
                key,
                if hello.is_ok() {
                    Verdict::WELCOME
                } else {
                    Verdict::WRONG_KEY
                },
            );
            let sent = self.send(&[bytes_of(&self.own), bytes_of(&proof)].concat());
            if hello.is_ok() {
                sent?;
            }
        }
        let hello = hello.map_err(Failure::Refused)?;
        if self.received < self.input.len() {
            return Ok(Step::Waiting);
        }
        let proof: Proof = bytemuck::pod_read_unaligned(&self.input[HELLO_LEN..]);
        // Comparing hashes takes a time that says nothing about the right code.
        if hmac_sha256::Hash::hash(&proof.code)
            != hmac_sha256::Hash::hash(&self.code(key, !self.dialled()))
        {
            let _ = self.send(bytes_of(&self.proof(key, Verdict::WRONG_KEY)));
            return Err(Failure::Refused(WRONG_KEY.into()));
        }
        if proof.verdict == Verdict::CROSSED {
            Err(Failure::TryLater)
        } else {
            Ok(Step::Met(hello))
        }
    }

    /// Turns away a dialler whose connection has crossed with this side's.
    pub fn decline(self, key: &[u8]) {
        let _ = self.send(bytes_of(&self.proof(key, Verdict::CROSSED)));
    }

    pub fn finish(self, key: &[u8]) -> Result<TcpLink, Failure> {
        if !self.dialled() {
            self.send(bytes_of(&self.proof(key, Verdict::WELCOME)))?;
        }
        Ok(TcpLink::new(self.socket)?)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    use super::*;
    use crate::address::Host;

    fn local(last: u8, slot: u16) -> Address {
        let (ip, is_local) = ([127, 0, 0, last].into(), true);
        Address {
            host: Host { ip, is_local },
            slot,
        }
    }

    /// The code that whoever is at `dialled` gets for the hello of `listener`.
    fn code_for(dialled: Address, listener: Address) -> [u8; 32] {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        let mut dialler = Handshake::new(Descriptor::new(ours.into()), local(1, 1), Some(dialled));
        let hello = Hello::new(listener, Verdict::WELCOME);
        theirs.write_all(bytes_of(&hello)).unwrap();
        let is_refused = dialler.advance(|| Ok(b"key")).is_err();
        assert_eq!(
            is_refused,
            (dialled.host.ip, dialled.slot) != (hello.ip(), hello.slot)
        );
        let mut answer = dialler.input;
        theirs.read_exact(&mut answer).unwrap();
        bytemuck::pod_read_unaligned::<Proof>(&answer[HELLO_LEN..]).code
    }

    #[test]
    fn a_hello_that_is_passed_on_from_another_listener_earns_no_proof() {
        let listener = local(1, 7);
        assert_ne!(code_for(listener, listener), [0; 32]);
        assert_eq!(code_for(local(1, 8), listener), [0; 32]);
        assert_eq!(code_for(local(2, 7), listener), [0; 32]);
    }
}
