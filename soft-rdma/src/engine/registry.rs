//! The objects that a program has made, and what making, changing and destroying each involves.

use std::net::IpAddr;
use std::os::fd::RawFd;
use std::sync::Arc;

use provider::abi::{AhAttr, MwType, QpAttr, QpAttrMask, QpState, QpType, SrqAttr};
use provider::{CqHandle, Error, QpInit, Result, SrqHandle};
use rustc_hash::FxHashMap;
use slab::Slab;

use super::events::Owner;
use super::regions::{self, Extent};
use super::state::Engine;
use crate::address::Host;
use crate::limits::{GIDS_IN_USE, MAX_OBJECTS};
use crate::memory::{Domain, Held, Interest};
use crate::os::{EventQueue, Lock, random};
use crate::transport::{
    AddressHandle, CompletionQueue, Notifier, Objects, QpSetup, SharedQueue, check_count,
};
use crate::wire::{Key, Qpn};

/// A completion channel, which holds the tokens of its queues.
type Channel = Arc<Lock<EventQueue<u64>>>;
/// A completion queue's channel, and its token there.
type Subscription = (Channel, u64);

/// A queue's handle is its address. Whoever else has a share of it is a queue pair that uses it.
struct Tables {
    objects: Objects,
    cqs: FxHashMap<CqHandle, (Arc<CompletionQueue>, Owner, Option<Subscription>)>,
    srqs: FxHashMap<SrqHandle, (Arc<SharedQueue>, Owner)>,
    qps: FxHashMap<Qpn, Owner>,
}

pub struct Registry {
    pub engine: Arc<Engine>,
    tables: Lock<Tables>,
    channels: Lock<Slab<Channel>>,
}

fn missing(kind: &str) -> Error {
    Error::invalid(format!("the {kind} does not exist"))
}

/// Fails if anyone else has a share of `object`.
fn check_unused<T>(object: &Arc<T>, reason: &'static str) -> Result<()> {
    (Arc::strong_count(object) == 1)
        .then_some(())
        .ok_or_else(|| Error::new(libc::EBUSY, reason))
}

impl Registry {
    pub fn new(engine: Arc<Engine>) -> Self {
        let tables = Tables {
            objects: Objects::new(random()),
            cqs: FxHashMap::default(),
            srqs: FxHashMap::default(),
            qps: FxHashMap::default(),
        };
        Self {
            engine,
            tables: Lock::new(tables),
            channels: Lock::new(Slab::new()),
        }
    }

    pub fn create_domain(&self) -> Result<Domain> {
        self.tables.lock().objects.create_domain()
    }

    pub fn destroy_domain(&self, domain: Domain) -> Result<()> {
        self.tables.lock().objects.destroy_domain(domain)
    }

    /// # Safety
    /// The memory must stay valid for its rights until it is deregistered, or else be guarded.
    pub unsafe fn register(&self, domain: Domain, extent: &Extent) -> Result<Key> {
        // SAFETY: the caller's promise.
        let register = || unsafe { regions::register(&self.engine, domain, extent) };
        self.tables.lock().objects.adopt(domain, register)
    }

    /// # Safety
    /// As for [`Self::register`].
    pub unsafe fn reregister(&self, key: Key, domain: Domain, extent: &Extent) -> Result<()> {
        let objects = &mut self.tables.lock().objects;
        // SAFETY: the caller's promise.
        let earlier = objects.adopt(domain, || unsafe {
            regions::reregister(&self.engine, key, domain, extent)
        })?;
        objects.disown(earlier);
        Ok(())
    }

    pub fn deregister(&self, key: Key) -> Result<()> {
        let domain = regions::deregister(&self.engine, key)?;
        self.tables.lock().objects.disown(domain);
        Ok(())
    }

    pub fn create_window(&self, domain: Domain, mw_type: MwType) -> Result<Key> {
        (self.tables.lock().objects).create_window(&self.engine.transport, domain, mw_type)
    }

    pub fn destroy_window(&self, key: Key) -> Result<()> {
        (self.tables.lock().objects).destroy_window(&self.engine.transport, key)
    }

    pub fn create_address_handle(&self, domain: Domain, vector: &AhAttr) -> Result<usize> {
        let (host, marking) = (self.locate(vector)?, (&vector.grh).into());
        let handle = AddressHandle {
            host,
            marking,
            domain,
        };
        (self.tables.lock().objects).create_address_handle(&self.engine.transport, handle)
    }

    pub fn destroy_address_handle(&self, handle: usize) -> Result<()> {
        (self.tables.lock().objects).destroy_address_handle(&self.engine.transport, handle)
    }

    /// Where an address vector leads.
    pub fn locate(&self, vector: &AhAttr) -> Result<Host> {
        let node = &mut self.engine.links.fabric().node;
        if vector.port_num != 1 {
            Err(Error::invalid(format!(
                "the address has port_num {}, and soft0 has only port 1",
                vector.port_num
            )))
        } else if vector.is_global == 0 {
            static WARNED: std::sync::Once = std::sync::Once::new();
            WARNED.call_once(|| log::warn!("an address has no GID (is_global is 0). soft0 takes it to mean this host; a RoCE card would refuse it"));
            Ok(node.own.host)
        } else if u32::from(vector.grh.sgid_index) >= GIDS_IN_USE {
            Err(Error::new(
                libc::ENODATA,
                format!(
                    "sgid_index is {}, and soft0 has GIDs only at 0 and 1",
                    vector.grh.sgid_index
                ),
            ))
        } else {
            Ok(node.hosts.identify(vector.grh.dgid.ip()))
        }
    }

    pub fn create_channel(&self) -> Result<(usize, RawFd)> {
        let events = EventQueue::new()?;
        let fd = events.fd();
        Ok((self.channels.lock().insert(Arc::new(Lock::new(events))), fd))
    }

    fn channel(&self, channel: usize) -> Result<Channel> {
        (self.channels.lock().get(channel).cloned()).ok_or_else(|| missing("completion channel"))
    }

    pub fn next_cq_event(&self, channel: usize) -> Result<Option<u64>> {
        Ok(self.channel(channel)?.lock().pop())
    }

    pub fn destroy_channel(&self, index: usize) -> Result<()> {
        let (channel, tables) = (self.channel(index)?, self.tables.lock());
        let mut users = tables.cqs.values().filter_map(|(.., user)| user.as_ref());
        if users.any(|(used, _)| Arc::ptr_eq(used, &channel)) {
            return Err(Error::new(
                libc::EBUSY,
                "a completion queue still uses the channel",
            ));
        }
        self.channels.lock().remove(index);
        Ok(())
    }

    /// `events` is a channel, and the queue's token there.
    pub fn create_cq(
        &self,
        capacity: u32,
        events: Option<(usize, u64)>,
        owner: Owner,
    ) -> Result<CqHandle> {
        let events = events.map(|(channel, token)| Ok::<_, Error>((self.channel(channel)?, token)));
        let (events, presence) = (events.transpose()?, self.engine.presence.clone());
        let notifier = events.clone().map(|(channel, token)| -> Notifier {
            Box::new(move |armed| {
                presence.count_armed(armed, Interest::empty());
                channel.lock().push(token);
            })
        });
        let cqs = &mut self.tables.lock().cqs;
        check_count(cqs.len(), MAX_OBJECTS, "completion queues")?;
        let cq = Arc::new(CompletionQueue::new(capacity, notifier, owner.sink())?);
        let handle = CqHandle(Arc::as_ptr(&cq).cast_mut().cast());
        cqs.insert(handle, (cq, owner, events));
        Ok(handle)
    }

    pub fn destroy_cq(&self, handle: CqHandle) -> Result<()> {
        let cqs = &mut self.tables.lock().cqs;
        let (cq, owner, events) = cqs
            .get(&handle)
            .ok_or_else(|| missing("completion queue"))?;
        check_unused(cq, "a queue pair still uses the completion queue")?;
        self.engine
            .presence
            .count_armed(cq.disarm(), Interest::empty());
        if let Some((channel, own)) = events {
            channel.lock().extract(|token| token == own);
        }
        owner.forget_events();
        cqs.remove(&handle);
        Ok(())
    }

    pub fn create_srq(&self, domain: Domain, attr: &SrqAttr, owner: Owner) -> Result<SrqHandle> {
        let Tables { objects, srqs, .. } = &mut *self.tables.lock();
        check_count(srqs.len(), MAX_OBJECTS, "shared receive queues")?;
        let srq = Arc::new(objects.adopt(domain, || SharedQueue::new(domain, attr, owner.sink()))?);
        let handle = SrqHandle(Arc::as_ptr(&srq).cast_mut().cast());
        srqs.insert(handle, (srq, owner));
        Ok(handle)
    }

    pub fn destroy_srq(&self, handle: SrqHandle) -> Result<()> {
        let Tables { objects, srqs, .. } = &mut *self.tables.lock();
        let (srq, owner) = srqs
            .get(&handle)
            .ok_or_else(|| missing("shared receive queue"))?;
        check_unused(srq, "a queue pair still uses the shared receive queue")?;
        objects.disown(srq.domain);
        owner.forget_events();
        srqs.remove(&handle);
        Ok(())
    }

    pub fn create_qp(&self, domain: Domain, init: &QpInit, owner: Owner) -> Result<Qpn> {
        let Tables {
            objects,
            cqs,
            srqs,
            qps,
        } = &mut *self.tables.lock();
        let cq = |handle| {
            cqs.get(&handle)
                .map(|(cq, ..)| cq.clone())
                .ok_or_else(|| missing("completion queue"))
        };
        let srq = |handle| {
            srqs.get(&handle)
                .map(|(srq, _)| srq.clone())
                .ok_or_else(|| missing("shared receive queue"))
        };
        let setup = QpSetup {
            service: init.qp_type,
            domain,
            send_cq: cq(init.send_cq)?,
            recv_cq: cq(init.recv_cq)?,
            srq: init.srq.map(srq).transpose()?,
            cap: init.cap,
            signal_all: init.signal_all,
            events: owner.sink(),
        };
        let number = objects.create_qp(&self.engine.transport, setup)?;
        qps.insert(number, owner);
        Ok(number)
    }

    pub fn modify_qp(&self, qp: Qpn, attr: &QpAttr, mask: QpAttrMask) -> Result<()> {
        let (engine, vector) = (
            &*self.engine,
            mask.contains(QpAttrMask::AV).then_some(&attr.ah_attr),
        );
        let host = vector.map(|vector| self.locate(vector)).transpose()?;
        let stops = mask.contains(QpAttrMask::STATE)
            && matches!(attr.qp_state, QpState::RESET | QpState::ERR);
        if stops {
            engine.catch_up();
        }
        let modified = engine
            .transport
            .with_qp(qp, |qp| qp.modify(attr, mask, host));
        engine.finish_call();
        modified??;
        if stops {
            regions::wait_out(engine, Held::Qp(qp))
        } else {
            Ok(())
        }
    }

    pub fn destroy_qp(&self, qp: Qpn) -> Result<()> {
        let engine = &*self.engine;
        engine.catch_up();
        engine.finish_call();
        if engine.control.lock().is_attached(qp) {
            return Err(Error::new(
                libc::EBUSY,
                "the queue pair is still attached to a multicast group",
            ));
        }
        let directory = &engine.transport.shared.directory;
        engine.transport.with_qp(qp, |_| directory.close_qp(qp))?;
        regions::wait_out(engine, Held::Qp(qp))?;
        let Tables { objects, qps, .. } = &mut *self.tables.lock();
        objects.destroy_qp(&engine.transport, qp)?;
        qps.remove(&qp).inspect(Owner::forget_events);
        engine.finish_work();
        Ok(())
    }

    pub fn attach(&self, qp: Qpn, group: IpAddr) -> Result<()> {
        let engine = &*self.engine;
        if engine.transport.named(qp)?.context.service != QpType::UD || !group.is_multicast() {
            return Err(Error::invalid(format!(
                "only a UD queue pair joins a group, and only by a multicast GID; this is {group}"
            )));
        }
        engine.control.lock().attach(qp, group, &engine.links)
    }
}
