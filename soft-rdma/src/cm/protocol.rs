//! Connecting and disconnecting: the program's steps, and the peer's.

use std::net::SocketAddr;
use std::time::Instant;

use provider::abi::{CmEventType, PortSpace};
use provider::cm::{
    CmEvent, ConnParam, MAX_ACCEPT_DATA, MAX_CONNECT_DATA, MAX_LOOKUP_ANSWER_DATA, MAX_LOOKUP_DATA,
    MAX_REJECT_DATA, REJECT_BY_PEER, REJECT_NO_LISTENER, UDP_QKEY, UdParam,
};
use provider::{CmId, Error, Result};
use rustix::io::Errno;

use super::door::Knock;
use super::message::{Kind, Message};
use super::{Endpoint, Manager, State, event};
use crate::address::Address;
use crate::limits::MAX_READS;
use crate::link::Fabric;
use crate::os::{Doing, Token};

fn check_offer(offer: &ConnParam, room: usize) -> Result<()> {
    let (len, reads) = (
        offer.private_data.len(),
        offer.responder_resources.max(offer.initiator_depth),
    );
    if len > room {
        Err(Error::invalid(format!(
            "{len} bytes of private data are more than the {room} that this step carries"
        )))
    } else if reads > MAX_READS {
        Err(Error::invalid(format!(
            "{reads} READs in flight are more than soft0's limit of {MAX_READS}"
        )))
    } else {
        Ok(())
    }
}

impl Endpoint {
    fn takes(&self, space: PortSpace, destination: SocketAddr) -> bool {
        let matches = |local: SocketAddr| {
            local.port() == destination.port()
                && (local.ip().is_unspecified() || local.ip().to_canonical() == destination.ip())
        };
        self.state == State::Listening && self.space == space && self.local.is_some_and(matches)
    }
}

impl Manager {
    /// Sends a message to the endpoint's peer, and says whether anything may be there.
    pub(super) fn send(
        &self,
        id: u32,
        kind: Kind,
        status: i32,
        offer: &ConnParam,
        fabric: &mut Fabric,
    ) -> bool {
        let Some(
            endpoint @ &Endpoint {
                device: Some(device),
                local: Some(local),
                peer: Some(peer),
                ..
            },
        ) = self.endpoints.get(&id)
        else {
            return false;
        };
        let mut message = Message::new(kind, offer);
        (message.from, message.to, message.status) = (id, endpoint.remote, status);
        (message.space, message.source, message.destination) =
            (endpoint.space.0, local.into(), peer.into());
        (message.psn, message.timeout) = (endpoint.psn, endpoint.timeout);
        fabric.post(device, bytemuck::bytes_of(&message))
    }

    /// Moves an endpoint on and tells its program.
    fn report(&mut self, state: State, event: CmEvent) {
        if let Some(endpoint) = self.endpoints.get_mut(&(event.id.index() as u32)) {
            endpoint.state = state;
            self.channels[endpoint.channel].push(event);
        }
    }

    /// Takes a step of the program's that tells the peer.
    fn step(
        &mut self,
        id: u32,
        state: State,
        kind: Kind,
        offer: &ConnParam,
        fabric: &mut Fabric,
    ) -> Result<()> {
        self.endpoint(id)?.state = state;
        let status = if kind == Kind::REJECT {
            REJECT_BY_PEER
        } else {
            0
        };
        if !self.send(id, kind, status, offer, fabric) {
            self.orphan(id);
        }
        Ok(())
    }

    pub fn connect(&mut self, id: u32, offer: &ConnParam, fabric: &mut Fabric) -> Result<()> {
        let endpoint = self.endpoint(id)?;
        endpoint.expect(&[State::RouteResolved], "connect")?;
        check_offer(
            offer,
            if endpoint.space == PortSpace::UDP {
                MAX_LOOKUP_DATA
            } else {
                MAX_CONNECT_DATA
            },
        )?;
        endpoint.ours = offer.clone();
        self.knock(id, fabric)
    }

    /// Knocks again for the requests that wait for a listener. Returns when it is next needed.
    pub fn retry(&mut self, now: Instant, fabric: &mut Fabric) -> Option<Instant> {
        for id in self.patience.take_due(now) {
            if self.endpoints.contains_key(&id) && self.knock(id, fabric).is_err() {
                self.find_nobody(id, Errno::NOMEM);
            }
        }
        self.patience.due()
    }

    fn knock(&mut self, id: u32, fabric: &mut Fabric) -> Result<()> {
        let endpoint = self.endpoint(id)?;
        let peer = endpoint.peer.expect("the address is resolved");
        match Knock::new(
            fabric.station.hosts.identify(peer.ip()),
            endpoint.space,
            peer.port(),
        ) {
            Ok(knock) => {
                fabric
                    .station
                    .poller
                    .add(&knock.socket, Token::Endpoint(id))?;
                (endpoint.knock, endpoint.state) = (Some(knock), State::Connecting);
            }
            Err(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::AGAIN)) => {
                return Err(errno).doing(&format!("connect to {peer}"));
            }
            Err(errno) => self.find_nobody(id, errno),
        }
        Ok(())
    }

    fn find_nobody(&mut self, id: u32, errno: Errno) {
        let Ok(endpoint) = self.endpoint(id) else {
            return;
        };
        let is_refused = errno == Errno::CONNREFUSED && endpoint.space == PortSpace::TCP;
        endpoint.state = State::Connecting;
        let since = *endpoint.refused.get_or_insert_with(Instant::now);
        if let Some(peer) = endpoint.peer
            && is_refused
            && self.patience.postpones(id, peer, since)
        {
            return;
        }
        let (event_type, status) = if is_refused {
            (CmEventType::REJECTED, REJECT_NO_LISTENER)
        } else {
            (CmEventType::UNREACHABLE, -errno.raw_os_error())
        };
        self.report(State::Failed, event(id, event_type, status));
    }

    /// Acts on an endpoint's socket that is ready. Fails if a caller must be left waiting.
    pub fn attend(&mut self, id: u32, fabric: &mut Fabric) -> rustix::io::Result<()> {
        let Some(endpoint) = self.endpoints.get_mut(&id) else {
            return Ok(());
        };
        if let (State::Listening, Some(door)) = (endpoint.state, &endpoint.door) {
            return door.answer(fabric.station.own);
        }
        let Some(answer) = endpoint
            .knock
            .as_mut()
            .and_then(|knock| knock.answer().transpose())
        else {
            return Ok(());
        };
        (endpoint.knock, endpoint.device) = (None, answer.ok());
        let offer = endpoint.ours.clone();
        match answer {
            Ok(_) => _ = self.step(id, State::Connecting, Kind::REQUEST, &offer, fabric),
            Err(errno) => self.find_nobody(id, errno),
        }
        Ok(())
    }

    pub fn accept(&mut self, id: u32, offer: &ConnParam, fabric: &mut Fabric) -> Result<()> {
        let endpoint = self.endpoint(id)?;
        endpoint.expect(&[State::Requested], "accept")?;
        // An answer is all that the UDP port space asks for.
        let (state, room) = match endpoint.space {
            PortSpace::UDP => (State::Disconnected, MAX_LOOKUP_ANSWER_DATA),
            _ => (State::Accepted, MAX_ACCEPT_DATA),
        };
        check_offer(offer, room)?;
        self.step(id, state, Kind::REPLY, offer, fabric)
    }

    pub fn establish(&mut self, id: u32, fabric: &mut Fabric) -> Result<()> {
        self.endpoint(id)?
            .expect(&[State::Answered], "establish a connection")?;
        self.step(
            id,
            State::Established,
            Kind::READY,
            &ConnParam::default(),
            fabric,
        )
    }

    pub fn reject(&mut self, id: u32, private_data: &[u8], fabric: &mut Fabric) -> Result<()> {
        let endpoint = self.endpoint(id)?;
        endpoint.expect(&[State::Requested, State::Answered], "reject")?;
        let room = match endpoint.space {
            PortSpace::UDP => MAX_LOOKUP_ANSWER_DATA,
            _ => MAX_REJECT_DATA,
        };
        let offer = ConnParam {
            private_data: private_data.to_vec(),
            ..ConnParam::default()
        };
        check_offer(&offer, room)?;
        self.step(id, State::Failed, Kind::REJECT, &offer, fabric)
    }

    pub fn disconnect(&mut self, id: u32, fabric: &mut Fabric) -> Result<()> {
        let endpoint = self.endpoint(id)?;
        if endpoint.state >= State::Disconnecting && endpoint.remote != 0 {
            return Ok(());
        }
        endpoint.expect(&[State::Accepted, State::Established], "disconnect")?;
        self.step(
            id,
            State::Disconnecting,
            Kind::DISCONNECT,
            &ConnParam::default(),
            fabric,
        )
    }

    /// Takes a message from a peer's manager, whatever it holds.
    pub fn receive(&mut self, from: Address, bytes: &[u8], fabric: &mut Fabric) {
        let Some(message) = Message::parse(bytes) else {
            return;
        };
        if message.kind == Kind::REQUEST {
            return self.on_request(from, &message, fabric);
        }
        let is_meant = |id: u32, endpoint: &Endpoint| {
            endpoint.device == Some(from)
                && (id == message.to || (endpoint.is_passive && endpoint.remote == message.from))
        };
        let id = match message.to {
            // The caller has given up before it learnt this side's endpoint.
            0 => self
                .endpoints
                .iter()
                .find(|&(&id, endpoint)| is_meant(id, endpoint))
                .map_or(0, |(&id, _)| id),
            id => id,
        };
        if message.kind == Kind::DISCONNECT {
            answer(from, &message, Kind::DISCONNECTED, 0, fabric);
        }
        let Some(endpoint) = self
            .endpoints
            .get_mut(&id)
            .filter(|endpoint| is_meant(id, endpoint))
        else {
            return;
        };
        let is_lookup = endpoint.space == PortSpace::UDP;
        let news = |event_type, status| CmEvent {
            param: message.offer(),
            ..event(id, event_type, status)
        };
        match (message.kind, endpoint.state) {
            (Kind::REPLY, State::Connecting) => {
                (endpoint.remote, endpoint.remote_psn, endpoint.theirs) =
                    (message.from, message.psn, message.offer());
                if is_lookup {
                    let ud = endpoint.path().map(|ah_attr| UdParam {
                        ah_attr,
                        qp_num: endpoint.theirs.qp_num,
                        qkey: UDP_QKEY,
                    });
                    self.report(
                        State::Disconnected,
                        CmEvent {
                            ud,
                            ..news(CmEventType::ESTABLISHED, 0)
                        },
                    );
                } else {
                    self.patience.remember(endpoint.peer);
                    self.report(State::Answered, news(CmEventType::CONNECT_RESPONSE, 0));
                }
            }
            (Kind::READY, State::Accepted) => {
                self.report(State::Established, event(id, CmEventType::ESTABLISHED, 0))
            }
            (Kind::REJECT, State::Connecting) if is_lookup => self.report(
                State::Failed,
                news(CmEventType::UNREACHABLE, -libc::ECONNREFUSED),
            ),
            (
                Kind::REJECT,
                State::Connecting | State::Answered | State::Requested | State::Accepted,
            ) => self.report(State::Failed, news(CmEventType::REJECTED, message.status)),
            (
                Kind::DISCONNECT | Kind::DISCONNECTED | Kind::REJECT,
                State::Answered | State::Accepted | State::Established | State::Disconnecting,
            ) => {
                self.report(State::Disconnected, event(id, CmEventType::DISCONNECTED, 0));
            }
            _ => {}
        }
    }

    fn on_request(&mut self, from: Address, request: &Message, fabric: &mut Fabric) {
        let (space, destination) = (PortSpace(request.space), request.destination.into());
        let listener = self
            .endpoints
            .iter()
            .find(|(_, endpoint)| endpoint.takes(space, destination));
        let listener = listener.map(|(&id, endpoint)| (id, endpoint.channel));
        let Some((listener, Ok(id))) =
            listener.map(|(listener, channel)| (listener, self.create_id(channel, space)))
        else {
            return answer(from, request, Kind::REJECT, REJECT_NO_LISTENER, fabric);
        };
        let endpoint = self.endpoints.get_mut(&id).expect("it has just been made");
        (endpoint.local, endpoint.peer, endpoint.is_passive) =
            (Some(destination), Some(request.source.into()), true);
        (endpoint.device, endpoint.remote, endpoint.remote_psn) =
            (Some(from), request.from, request.psn);
        (endpoint.theirs, endpoint.timeout) = (request.offer(), request.timeout.min(31));
        let listener = Some(CmId::from_index(listener as usize));
        self.report(
            State::Requested,
            CmEvent {
                listener,
                param: request.offer(),
                ..event(id, CmEventType::CONNECT_REQUEST, 0)
            },
        );
    }

    /// The link to a device has ended, or could not be made.
    pub fn lose(&mut self, device: Address) {
        let orphans: Vec<_> = self
            .endpoints
            .iter()
            .filter(|(_, endpoint)| endpoint.device == Some(device))
            .map(|(&id, _)| id)
            .collect();
        orphans.into_iter().for_each(|id| self.orphan(id));
    }

    fn orphan(&mut self, id: u32) {
        match self.endpoints[&id].state {
            State::Connecting | State::Answered | State::Requested | State::Accepted => self
                .report(
                    State::Failed,
                    event(id, CmEventType::UNREACHABLE, -libc::ECONNRESET),
                ),
            State::Established | State::Disconnecting => {
                self.report(State::Disconnected, event(id, CmEventType::DISCONNECTED, 0))
            }
            _ => {}
        }
    }
}

/// Answers a message that needs no endpoint on this side.
fn answer(to: Address, question: &Message, kind: Kind, status: i32, fabric: &mut Fabric) {
    let mut message = Message::new(kind, &ConnParam::default());
    (message.from, message.to, message.status) = (question.to, question.from, status);
    fabric.post(to, bytemuck::bytes_of(&message));
}
