//! Making and destroying the transport's objects, and keeping parents until their children are gone.

use provider::abi::MwType;
use provider::{Error, Result};
use slab::Slab;

use super::context::AddressHandle;
use super::qp::QpSetup;
use super::table::Transport;
use crate::limits::{LANES, MAX_OBJECTS, MAX_QPS};
use crate::memory::Domain;
use crate::wire::{Key, Qpn};

pub fn check_count(count: usize, most: usize, kind: &str) -> Result<()> {
    if count < most {
        return Ok(());
    }
    Err(Error::new(
        libc::ENOMEM,
        format!("soft0 holds at most {most} {kind} in one process"),
    ))
}

/// The book-keeping that no post or poll needs.
pub struct Objects {
    /// How many objects each protection domain has.
    domains: Slab<u32>,
    /// Which indices have a queue pair.
    is_taken: Box<[bool]>,
    /// Where the search for a free index starts, so that a number is not soon used again.
    next_index: usize,
    /// How many queue pairs each lane has.
    loads: [usize; LANES],
}

impl Objects {
    pub fn new(seed: u64) -> Self {
        Self {
            domains: Slab::new(),
            is_taken: vec![false; MAX_QPS].into(),
            next_index: (seed >> 32) as usize % MAX_QPS,
            loads: [0; LANES],
        }
    }

    pub fn create_domain(&mut self) -> Result<Domain> {
        check_count(self.domains.len(), MAX_OBJECTS, "protection domains")?;
        Ok(Domain(self.domains.insert(0) as u32))
    }

    pub fn destroy_domain(&mut self, domain: Domain) -> Result<()> {
        if *self.children(domain)? > 0 {
            let reason =
                "the protection domain still has regions, windows, queues or address handles";
            return Err(Error::new(libc::EBUSY, reason));
        }
        self.domains.remove(domain.0 as usize);
        Ok(())
    }

    fn children(&mut self, domain: Domain) -> Result<&mut u32> {
        (self.domains.get_mut(domain.0 as usize))
            .ok_or_else(|| Error::invalid("the protection domain does not exist"))
    }

    /// Makes a child of `domain`.
    pub fn adopt<T>(&mut self, domain: Domain, make: impl FnOnce() -> Result<T>) -> Result<T> {
        let children = self.children(domain)?;
        make().inspect(|_| *children += 1)
    }

    /// Notes that a child of `domain` is gone.
    pub fn disown(&mut self, domain: Domain) {
        self.domains[domain.0 as usize] -= 1;
    }

    pub fn create_window(
        &mut self,
        transport: &Transport,
        domain: Domain,
        mw_type: MwType,
    ) -> Result<Key> {
        if mw_type.name().is_none() {
            return Err(Error::invalid(format!(
                "there are no memory windows of type {}",
                mw_type.0
            )));
        }
        self.adopt(domain, || {
            transport.shared.keys.write().create_window(domain, mw_type)
        })
    }

    pub fn destroy_window(&mut self, transport: &Transport, key: Key) -> Result<()> {
        let domain = transport.shared.keys.write().destroy_window(key);
        self.disown(domain.ok_or_else(|| Error::invalid("the memory window does not exist"))?);
        Ok(())
    }

    pub fn create_address_handle(
        &mut self,
        transport: &Transport,
        handle: AddressHandle,
    ) -> Result<usize> {
        let mut handles = transport.shared.address_handles.write();
        check_count(handles.len(), MAX_OBJECTS, "address handles")?;
        self.adopt(handle.domain, || Ok(handles.insert(handle)))
    }

    pub fn destroy_address_handle(&mut self, transport: &Transport, handle: usize) -> Result<()> {
        let handle = transport.shared.address_handles.write().try_remove(handle);
        self.disown(
            handle
                .ok_or_else(|| Error::invalid("the address handle does not exist"))?
                .domain,
        );
        Ok(())
    }

    /// A queue pair joins the lane of its completion queues, or if they have none the emptiest.
    pub fn create_qp(&mut self, transport: &Transport, setup: QpSetup) -> Result<Qpn> {
        if setup.service.name().is_none() {
            let reason = format!(
                "soft0 has RC, UC and UD queue pairs, not type {}",
                setup.service.0
            );
            return Err(Error::unsupported(reason));
        }
        check_count(self.loads.iter().sum(), MAX_QPS, "queue pairs")?;
        let cqs = [setup.recv_cq.clone(), setup.send_cq.clone()];
        let rank = |&lane: &usize| {
            (
                cqs.each_ref().map(|cq| cq.lanes() >> lane & 1 == 0),
                self.loads[lane],
            )
        };
        let lane = (0..LANES)
            .filter(|&lane| self.loads[lane] < MAX_QPS / LANES)
            .min_by_key(rank);
        let lane = lane.expect("they are not all full");
        let first = self.next_index.next_multiple_of(LANES) + lane;
        let mut indices = (first..).step_by(LANES).map(|index| index % MAX_QPS);
        let index = indices
            .find(|&index| !self.is_taken[index])
            .expect("the lane has room");
        let number = self.adopt(setup.domain, || transport.insert(index, setup))?;
        (self.is_taken[index], self.next_index) = (true, index + 1);
        self.loads[lane] += 1;
        cqs.iter().for_each(|cq| cq.join_lane(lane));
        transport.shared.directory.doorbell().open_lane(lane);
        Ok(number)
    }

    pub fn destroy_qp(&mut self, transport: &Transport, number: Qpn) -> Result<()> {
        let mut qp = transport.named(number)?;
        qp.reset();
        let qp = qp.remove();
        if qp.requester.has_windows {
            transport.shared.keys.write().unbind_all(number);
        }
        self.is_taken[number.index()] = false;
        self.loads[number.lane()] -= 1;
        self.disown(qp.context.domain);
        Ok(())
    }
}
