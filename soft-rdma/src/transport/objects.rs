//! Making and destroying the transport's objects, and keeping parents until their children are gone.

use std::net::IpAddr;

use provider::abi::{Access, MwType, QpAttr, QpAttrMask, QpCap, QpType, SrqAttr};
use provider::{Error, Result};

use super::qp::QueuePair;
use super::receive_queue::SharedQueue;
use super::{Owner, Transport};
use crate::address::Host;
use crate::limits::{MAX_GROUPS, MAX_OBJECTS, MAX_QPS};
use crate::memory::Domain;
use crate::wire::{Key, Marking, Qpn};

pub struct AddressHandle {
    pub host: Host,
    pub marking: Marking,
    domain: Domain,
}

#[derive(Clone, Copy)]
pub struct QpSetup {
    pub service: QpType,
    pub domain: Domain,
    pub send_cq: usize,
    pub recv_cq: usize,
    pub srq: Option<usize>,
    pub cap: QpCap,
    pub signal_all: bool,
    pub owner: Owner,
}

fn check_count(count: usize, most: usize, kind: &str) -> Result<()> {
    if count < most {
        return Ok(());
    }
    Err(Error::new(
        libc::ENOMEM,
        format!("soft0 holds at most {most} {kind} in one process"),
    ))
}

fn busy(reason: &'static str) -> Error {
    Error::new(libc::EBUSY, reason)
}

impl Transport {
    pub fn create_domain(&mut self) -> Result<Domain> {
        check_count(self.domains.len(), MAX_OBJECTS, "protection domains")?;
        Ok(Domain(self.domains.insert(0) as u32))
    }

    pub fn destroy_domain(&mut self, domain: Domain) -> Result<()> {
        if *self.children(domain)? > 0 {
            return Err(busy(
                "the protection domain still has regions, windows, queues or address handles",
            ));
        }
        self.domains.remove(domain.0 as usize);
        Ok(())
    }

    fn children(&mut self, domain: Domain) -> Result<&mut u32> {
        self.domains
            .get_mut(domain.0 as usize)
            .ok_or_else(|| Error::invalid("the protection domain does not exist"))
    }

    /// Makes a child of `domain`.
    fn adopt<T>(&mut self, domain: Domain, make: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.children(domain)?;
        let child = make(self)?;
        *self.children(domain)? += 1;
        Ok(child)
    }

    fn disown(&mut self, domain: Domain) {
        self.domains[domain.0 as usize] -= 1;
    }

    /// # Safety
    /// The memory must stay valid for `rights` until the key is revoked, or else be guarded.
    pub unsafe fn register(
        &mut self,
        domain: Domain,
        memory: *mut u8,
        len: u64,
        iova: u64,
        rights: Access,
    ) -> Result<Key> {
        // SAFETY: the caller's promise.
        self.adopt(domain, |this| unsafe {
            this.shared.keys.register(domain, memory, len, iova, rights)
        })
    }

    /// Changes a region and keeps its key.
    ///
    /// # Safety
    /// As for [`Self::register`].
    pub unsafe fn reregister(
        &mut self,
        key: Key,
        domain: Domain,
        memory: *mut u8,
        len: u64,
        iova: u64,
        rights: Access,
    ) -> Result<()> {
        let earlier = self.adopt(domain, |this| this.shared.keys.revoke(key))?;
        self.disown(earlier);
        // SAFETY: the caller's promise.
        unsafe {
            self.shared
                .keys
                .reinstate(key, domain, memory, len, iova, rights)
        };
        Ok(())
    }

    /// Frees a region whose key has been revoked.
    pub fn forget_region(&mut self, key: Key, domain: Domain) {
        self.shared.keys.remove(key);
        self.disown(domain);
    }

    pub fn create_window(&mut self, domain: Domain, mw_type: MwType) -> Result<Key> {
        if mw_type.name().is_none() {
            return Err(Error::invalid(format!(
                "there are no memory windows of type {}",
                mw_type.0
            )));
        }
        self.adopt(domain, |this| {
            this.shared.keys.create_window(domain, mw_type)
        })
    }

    pub fn destroy_window(&mut self, key: Key) -> Result<()> {
        let domain = self
            .shared
            .keys
            .destroy_window(key)
            .ok_or_else(|| Error::invalid("the memory window does not exist"))?;
        self.disown(domain);
        Ok(())
    }

    pub fn create_address_handle(
        &mut self,
        domain: Domain,
        host: Host,
        marking: Marking,
    ) -> Result<usize> {
        check_count(
            self.shared.address_handles.len(),
            MAX_OBJECTS,
            "address handles",
        )?;
        self.adopt(domain, |this| {
            Ok(this.shared.address_handles.insert(AddressHandle {
                host,
                marking,
                domain,
            }))
        })
    }

    pub fn destroy_address_handle(&mut self, handle: usize) -> Result<()> {
        let handle = self
            .shared
            .address_handles
            .try_remove(handle)
            .ok_or_else(|| Error::invalid("the address handle does not exist"))?;
        self.disown(handle.domain);
        Ok(())
    }

    pub fn create_cq(
        &mut self,
        capacity: u32,
        channel: Option<usize>,
        owner: Owner,
    ) -> Result<usize> {
        check_count(
            self.shared.cqs.queues.len(),
            MAX_OBJECTS,
            "completion queues",
        )?;
        self.shared.cqs.create(capacity, channel, owner)
    }

    pub fn create_srq(&mut self, domain: Domain, attr: &SrqAttr, owner: Owner) -> Result<usize> {
        check_count(self.shared.srqs.len(), MAX_OBJECTS, "shared receive queues")?;
        self.adopt(domain, |this| {
            Ok(this
                .shared
                .srqs
                .insert(SharedQueue::new(domain, attr, owner)?))
        })
    }

    #[inline]
    pub fn srq(&mut self, srq: usize) -> Result<&mut SharedQueue> {
        self.shared
            .srqs
            .get_mut(srq)
            .ok_or_else(|| Error::invalid("the shared receive queue does not exist"))
    }

    pub fn destroy_srq(&mut self, srq: usize) -> Result<Owner> {
        if self.srq(srq)?.users > 0 {
            return Err(busy("a queue pair still uses the shared receive queue"));
        }
        let queue = self.shared.srqs.remove(srq);
        self.disown(queue.domain());
        Ok(queue.owner)
    }

    pub fn create_qp(&mut self, setup: &QpSetup) -> Result<Qpn> {
        if setup.service.name().is_none() {
            return Err(Error::unsupported(format!(
                "soft0 has RC, UC and UD queue pairs, not type {}",
                setup.service.0
            )));
        }
        self.shared.cqs.get(setup.send_cq)?;
        self.shared.cqs.get(setup.recv_cq)?;
        setup.srq.map(|srq| self.srq(srq)).transpose()?;
        let free = (0..MAX_QPS)
            .map(|step| (self.next_index + step) % MAX_QPS)
            .find(|&index| self.qps.0[index].is_none());
        let index = free.unwrap_or(MAX_QPS);
        check_count(index, MAX_QPS, "queue pairs")?;
        let number = Qpn::from_parts(self.own.slot, index);
        self.qps.0[index] = Some(self.adopt(setup.domain, |_| {
            QueuePair::new(number, setup).map(Box::new)
        })?);
        self.next_index = index + 1;
        self.count_users([setup.send_cq, setup.recv_cq], setup.srq, 1);
        Ok(number)
    }

    fn count_users(&mut self, cqs: [usize; 2], srq: Option<usize>, change: i32) {
        let count = |users: &mut u32| *users = users.wrapping_add_signed(change);
        cqs.into_iter()
            .for_each(|cq| count(&mut self.shared.cqs.queues[cq].users));
        srq.into_iter()
            .for_each(|srq| count(&mut self.shared.srqs[srq].users));
    }

    /// `host` is where the address vector leads, if `mask` sets it. [`Self::run`] must follow.
    pub fn modify_qp(
        &mut self,
        qp: Qpn,
        attr: &QpAttr,
        mask: QpAttrMask,
        host: Option<Host>,
    ) -> Result<()> {
        self.qps
            .named(qp)?
            .modify(attr, mask, host, &mut self.shared)
    }

    pub fn query_qp(&mut self, qp: Qpn) -> Result<QpAttr> {
        Ok(self.qps.named(qp)?.query())
    }

    /// Fails if the queue pair cannot be destroyed yet.
    pub fn check_detached(&self, number: Qpn) -> Result<()> {
        if self
            .groups
            .values()
            .any(|members| members.contains(&number))
        {
            return Err(busy(
                "the queue pair is still attached to a multicast group",
            ));
        }
        Ok(())
    }

    /// [`Self::check_detached`] must have passed.
    pub fn destroy_qp(&mut self, number: Qpn) -> Result<Owner> {
        let qp = self.qps.named(number)?;
        qp.reset(&mut self.shared);
        if qp.has_windows {
            self.shared.keys.unbind_all(number);
        }
        let (cqs, srq, domain, owner) = ([qp.send_cq, qp.recv_cq], qp.srq, qp.domain, qp.owner);
        self.qps.0[number.index()] = None;
        self.count_users(cqs, srq, -1);
        self.disown(domain);
        Ok(owner)
    }

    /// Adds a queue pair to a group. If it is the first, `join` is called beforehand.
    pub fn attach(
        &mut self,
        qp: Qpn,
        group: IpAddr,
        join: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if self.qps.named(qp)?.service != QpType::UD || !group.is_multicast() {
            return Err(Error::invalid(format!(
                "only a UD queue pair joins a group, and only by a multicast GID; this is {group}"
            )));
        } else if !self.groups.contains_key(&group) {
            check_count(self.groups.len(), MAX_GROUPS, "multicast groups")?;
            join()?;
        }
        let members = self.groups.entry(group).or_default();
        if !members.contains(&qp) {
            members.push(qp);
        }
        Ok(())
    }

    /// Removes a queue pair from a group, and says whether it was the last.
    pub fn detach(&mut self, qp: Qpn, group: IpAddr) -> Result<bool> {
        let members = self
            .groups
            .get_mut(&group)
            .filter(|members| members.contains(&qp));
        let members =
            members.ok_or_else(|| Error::invalid(format!("{qp} is not attached to {group}")))?;
        members.retain(|&member| member != qp);
        Ok(members.is_empty() && self.groups.remove(&group).is_some())
    }
}
