//! A set of descriptors to watch, each under a token that says what it is.

use std::mem::MaybeUninit;
use std::os::fd::AsFd;

use arrayvec::ArrayVec;
use provider::Result;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use super::{Descriptor, Doing};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listener {
    Unix,
    Tcp,
}

/// A token may be stale by the time it is handled, so nothing that it leads to may block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    /// Waking up is all that it asks for.
    Wake,
    Listener(Listener),
    Arrival(u32),
    Peer(u32),
    Group(u32),
    /// A socket of a connection manager's endpoint.
    Endpoint(u32),
}

impl Token {
    fn encode(self) -> EventData {
        let (kind, index) = match self {
            Self::Wake => (0, 0),
            Self::Listener(Listener::Unix) => (1, 0),
            Self::Listener(Listener::Tcp) => (2, 0),
            Self::Arrival(index) => (3, index),
            Self::Peer(index) => (4, index),
            Self::Group(index) => (5, index),
            Self::Endpoint(index) => (6, index),
        };
        EventData::new_u64(kind << 32 | u64::from(index))
    }

    fn decode(data: EventData) -> Self {
        let index = data.u64() as u32;
        match data.u64() >> 32 {
            1 => Self::Listener(Listener::Unix),
            2 => Self::Listener(Listener::Tcp),
            3 => Self::Arrival(index),
            4 => Self::Peer(index),
            5 => Self::Group(index),
            6 => Self::Endpoint(index),
            _ => Self::Wake,
        }
    }
}

/// Readable while one of its members is ready.
pub struct Poller(pub Descriptor);

impl Poller {
    pub fn new() -> Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC).doing("make an epoll descriptor")?;
        Ok(Self(Descriptor::new(epoll)))
    }

    /// Watches `fd` for input until it is closed or removed.
    pub fn add(&self, fd: impl AsFd, token: Token) -> Result<()> {
        epoll::add(&self.0, fd, token.encode(), EventFlags::IN).doing("watch a socket")
    }

    /// Changes what a member is watched for.
    pub fn change(&self, fd: impl AsFd, token: Token, events: EventFlags) {
        // Changing a member cannot fail.
        let _ = epoll::modify(&self.0, fd, token.encode(), events);
    }

    pub fn remove(&self, fd: impl AsFd) {
        // It fails only if `fd` is no member.
        let _ = epoll::delete(&self.0, fd);
    }

    /// The tokens of some members that are ready now.
    pub fn ready(&self) -> ArrayVec<Token, 64> {
        let mut events = [MaybeUninit::uninit(); 64];
        let now = Timespec::default();
        match epoll::wait(&self.0, &mut events, Some(&now)) {
            Ok((events, _)) => events
                .iter()
                .map(|event| Token::decode(event.data))
                .collect(),
            Err(_) => ArrayVec::new(),
        }
    }
}
