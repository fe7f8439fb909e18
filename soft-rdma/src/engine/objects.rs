//! The objects whose life reaches beyond the transport: regions that peers map, queue pairs that
//! peers use directly, and queues that have events waiting.

use std::time::{Duration, Instant};

use provider::abi::{Access, AhAttr, QpAttr, QpAttrMask, QpState};
use provider::{Error, EventSource, Result};

use super::Engine;
use crate::address::Host;
use crate::limits::GIDS_IN_USE;
use crate::memory::{Domain, Held, Published, Terms, guard};
use crate::transport::Owner;
use crate::wire::{Key, Qpn};

/// How long a peer that is in the middle of a direct access is waited for.
const PATIENCE: Duration = Duration::from_secs(5);

/// What a region covers, once it has been checked.
pub struct Extent {
    memory: *mut u8,
    len: usize,
    iova: u64,
    rights: Access,
}

impl Extent {
    pub fn new(memory: *mut u8, len: usize, iova: u64, access: Access) -> Result<Self> {
        let access = access - (Access::OPTIONAL - Access::RELAXED_ORDERING);
        let is_implicit = memory.is_null() && len == usize::MAX;
        let iova = if access.contains(Access::ZERO_BASED) {
            0
        } else {
            iova
        };
        if Access::from_bits(access.bits()).is_none() {
            return Err(Error::invalid(format!(
                "access flags {:#x} have bits that soft0 does not know",
                access.bits()
            )));
        } else if access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC)
            && !access.contains(Access::LOCAL_WRITE)
        {
            return Err(Error::invalid(
                "a region with REMOTE_WRITE or REMOTE_ATOMIC needs LOCAL_WRITE too",
            ));
        } else if memory.addr().checked_add(len).is_none() || iova.checked_add(len as u64).is_none()
        {
            return Err(Error::invalid(format!(
                "a region of {len} bytes at {iova:#x} runs past the end of memory"
            )));
        } else if is_implicit && access.intersects(Access::REMOTE | Access::MW_BIND) {
            return Err(Error::unsupported(
                "a region over all of memory may have only local rights",
            ));
        } else if guard::is_installed() && len > 0 && !access.contains(Access::ON_DEMAND) {
            guard::check_mapped(memory, len, access.contains(Access::LOCAL_WRITE))?;
        }
        Ok(Self {
            memory,
            len,
            iova,
            rights: access,
        })
    }
}

impl Engine {
    /// # Safety
    /// The memory must stay valid for its rights until it is deregistered, or else be guarded.
    pub unsafe fn register(&mut self, domain: Domain, extent: &Extent) -> Result<Key> {
        // SAFETY: the caller's promise.
        let key = unsafe {
            self.transport.register(
                domain,
                extent.memory,
                extent.len as u64,
                extent.iova,
                extent.rights,
            )
        }?;
        self.publish(key, domain, extent);
        Ok(key)
    }

    /// # Safety
    /// As for [`Self::register`].
    pub unsafe fn reregister(&mut self, key: Key, domain: Domain, extent: &Extent) -> Result<()> {
        self.withdraw(key)?;
        // SAFETY: the caller's promise.
        unsafe {
            self.transport.reregister(
                key,
                domain,
                extent.memory,
                extent.len as u64,
                extent.iova,
                extent.rights,
            )
        }?;
        self.publish(key, domain, extent);
        Ok(())
    }

    pub fn deregister(&mut self, key: Key) -> Result<()> {
        let domain = self.transport.shared.keys.revoke(key)?;
        // After a failure the key stays revoked and its entry taken, and the caller may try again.
        self.withdraw(key)?;
        self.transport.forget_region(key, domain);
        Ok(())
    }

    /// Lets same-host peers reach a region directly, if it lies in the heap.
    fn publish(&mut self, key: Key, domain: Domain, extent: &Extent) {
        if extent.rights.intersects(Access::REMOTE)
            && self.fabric.tap.is_none()
            && !self.transport.shared.rules.is_card
            && let Some(offset) = self
                .fabric
                .station
                .heap
                .offset_of(extent.memory, extent.len)
        {
            let rights = extent.rights;
            let region = Published {
                terms: Terms { domain, rights },
                iova: extent.iova,
                len: extent.len as u64,
                offset,
            };
            self.transport.shared.directory.open_key(key, &region);
        }
    }

    fn withdraw(&mut self, key: Key) -> Result<()> {
        if !self.transport.shared.directory.close_key(key) {
            return Ok(());
        }
        let outcome = self.wait_out(Held::Key(key));
        outcome.inspect_err(|_| self.transport.shared.directory.quarantine_key(key))
    }

    /// Waits until no peer is using something whose gate has been closed.
    fn wait_out(&mut self, held: Held) -> Result<()> {
        let mut since = None;
        while let Some(peer) = self.fabric.holder(held) {
            if since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                return Err(Error::new(
                    libc::EBUSY,
                    format!(
                        "the process in {peer} is stopped in the middle of an access to this one's memory"
                    ),
                ));
            }
            std::thread::yield_now();
        }
        Ok(())
    }

    /// Where an address vector leads.
    pub fn locate(&mut self, vector: &AhAttr) -> Result<Host> {
        let station = &mut self.fabric.station;
        if vector.port_num != 1 {
            Err(Error::invalid(format!(
                "the address has port_num {}, and soft0 has only port 1",
                vector.port_num
            )))
        } else if vector.is_global == 0 {
            static WARNED: std::sync::Once = std::sync::Once::new();
            WARNED.call_once(|| log::warn!("an address has no GID (is_global is 0). soft0 takes it to mean this host; a RoCE card would refuse it"));
            Ok(station.own.host)
        } else if u32::from(vector.grh.sgid_index) >= GIDS_IN_USE {
            Err(Error::new(
                libc::ENODATA,
                format!(
                    "sgid_index is {}, and soft0 has GIDs only at 0 and 1",
                    vector.grh.sgid_index
                ),
            ))
        } else {
            Ok(station.hosts.identify(vector.grh.dgid.ip()))
        }
    }

    pub fn modify_qp(&mut self, qp: Qpn, attr: &QpAttr, mask: QpAttrMask) -> Result<()> {
        let host = mask
            .contains(QpAttrMask::AV)
            .then(|| self.locate(&attr.ah_attr))
            .transpose()?;
        let stops = mask.contains(QpAttrMask::STATE)
            && matches!(attr.qp_state, QpState::RESET | QpState::ERR);
        if stops {
            self.wind_down();
        }
        self.transport.modify_qp(qp, attr, mask, host)?;
        self.finish_call();
        if stops {
            self.wait_out(Held::Qp(qp))
        } else {
            Ok(())
        }
    }

    pub fn destroy_qp(&mut self, qp: Qpn) -> Result<()> {
        self.wind_down();
        self.transport.check_detached(qp)?;
        self.transport.shared.directory.close_qp(qp);
        self.wait_out(Held::Qp(qp))?;
        let owner = self.transport.destroy_qp(qp)?;
        self.finish_call();
        self.forget_events(owner, EventSource::Qp);
        Ok(())
    }

    /// Gets as far as a card would have: takes what has arrived, and acknowledges it.
    fn wind_down(&mut self) {
        self.step(true);
        self.transport.release_all_acks();
        self.settle();
    }

    pub fn destroy_srq(&mut self, srq: usize) -> Result<()> {
        let owner = self.transport.destroy_srq(srq)?;
        self.forget_events(owner, EventSource::Srq);
        Ok(())
    }

    pub fn destroy_cq(&mut self, cq: usize) -> Result<()> {
        let queue = self.transport.shared.cqs.destroy(cq)?;
        if let Some(channel) = queue.channel {
            self.channels[channel].extract(|&token| token == queue.owner.token);
        }
        self.forget_events(queue.owner, EventSource::Cq);
        self.publish_interest();
        Ok(())
    }

    fn forget_events(&mut self, owner: Owner, source: fn(u64) -> EventSource) {
        if let Some(events) = self.contexts.get_mut(&owner.context) {
            events.extract(|event| event.source == source(owner.token));
        }
    }

    pub fn channel(&mut self, channel: usize) -> Result<&mut crate::os::EventQueue<u64>> {
        self.channels
            .get_mut(channel)
            .ok_or_else(|| Error::invalid("the completion channel does not exist"))
    }

    pub fn destroy_channel(&mut self, channel: usize) -> Result<()> {
        self.channel(channel)?;
        if self
            .transport
            .shared
            .cqs
            .queues
            .iter()
            .any(|(_, queue)| queue.channel == Some(channel))
        {
            return Err(Error::new(
                libc::EBUSY,
                "a completion queue still uses the channel",
            ));
        }
        self.channels.remove(channel);
        Ok(())
    }
}
