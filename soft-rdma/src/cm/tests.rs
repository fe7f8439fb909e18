//! What takes too long to wait for. `tests/verbs_programs` holds the rest, as programs meet it.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use provider::abi::{CmEventType, PortSpace};
use provider::cm::ConnParam;
use settings::{Link, Settings};

use super::endpoint::State;
use super::message::Kind;
use super::{Manager, Message};
use crate::link::Fabric;

#[test]
fn a_request_that_finds_the_backlog_full_for_69_seconds_times_out() {
    let settings = Settings::default().with_link(Link::Shm);
    let (mut fabric, mut manager) = (Fabric::new(&settings).unwrap(), Manager::new(&settings));
    let (own, (channel, _)) = (fabric.node.own, manager.create_channel().unwrap());
    let mut outcome_after = |seconds| {
        let id = manager.create_id(channel, PortSpace::TCP).unwrap();
        let endpoint = manager.endpoint(id).unwrap();
        endpoint.peer = Some(SocketAddr::from((Ipv4Addr::LOCALHOST, 1)));
        (endpoint.state, endpoint.device) = (State::RequestSent, Some(own));
        endpoint.waiting_since = Some(Instant::now() - Duration::from_secs(seconds));
        let mut refusal = Message::new(Kind::BACKLOG_FULL, &ConnParam::default());
        refusal.to = id;
        manager.receive(own, bytemuck::bytes_of(&refusal), &mut fabric);
        let event = manager.next_event(channel).unwrap();
        event.map(|event| (event.event_type, event.status))
    };
    assert_eq!(outcome_after(30), None);
    let timed_out = (CmEventType::UNREACHABLE, -libc::ETIMEDOUT);
    assert_eq!(outcome_after(69), Some(timed_out));
}
