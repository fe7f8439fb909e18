//! The parts of a running device, each of which has its own lock.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use cards::TransportRules;
use provider::abi::EventType;
use provider::{Error, Result};
use settings::Settings;
use slab::Slab;

use super::events::Contexts;
use super::fault_plan::FaultPlan;
use super::lanes::Lanes;
use super::presence::Presence;
use super::ticker::Ticker;
use crate::cm::Manager;
use crate::limits::MAX_GROUPS;
use crate::link::{Links, Membership, Rings, SocketInput};
use crate::memory::Directory;
use crate::os::{Lock, Token, random};
use crate::transport::{Transport, check_count};
use crate::wire::Qpn;

/// The tick where no peer can wake the background thread, as sockets are not watched while the program
/// polls, and where output is held back. It keeps either wait under a millisecond.
const SOCKET_TICK: Duration = Duration::from_micros(800);
/// The tick where peers wake the thread if they are kept waiting, so that it only bounds the wait for
/// what nobody has asked for.
const TICK: Duration = Duration::from_millis(5);

/// What deals with peers, as against packets.
pub struct ControlPlane {
    pub cm: Manager,
    /// The multicast groups, each with its queue pairs.
    pub groups: Slab<(Membership, Vec<Qpn>)>,
}

pub struct Engine {
    pub transport: Transport,
    pub links: Arc<Links>,
    pub control: Lock<ControlPlane>,
    pub contexts: Lock<Contexts>,
    pub(super) lanes: Lanes,
    pub(super) sockets: Lock<SocketInput>,
    /// The holder of `sockets` has delivered packets whose acknowledgements are not yet with the kernel.
    pub(super) is_delivering: AtomicBool,
    pub(super) presence: Arc<Presence>,
    pub(super) ticker: Ticker,
    /// A tick has found the program polling, and has left the housekeeping to it.
    pub(super) is_housekeeping_due: AtomicBool,
    pub(super) fault_plan: Option<Lock<FaultPlan>>,
}

impl Engine {
    pub fn new(settings: &Settings, rules: TransportRules) -> Result<Self> {
        let links = Arc::new(Links::new(settings)?);
        let directory = Arc::new(Directory::map(links.fabric().node.heap.file())?);
        let own = links.fabric().node.own;
        // The first lane carries the control frames.
        directory.doorbell().open_lane(0);
        Ok(Self {
            transport: Transport::new(own, directory.clone(), links.clone(), rules, random()),
            control: Lock::new(ControlPlane {
                cm: Manager::new(settings),
                groups: Slab::new(),
            }),
            contexts: Lock::new(Contexts::default()),
            // SAFETY: the links have just been made, and are this engine's alone.
            lanes: Lanes::new(unsafe { Rings::for_each_lane() }),
            sockets: Lock::new(SocketInput::new(&links)),
            is_delivering: false.into(),
            presence: Arc::new(Presence::new(directory, links.clone())),
            ticker: Ticker::new()?,
            is_housekeeping_due: false.into(),
            fault_plan: settings
                .faults
                .as_ref()
                .and_then(FaultPlan::new)
                .map(Lock::new),
            links,
        })
    }

    /// A bit for each lane that has ever had a queue pair.
    #[inline(always)]
    pub(super) fn lanes_in_use(&self) -> u32 {
        self.transport.shared.directory.doorbell().lanes()
    }

    pub(super) fn tick(&self) -> Duration {
        match self.links.status.has_sockets.get() || self.links.is_tapped {
            true => SOCKET_TICK,
            false => TICK,
        }
    }

    /// Makes sure that whatever has been begun is finished, even if the program never calls again.
    #[inline(always)]
    pub(super) fn keep_ticking(&self) {
        if !self.ticker.is_ticking() {
            self.ticker.start(self.tick());
        }
    }

    pub(super) fn set_port_down(&self, is_down: bool) {
        let (state, event) = match is_down {
            true => ("down", EventType::PORT_ERR),
            false => ("up", EventType::PORT_ACTIVE),
        };
        log::info!("the port is {state}, as FARSIDE_FAULTS asks");
        self.links.fabric().set_port_down(is_down);
        self.contexts.lock().raise_for_port(event);
    }
}

impl ControlPlane {
    fn find(&self, group: IpAddr) -> Option<usize> {
        let mut groups = self.groups.iter();
        groups.find_map(|(index, (membership, _))| (membership.group == group).then_some(index))
    }

    pub fn is_attached(&self, qp: Qpn) -> bool {
        self.groups.iter().any(|(_, (_, qps))| qps.contains(&qp))
    }

    /// Adds a queue pair to a group, which the device joins if it is the first.
    pub fn attach(&mut self, qp: Qpn, group: IpAddr, links: &Links) -> Result<()> {
        let index = match self.find(group) {
            Some(index) => index,
            None => {
                check_count(self.groups.len(), MAX_GROUPS, "multicast groups")?;
                let (membership, index) = (Membership::join(group)?, self.groups.vacant_key());
                (links.fabric().node.poller).add(&membership.socket, Token::Group(index as u32))?;
                self.groups.insert((membership, Vec::new()))
            }
        };
        let (_, qps) = &mut self.groups[index];
        if !qps.contains(&qp) {
            qps.push(qp);
        }
        Ok(())
    }

    pub fn detach(&mut self, qp: Qpn, group: IpAddr) -> Result<()> {
        let index = self
            .find(group)
            .filter(|&index| self.groups[index].1.contains(&qp));
        let index =
            index.ok_or_else(|| Error::invalid(format!("{qp} is not attached to {group}")))?;
        self.groups[index].1.retain(|&member| member != qp);
        self.groups.retain(|_, (_, qps)| !qps.is_empty());
        Ok(())
    }
}
