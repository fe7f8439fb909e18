//! The card's connection manager.
#![allow(
    unsafe_op_in_unsafe_fn,
    reason = "each method passes its caller's promise on to the device"
)]

use std::net::SocketAddr;
use std::os::fd::RawFd;

use provider::abi::{CmEventType, PortSpace, QpAttr, QpAttrMask, QpState};
use provider::cm::{
    CmEvent, CmOption, ConnParam, ConnectionManager, REJECT_BY_PEER, REJECT_NO_LISTENER,
};
use provider::{CmChannelHandle, CmId, Error, QpHandle, Result};

use super::{Objects, Wrapper, at_most, iwarp, require};

const NO_IPOIB: &str = "the card's port has no IP address, since it lacks IPoIB";

impl Objects {
    /// The queue pair that an offer names, which on iWARP must exist.
    fn offered_qp(&self, offer: &ConnParam) -> Result<QpHandle> {
        let missing = || Error::invalid("on iWARP a connection needs its queue pair");
        let found = self.qps_by_number.get(&offer.qp_num);
        found.copied().ok_or_else(missing)
    }
}

impl Wrapper {
    fn manager(&self) -> Result<&dyn ConnectionManager> {
        self.device.connection_manager()
    }

    /// Checks an offer against the card's limits, and brings it within the device's.
    fn check_offer(&self, offer: &ConnParam) -> Result<ConnParam> {
        let (limits, own) = (&self.model.card.limits, self.device.query_device()?);
        let (serves, issues) = (offer.responder_resources, offer.initiator_depth);
        at_most(serves, "max_qp_rd_atom", limits.max_qp_rd_atom)?;
        at_most(issues, "max_qp_init_rd_atom", limits.max_qp_init_rd_atom)?;
        let mut offer = offer.clone();
        offer.initiator_depth = issues.min(own.max_qp_init_rd_atom as u8);
        if self.model.is_iwarp() {
            // TCP makes up for losses, whatever the program asks.
            offer.retry_count = 7;
        }
        Ok(offer)
    }

    /// Does the iWARP kernel's part when the peer has accepted.
    ///
    /// # Safety
    /// The endpoint must exist.
    unsafe fn finish_connecting(&self, id: CmId) -> Result<()> {
        let mut objects = self.model.objects()?;
        let offer = objects.offers.remove(&id).unwrap_or_default();
        // SAFETY: the caller's promise, and the lock keeps the queue pair alive.
        unsafe {
            let connected = objects.offered_qp(&offer);
            match connected.and_then(|qp| iwarp::connect(&*self.device, id, qp, &offer)) {
                Ok(()) => self.manager()?.establish(id),
                Err(error) => self.manager()?.reject(id, &[]).and(Err(error)),
            }
        }
    }

    /// What the card reports for one of the device's events, if anything.
    ///
    /// # Safety
    /// The event's endpoint must exist.
    unsafe fn translate(&self, mut event: CmEvent) -> Option<CmEvent> {
        let (card, is_iwarp) = (&self.model.card, self.model.is_iwarp());
        let (no_listener, by_peer) = card.reject_statuses();
        (event.event_type, event.status) = match (event.event_type, event.status) {
            (CmEventType::ADDR_RESOLVED, _) if !card.port.ipoib => {
                log::info!("no address can be resolved: {NO_IPOIB}");
                (CmEventType::ADDR_ERROR, -libc::ENODEV)
            }
            (CmEventType::REJECTED, REJECT_NO_LISTENER) => (CmEventType::REJECTED, no_listener),
            (CmEventType::REJECTED, REJECT_BY_PEER) => (CmEventType::REJECTED, by_peer),
            (CmEventType::CONNECT_RESPONSE, _) if is_iwarp => {
                // SAFETY: the caller's promise.
                match unsafe { self.finish_connecting(event.id) } {
                    Ok(()) => (CmEventType::ESTABLISHED, 0),
                    Err(error) => (CmEventType::CONNECT_ERROR, -error.errno),
                }
            }
            (CmEventType::TIMEWAIT_EXIT, _) if is_iwarp => return None,
            same => same,
        };
        if let Some(ud) = &mut event.ud {
            self.model.addressing.present(&mut ud.ah_attr);
        }
        Some(event)
    }
}

// SAFETY: every event and handle is the device's.
unsafe impl ConnectionManager for Wrapper {
    fn create_event_channel(&self) -> Result<(CmChannelHandle, RawFd)> {
        self.manager()?.create_event_channel()
    }

    unsafe fn destroy_event_channel(&self, channel: CmChannelHandle) -> Result<()> {
        self.manager()?.destroy_event_channel(channel)
    }

    unsafe fn next_event(&self, channel: CmChannelHandle) -> Result<Option<CmEvent>> {
        while let Some(event) = self.manager()?.next_event(channel)? {
            if let Some(event) = self.translate(event) {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    unsafe fn create_id(&self, channel: CmChannelHandle, space: PortSpace) -> Result<CmId> {
        let is_served = space != PortSpace::UDP || self.model.card.features.ud;
        require(is_served, "UD queue pairs, and so no UDP port space")?;
        self.manager()?.create_id(channel, space)
    }

    unsafe fn destroy_id(&self, id: CmId) -> Result<()> {
        let destroy = || self.manager()?.destroy_id(id);
        self.destroy(destroy, |objects| _ = objects.offers.remove(&id))
    }

    unsafe fn migrate_id(&self, id: CmId, channel: CmChannelHandle) -> Result<()> {
        self.manager()?.migrate_id(id, channel)
    }

    unsafe fn set_option(&self, id: CmId, option: CmOption) -> Result<()> {
        self.manager()?.set_option(id, option)
    }

    unsafe fn local_addr(&self, id: CmId) -> Option<SocketAddr> {
        self.manager().ok()?.local_addr(id)
    }

    unsafe fn peer_addr(&self, id: CmId) -> Option<SocketAddr> {
        self.manager().ok()?.peer_addr(id)
    }

    unsafe fn bind_addr(&self, id: CmId, address: SocketAddr) -> Result<()> {
        if !self.model.card.port.ipoib && !address.ip().is_unspecified() {
            return Err(Error::new(libc::ENODEV, NO_IPOIB));
        }
        self.manager()?.bind_addr(id, address)
    }

    unsafe fn listen(&self, id: CmId, backlog: u32) -> Result<()> {
        self.manager()?.listen(id, backlog)
    }

    unsafe fn resolve_addr(
        &self,
        id: CmId,
        source: Option<SocketAddr>,
        destination: SocketAddr,
        timeout_ms: u32,
    ) -> Result<()> {
        self.manager()?
            .resolve_addr(id, source, destination, timeout_ms)
    }

    unsafe fn resolve_route(&self, id: CmId, timeout_ms: u32) -> Result<()> {
        if !self.model.card.port.ipoib {
            return Err(Error::invalid(NO_IPOIB));
        }
        self.manager()?.resolve_route(id, timeout_ms)
    }

    unsafe fn init_qp_attr(&self, id: CmId, state: QpState) -> Result<(QpAttr, QpAttrMask)> {
        if self.model.is_iwarp() {
            return Ok(iwarp::attributes_for(state));
        }
        let (mut attr, mask) = self.manager()?.init_qp_attr(id, state)?;
        self.model.addressing.present(&mut attr.ah_attr);
        attr.path_mtu = attr.path_mtu.min(self.model.mtu());
        attr.min_rnr_timer = self.model.card.cm.min_rnr_timer;
        Ok((attr, mask))
    }

    unsafe fn connect(&self, id: CmId, param: &ConnParam) -> Result<()> {
        let (offer, mut objects) = (self.check_offer(param)?, self.model.objects()?);
        if self.model.is_iwarp() {
            objects.offered_qp(&offer)?;
            objects.offers.insert(id, offer.clone());
        }
        self.manager()?.connect(id, &offer)
    }

    unsafe fn establish(&self, id: CmId) -> Result<()> {
        self.manager()?.establish(id)
    }

    unsafe fn accept(&self, id: CmId, param: &ConnParam) -> Result<()> {
        let (offer, mut objects) = (self.check_offer(param)?, self.model.objects()?);
        if self.model.is_iwarp() {
            let qp = objects.offered_qp(&offer)?;
            iwarp::connect(&*self.device, id, qp, &offer)?;
            iwarp::hold(&*self.device, qp)?;
            objects.qp(qp)?.has_just_accepted = self.model.card.behaviour.caller_sends_first;
        }
        self.manager()?.accept(id, &offer)
    }

    unsafe fn reject(&self, id: CmId, private_data: &[u8]) -> Result<()> {
        self.manager()?.reject(id, private_data)
    }

    unsafe fn disconnect(&self, id: CmId) -> Result<()> {
        self.manager()?.disconnect(id)
    }
}
