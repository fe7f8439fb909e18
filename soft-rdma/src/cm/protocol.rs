//! Connecting and disconnecting: the program's steps, the peer's, and the timers between them.

use std::time::{Duration, Instant};

use provider::abi::{CmEventType, PortSpace};
use provider::cm::{
    CmEvent, ConnParam, MAX_ACCEPT_DATA, MAX_CONNECT_DATA, MAX_LOOKUP_ANSWER_DATA, MAX_LOOKUP_DATA,
    MAX_REJECT_DATA, REJECT_BY_PEER, REJECT_NO_LISTENER, UDP_QKEY, UdParam,
};
use provider::{CmId, Error, Result};
use rustix::io::Errno;

use super::endpoint::{Endpoint, State};
use super::manager::{Manager, event};
use super::message::{Kind, Message};
use super::port::Lookup;
use crate::address::Address;
use crate::limits::MAX_READS;
use crate::link::Fabric;
use crate::os::{Doing, Token};

/// How often a request is sent again, and for how long.
struct Retry {
    interval: Duration,
    limit: Duration,
}

/// Programs such as qperf and perftest tell the client to connect, and only then listen. On a card
/// the client loses that race, since it takes milliseconds to make a queue pair. Here it would often
/// win, and be rejected.
const NO_LISTENER: Retry = Retry {
    interval: Duration::from_millis(5),
    limit: Duration::from_millis(100),
};
/// A server that has accepted before is likelier to be slow than absent.
const KNOWN_SERVER: Retry = Retry {
    limit: Duration::from_secs(2),
    ..NO_LISTENER
};
/// Linux gives up as late, after 16 tries.
const BACKLOG_FULL: Retry = Retry {
    interval: Duration::from_millis(100),
    limit: Duration::from_secs(69),
};
/// As in Linux, about the default ack timeout.
const TIME_WAIT: Duration = Duration::from_secs(1);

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

impl Manager {
    /// Moves an endpoint on and tells its program.
    fn report(&mut self, state: State, event: CmEvent) {
        if let Some(endpoint) = self.endpoints.get_mut(&(event.id.index() as u32)) {
            endpoint.state = state;
            self.post(event).expect("the endpoint exists");
        }
    }

    /// Moves an endpoint on and tells its peer.
    fn advance(
        &mut self,
        id: u32,
        state: State,
        kind: Kind,
        offer: &ConnParam,
        fabric: &mut Fabric,
    ) -> Result<()> {
        let endpoint = self.endpoint(id)?;
        endpoint.state = state;
        if !endpoint.send(kind, offer, fabric) {
            self.on_peer_gone(id);
        }
        Ok(())
    }

    pub fn connect(&mut self, id: u32, offer: &ConnParam, fabric: &mut Fabric) -> Result<()> {
        let endpoint = self.endpoint(id)?;
        endpoint.expect(&[State::RouteResolved], "connect")?;
        let room = match endpoint.space {
            PortSpace::UDP => MAX_LOOKUP_DATA,
            _ => MAX_CONNECT_DATA,
        };
        check_offer(offer, room)?;
        endpoint.ours = offer.clone();
        self.find_listener(id, fabric)
    }

    pub fn accept(&mut self, id: u32, offer: &ConnParam, fabric: &mut Fabric) -> Result<()> {
        let endpoint = self.endpoint(id)?;
        endpoint.expect(&[State::RequestReceived], "accept")?;
        let (state, room) = match endpoint.space {
            PortSpace::UDP => (State::Closed, MAX_LOOKUP_ANSWER_DATA),
            _ => (State::ReplySent, MAX_ACCEPT_DATA),
        };
        check_offer(offer, room)?;
        endpoint.ours.qp_num = offer.qp_num;
        self.advance(id, state, Kind::REPLY, offer, fabric)
    }

    pub fn establish(&mut self, id: u32, fabric: &mut Fabric) -> Result<()> {
        self.endpoint(id)?
            .expect(&[State::ReplyReceived], "establish a connection")?;
        let nothing = ConnParam::default();
        self.advance(id, State::Established, Kind::READY, &nothing, fabric)
    }

    pub fn reject(&mut self, id: u32, private_data: &[u8], fabric: &mut Fabric) -> Result<()> {
        let endpoint = self.endpoint(id)?;
        endpoint.expect(&[State::RequestReceived, State::ReplyReceived], "reject")?;
        let room = match endpoint.space {
            PortSpace::UDP => MAX_LOOKUP_ANSWER_DATA,
            _ => MAX_REJECT_DATA,
        };
        let offer = ConnParam {
            private_data: private_data.to_vec(),
            ..ConnParam::default()
        };
        check_offer(&offer, room)?;
        self.advance(id, State::Closed, Kind::REJECT, &offer, fabric)
    }

    pub fn disconnect(&mut self, id: u32, fabric: &mut Fabric) -> Result<()> {
        let endpoint = self.endpoint(id)?;
        match endpoint.state {
            State::DisconnectReceived => self.enter_time_wait(id),
            State::DisconnectSent | State::TimeWait | State::Closed if endpoint.remote != 0 => {}
            _ => {
                endpoint.expect(&[State::ReplySent, State::Established], "disconnect")?;
                let nothing = ConnParam::default();
                self.advance(
                    id,
                    State::DisconnectSent,
                    Kind::DISCONNECT,
                    &nothing,
                    fabric,
                )?;
            }
        }
        Ok(())
    }

    /// Starts the lookup whose answer lets the endpoint send its request.
    fn find_listener(&mut self, id: u32, fabric: &mut Fabric) -> Result<()> {
        let endpoint = self.endpoint(id)?;
        let peer = endpoint.peer.expect("the address is resolved");
        let host = fabric.node.hosts.identify(peer.ip());
        match Lookup::start(host, endpoint.space, peer.port()) {
            Ok(lookup) => {
                let poller = &fabric.node.poller;
                poller.add(&lookup.socket, Token::Endpoint(id))?;
                (endpoint.lookup, endpoint.state) = (Some(lookup), State::RequestSent);
            }
            Err(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => {
                return Err(errno).doing(&format!("connect to {peer}"));
            }
            Err(errno) => self.on_undelivered(id, errno),
        }
        Ok(())
    }

    /// Tries again later, or gives up, for a request that no listener has queued. `EAGAIN` stands
    /// for a full backlog.
    fn on_undelivered(&mut self, id: u32, errno: Errno) {
        let (now, last_server) = (Instant::now(), self.last_server);
        let Ok(endpoint) = self.endpoint(id) else {
            return;
        };
        let unreachable = |errno: Errno| event(id, CmEventType::UNREACHABLE, -errno.raw_os_error());
        let (retry, failure) = match errno {
            Errno::AGAIN => (BACKLOG_FULL, unreachable(Errno::TIMEDOUT)),
            Errno::CONNREFUSED if !endpoint.is_datagram() => {
                let is_known = endpoint.peer == last_server;
                let retry = if is_known { KNOWN_SERVER } else { NO_LISTENER };
                (retry, event(id, CmEventType::REJECTED, REJECT_NO_LISTENER))
            }
            _ => return self.report(State::Closed, unreachable(errno)),
        };
        (endpoint.state, endpoint.device) = (State::RequestSent, None);
        if now - *endpoint.waiting_since.get_or_insert(now) < retry.limit {
            self.timers.insert((now + retry.interval, id));
        } else {
            self.report(State::Closed, failure);
        }
    }

    fn enter_time_wait(&mut self, id: u32) {
        if let Ok(endpoint) = self.endpoint(id) {
            endpoint.state = State::TimeWait;
            self.timers.insert((Instant::now() + TIME_WAIT, id));
        }
    }

    /// Acts on the timers that have run out, and returns when the next one does.
    pub fn run_timers(&mut self, now: Instant, fabric: &mut Fabric) -> Option<Instant> {
        loop {
            let &(due, id) = self.timers.first()?;
            if due > now {
                return Some(due);
            }
            self.timers.pop_first();
            match self.endpoints.get(&id).map(|endpoint| endpoint.state) {
                Some(State::TimeWait) => {
                    self.report(State::Closed, event(id, CmEventType::TIMEWAIT_EXIT, 0));
                }
                Some(State::RequestSent) => {
                    if let Err(error) = self.find_listener(id, fabric) {
                        runtime::error!("{error}");
                        let failure = event(id, CmEventType::UNREACHABLE, -error.errno);
                        self.report(State::Closed, failure);
                    }
                }
                _ => {}
            }
        }
    }

    /// Acts on an endpoint's socket that is readable. Fails if a caller must be left waiting.
    pub fn on_readable(&mut self, id: u32, fabric: &mut Fabric) -> rustix::io::Result<()> {
        let Some(endpoint) = self.endpoints.get_mut(&id) else {
            return Ok(());
        };
        if let (State::Listening, Some(binding)) = (endpoint.state, &endpoint.binding) {
            return binding.answer_lookups(&fabric.node);
        }
        let lookup = endpoint.lookup.as_mut();
        let Some(answer) = lookup.and_then(|lookup| lookup.answer().transpose()) else {
            return Ok(());
        };
        (endpoint.lookup, endpoint.device) = (None, answer.ok());
        match answer {
            Ok(_) if endpoint.send(Kind::REQUEST, &endpoint.ours, fabric) => {}
            Ok(_) => self.on_peer_gone(id),
            Err(errno) => self.on_undelivered(id, errno),
        }
        Ok(())
    }

    /// Takes a message from a peer's manager, whatever it holds.
    pub fn receive(&mut self, from: Address, bytes: &[u8], fabric: &mut Fabric) {
        use State::*;
        let Some(message) = Message::parse(bytes) else {
            return;
        };
        match message.kind {
            Kind::REQUEST => return self.on_request(from, &message, fabric),
            Kind::DISCONNECT => answer(from, &message, Kind::DISCONNECTED, 0, fabric),
            _ => {}
        }
        let is_peer = |endpoint: &&mut Endpoint| endpoint.device == Some(from);
        let Some(endpoint) = (match message.to {
            // The caller has given up before it learnt this side's endpoint.
            0 => (self.endpoints.values_mut().filter(is_peer))
                .find(|endpoint| endpoint.is_passive && endpoint.remote == message.from),
            id => self.endpoints.get_mut(&id).filter(is_peer),
        }) else {
            return;
        };
        let id = endpoint.id;
        let with_offer = |event_type, status| CmEvent {
            param: message.offer(),
            ..event(id, event_type, status)
        };
        match (message.kind, endpoint.state) {
            (Kind::QUEUED, RequestSent) => endpoint.is_acknowledged = true,
            (Kind::BACKLOG_FULL, RequestSent) => self.on_undelivered(id, Errno::AGAIN),
            (Kind::REPLY, RequestSent) => {
                (endpoint.remote, endpoint.remote_psn, endpoint.theirs) =
                    (message.from, message.psn, message.offer());
                if endpoint.is_datagram() {
                    let mut found = with_offer(CmEventType::ESTABLISHED, 0);
                    found.ud = endpoint.path().map(|ah_attr| UdParam {
                        ah_attr,
                        qp_num: endpoint.theirs.qp_num,
                        qkey: UDP_QKEY,
                    });
                    self.report(Closed, found);
                } else {
                    self.last_server = endpoint.peer;
                    self.report(ReplyReceived, with_offer(CmEventType::CONNECT_RESPONSE, 0));
                }
            }
            (Kind::READY, ReplySent) => {
                self.report(Established, event(id, CmEventType::ESTABLISHED, 0));
            }
            (Kind::REJECT, RequestSent) if endpoint.is_datagram() => {
                self.report(
                    Closed,
                    with_offer(CmEventType::UNREACHABLE, -libc::ECONNREFUSED),
                );
            }
            (Kind::REJECT, RequestSent | ReplyReceived | RequestReceived | ReplySent) => {
                self.report(Closed, with_offer(CmEventType::REJECTED, message.status));
            }
            (
                Kind::DISCONNECT | Kind::DISCONNECTED | Kind::REJECT,
                ReplyReceived | ReplySent | Established | DisconnectSent,
            ) => self.on_disconnected(id),
            _ => {}
        }
    }

    fn on_request(&mut self, from: Address, request: &Message, fabric: &mut Fabric) {
        let (space, destination) = (PortSpace(request.space), request.destination.into());
        let mut endpoints = self.endpoints.values();
        let Some(listener) = endpoints.find(|endpoint| endpoint.listens_at(space, destination))
        else {
            return answer(from, request, Kind::REJECT, REJECT_NO_LISTENER, fabric);
        };
        let has_room = listener.unread_requests < listener.backlog;
        let (listener, channel) = (listener.id, listener.channel);
        let Some(Ok(id)) = has_room.then(|| self.create_id(channel, space)) else {
            return answer(from, request, Kind::BACKLOG_FULL, 0, fabric);
        };
        answer(from, request, Kind::QUEUED, 0, fabric);
        self.endpoint(listener).expect("it listens").unread_requests += 1;
        let endpoint = self.endpoint(id).expect("it has just been made");
        (endpoint.local, endpoint.peer, endpoint.is_passive) =
            (Some(destination), Some(request.source.into()), true);
        (endpoint.device, endpoint.remote, endpoint.remote_psn) =
            (Some(from), request.from, request.psn);
        (endpoint.theirs, endpoint.timeout) = (request.offer(), request.timeout.min(31));
        let arrival = CmEvent {
            listener: Some(CmId::from_index(listener as usize)),
            param: request.offer(),
            ..event(id, CmEventType::CONNECT_REQUEST, 0)
        };
        self.report(State::RequestReceived, arrival);
    }

    /// Time-wait begins once both sides have disconnected.
    fn on_disconnected(&mut self, id: u32) {
        let has_asked = self.endpoints[&id].state == State::DisconnectSent;
        let disconnected = event(id, CmEventType::DISCONNECTED, 0);
        self.report(State::DisconnectReceived, disconnected);
        if has_asked {
            self.enter_time_wait(id);
        }
    }

    /// The link to a device has ended if it `was_up`, and otherwise could not be made.
    pub fn on_link_down(&mut self, device: Address, was_up: bool) {
        let endpoints = self.endpoints.values();
        let affected = endpoints.filter(|endpoint| endpoint.device == Some(device));
        for id in affected.map(|endpoint| endpoint.id).collect::<Vec<_>>() {
            let endpoint = &self.endpoints[&id];
            if was_up && endpoint.state == State::RequestSent && !endpoint.is_acknowledged {
                // The listener left before the request came, or the link was to an earlier holder
                // of its address.
                self.on_undelivered(id, Errno::CONNREFUSED);
            } else {
                self.on_peer_gone(id);
            }
        }
    }

    /// Acts as if the peer's kernel had destroyed its endpoint, as it does for a process that exits.
    fn on_peer_gone(&mut self, id: u32) {
        use State::*;
        let endpoint = &self.endpoints[&id];
        match endpoint.state {
            RequestSent if endpoint.is_datagram() || !endpoint.is_acknowledged => {
                self.report(
                    Closed,
                    event(id, CmEventType::UNREACHABLE, -libc::ECONNRESET),
                );
            }
            RequestReceived if endpoint.is_datagram() => {}
            RequestSent | ReplyReceived | RequestReceived | ReplySent => {
                self.report(Closed, event(id, CmEventType::REJECTED, REJECT_BY_PEER));
            }
            Established | DisconnectSent => self.on_disconnected(id),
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
