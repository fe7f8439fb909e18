//! The receiving side of the links on sockets, together: which of them are read, and into what.

use std::sync::Arc;

use arrayvec::ArrayVec;
use rustix::io::Errno;

use super::Failure;
use super::dispatch::Dispatcher;
use super::links::Links;
use super::peer::Peer;
use super::socket_output::SocketIo;
use super::tcp::input::{Input, Recipient};
use super::tcp::io::{BATCH, Direction, Transfer};
use crate::address::{Address, Host};
use crate::os::{Descriptor, Token};
use crate::transport::{Intake, Route, Source, Transport};

struct Stream {
    peer: Arc<Peer>,
    socket: Arc<Descriptor>,
    input: Input,
}

pub struct SocketInput {
    io: Arc<SocketIo>,
    streams: Vec<Stream>,
    roce_packet: Vec<u8>,
}

impl SocketInput {
    pub fn new(links: &Links) -> Self {
        let io = links.fabric().output.sockets.io.clone();
        Self {
            io,
            streams: Vec::new(),
            roce_packet: Vec::new(),
        }
    }

    /// Takes up the new links, and drops those that are lost.
    #[cold]
    pub fn refresh(&mut self, links: &Links) {
        while let Some((peer, socket)) = links.status.new_sockets.pop() {
            self.streams.push(Stream {
                peer,
                socket,
                input: Input::new(),
            });
        }
        self.streams.retain(|stream| !stream.peer.is_lost.get());
    }

    /// Reads the links that have input, and says whether anything came. `before_delivery` runs before
    /// any packet reaches the transport.
    pub fn receive(
        &mut self,
        links: &Links,
        transport: &Transport,
        before_delivery: impl Fn(),
    ) -> bool {
        let (io, intake) = (&*self.io, &mut Intake::new(transport, None));
        if let Some(link) = &io.roce {
            return link.receive(&mut self.roce_packet, |ip, header, payload| {
                let address = Address {
                    host: Host {
                        ip,
                        is_local: false,
                    },
                    slot: Address::ANY_SLOT,
                };
                let source = &Source {
                    route: Route::NONE,
                    address,
                };
                before_delivery();
                Dispatcher {
                    links,
                    source,
                    intake,
                }
                .take(header, payload);
            });
        }
        if !links.status.new_sockets.is_empty() {
            self.refresh(links);
        }
        // One link is simply read; of more, epoll picks the ones to read.
        let io = &*self.io;
        let ready = (self.streams.len() > 1).then(|| io.poller.ready());
        let (mut batch, mut transfers) = (ArrayVec::<_, BATCH>::new(), ArrayVec::<_, BATCH>::new());
        let mut has_received = false;
        for stream in &mut self.streams {
            let source = &stream.peer.source;
            if (ready.as_ref()).is_some_and(|ready| !ready.contains(&Token::Peer(source.route.0))) {
                continue;
            }
            let room = stream.input.room(&mut Dispatcher {
                links,
                source,
                intake,
            });
            let mut transfer = [Transfer::new(&stream.socket, room)];
            if stream.input.is_direct() {
                // SAFETY: the intake keeps the room registered, and its queue pair locked, until its next call.
                unsafe { io.batcher.lock().run(Direction::Receive, &mut transfer) };
                has_received |= stream.deliver(&transfer[0], links, intake, &before_delivery);
            } else {
                transfers.extend(transfer);
                batch.push(stream);
            }
        }
        intake.release();
        // SAFETY: each room is in the buffer of another stream, and none is touched until they are done.
        unsafe { io.batcher.lock().run(Direction::Receive, &mut transfers) };
        for (stream, transfer) in batch.iter_mut().zip(&transfers) {
            has_received |= stream.deliver(transfer, links, intake, &before_delivery);
        }
        has_received
    }
}

impl Stream {
    /// Hands over what a receive has brought, and says whether that was anything.
    #[inline]
    fn deliver(
        &mut self,
        transfer: &Transfer,
        links: &Links,
        intake: &mut Intake<'_>,
        before_delivery: impl Fn(),
    ) -> bool {
        let source = &self.peer.source;
        let failure = match transfer.outcome {
            Err(Errno::AGAIN | Errno::INTR) => return false,
            Ok(0) => {
                self.peer.has_closed.set(true);
                Failure::Absent("it has closed its device".into())
            }
            Ok(len) => {
                before_delivery();
                match self.input.fill(
                    len,
                    &mut Dispatcher {
                        links,
                        source,
                        intake,
                    },
                ) {
                    Ok(()) => return true,
                    Err(_) => Failure::Refused("it sent a malformed frame".into()),
                }
            }
            Err(Errno::FAULT) if self.input.abandon_target() => return true,
            Err(errno) => errno.into(),
        };
        links.fail(&self.peer, failure);
        false
    }
}
