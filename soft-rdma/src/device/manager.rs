//! The connection manager's calls, each as one visit to the engine.

use std::net::SocketAddr;
use std::os::fd::RawFd;

use provider::abi::{PortSpace, QpAttr, QpAttrMask, QpState};
use provider::cm::{CmEvent, CmOption, ConnParam, ConnectionManager};
use provider::{CmChannelHandle, CmId, Result};

use super::context::View;
use crate::cm::Manager;
use crate::engine::ControlPlane;
use crate::link::Fabric;
use crate::os::Guard;

impl View {
    fn control(&self) -> Result<Guard<'_, ControlPlane>> {
        Ok(self.shared.engine()?.control.lock())
    }

    /// Runs a call that may have messages for a peer, and sends them.
    fn manage(
        &self,
        id: CmId,
        call: impl FnOnce(&mut Manager, u32, &mut Fabric) -> Result<()>,
    ) -> Result<()> {
        (self.shared.engine()?).manage(|cm, fabric| call(cm, number(id), fabric))
    }
}

fn number(id: CmId) -> u32 {
    id.index() as u32
}

// SAFETY: destroying an endpoint removes its waiting events, under the lock that taking one needs.
unsafe impl ConnectionManager for View {
    fn create_event_channel(&self) -> Result<(CmChannelHandle, RawFd)> {
        self.control()?
            .cm
            .create_channel()
            .map(|(channel, fd)| (CmChannelHandle::from_index(channel), fd))
    }

    unsafe fn destroy_event_channel(&self, channel: CmChannelHandle) -> Result<()> {
        self.shared.destroy(|registry| {
            registry
                .engine
                .control
                .lock()
                .cm
                .destroy_channel(channel.index())
        })
    }

    unsafe fn next_event(&self, channel: CmChannelHandle) -> Result<Option<CmEvent>> {
        self.control()?.cm.next_event(channel.index())
    }

    unsafe fn create_id(&self, channel: CmChannelHandle, space: PortSpace) -> Result<CmId> {
        self.control()?
            .cm
            .create_id(channel.index(), space)
            .map(|id| CmId::from_index(id as usize))
    }

    unsafe fn destroy_id(&self, id: CmId) -> Result<()> {
        if self.shared.is_inherited() {
            Ok(())
        } else {
            self.manage(id, Manager::destroy_id)
        }
    }

    unsafe fn migrate_id(&self, id: CmId, channel: CmChannelHandle) -> Result<()> {
        self.control()?.cm.migrate_id(number(id), channel.index())
    }

    unsafe fn set_option(&self, id: CmId, option: CmOption) -> Result<()> {
        self.control()?.cm.set_option(number(id), option)
    }

    unsafe fn local_addr(&self, id: CmId) -> Option<SocketAddr> {
        self.control().ok()?.cm.addresses(number(id)).ok()?[0]
    }

    unsafe fn peer_addr(&self, id: CmId) -> Option<SocketAddr> {
        self.control().ok()?.cm.addresses(number(id)).ok()?[1]
    }

    unsafe fn bind_addr(&self, id: CmId, address: SocketAddr) -> Result<()> {
        self.manage(id, |cm, id, fabric| cm.bind(id, address, fabric))
    }

    unsafe fn listen(&self, id: CmId, backlog: u32) -> Result<()> {
        self.manage(id, |cm, id, fabric| cm.listen(id, backlog, fabric))
    }

    unsafe fn resolve_addr(
        &self,
        id: CmId,
        source: Option<SocketAddr>,
        destination: SocketAddr,
        _timeout_ms: u32,
    ) -> Result<()> {
        self.manage(id, |cm, id, fabric| {
            cm.resolve_address(id, source, destination, fabric)
        })
    }

    unsafe fn resolve_route(&self, id: CmId, _timeout_ms: u32) -> Result<()> {
        self.control()?.cm.resolve_route(number(id))
    }

    unsafe fn init_qp_attr(&self, id: CmId, state: QpState) -> Result<(QpAttr, QpAttrMask)> {
        self.control()?.cm.qp_attributes(number(id), state)
    }

    unsafe fn connect(&self, id: CmId, param: &ConnParam) -> Result<()> {
        self.manage(id, |cm, id, fabric| cm.connect(id, param, fabric))
    }

    unsafe fn establish(&self, id: CmId) -> Result<()> {
        self.manage(id, Manager::establish)
    }

    unsafe fn accept(&self, id: CmId, param: &ConnParam) -> Result<()> {
        self.manage(id, |cm, id, fabric| cm.accept(id, param, fabric))
    }

    unsafe fn reject(&self, id: CmId, private_data: &[u8]) -> Result<()> {
        self.manage(id, |cm, id, fabric| cm.reject(id, private_data, fabric))
    }

    unsafe fn disconnect(&self, id: CmId) -> Result<()> {
        self.manage(id, Manager::disconnect)
    }
}
