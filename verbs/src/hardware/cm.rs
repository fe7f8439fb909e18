//! librdmacm as the [`ConnectionManager`] of one device. A handle is the address of its object.
//!
//! librdmacm serves all devices at once, through contexts of its own. It never sees our queue
//! pairs, only their numbers, and whatever it routes to another device is turned away here.
#![allow(
    unsafe_op_in_unsafe_fn,
    reason = "each unsafe method makes the C call of the same name, under the same contract"
)]

use std::ffi::c_int;
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::{ptr, slice};

use provider::abi::rdmacm::{self, from_sockaddr, to_sockaddr};
use provider::abi::{CmEventType, PortSpace, QpAttr, QpAttrMask, QpState, Transport};
use provider::cm::{
    CmEvent, CmOption, ConnParam, ConnectionManager, REJECT_BY_PEER, REJECT_NO_LISTENER, UdParam,
};
use provider::{CmChannelHandle, CmId, Error, Result};

use super::context::as_count;
use super::fork::Owner;
use super::library::Rdmacm;
use super::quirks::Quirks;
use super::status::{check, made, make_nonblocking, took_event};
use super::{Listed, device_name};

pub(super) struct Manager {
    rdmacm: &'static Rdmacm,
    device: Listed,
    quirks: Quirks,
    owner: Owner,
}

impl Manager {
    pub fn new(device: Listed, quirks: Quirks, owner: Owner) -> Result<Self> {
        Ok(Self {
            rdmacm: Rdmacm::get()?,
            device,
            quirks,
            owner,
        })
    }

    /// The library, unless this is a forked child.
    fn rdmacm(&self) -> Result<&'static Rdmacm> {
        self.owner.check().map(|()| self.rdmacm)
    }

    /// Fails if the endpoint is tied to a device other than ours.
    unsafe fn check_device(&self, id: CmId) -> Result<()> {
        let (context, ours) = ((*raw(id)).verbs, &self.device.name);
        match (!context.is_null()).then(|| device_name((*context).device)) {
            Some(other) if other != *ours => {
                let reason = format!("the address is served by {other}, not by {ours}");
                Err(Error::new(libc::EADDRNOTAVAIL, reason))
            }
            _ => Ok(()),
        }
    }

    /// Makes `event` mean what the trait says, or deals with it and returns `None`.
    unsafe fn normalise(&self, mut event: CmEvent) -> Result<Option<CmEvent>> {
        let iwarp = self.device.transport == Transport::IWARP;
        match event.event_type {
            CmEventType::CONNECT_REQUEST => {
                if let Err(error) = self.check_device(event.id) {
                    log::info!("turned a connection request away: {error}");
                    let _ = self.reject(event.id, &[]); // Destroying it rejects it too.
                    return self.destroy_id(event.id).map(|()| None);
                }
            }
            CmEventType::ADDR_RESOLVED => {
                if let Err(error) = self.check_device(event.id) {
                    log::info!("cannot connect: {error}");
                    (event.event_type, event.status) = (CmEventType::ADDR_ERROR, -error.errno);
                }
            }
            // Soft-iWARP uses the two `errno`s the other way round from the cards.
            CmEventType::REJECTED if self.quirks == Quirks::SoftIwarp => {
                let refused = event.status == -libc::ECONNREFUSED;
                event.status = match refused && event.param.private_data.is_empty() {
                    true => REJECT_NO_LISTENER,
                    false => REJECT_BY_PEER,
                };
            }
            // The side that disconnected hears of it only once this side answers. If that was
            // this side, there is nothing to answer, and the call may fail.
            CmEventType::DISCONNECTED if !iwarp => drop(self.disconnect(event.id)),
            _ => {}
        }
        Ok(Some(event))
    }

    unsafe fn set<Value>(&self, id: CmId, name: c_int, mut value: Value) -> Result<()> {
        let (set, size) = (self.rdmacm()?.rdma_set_option, size_of::<Value>());
        check(set(
            raw(id),
            rdmacm::OPTION_ID,
            name,
            (&raw mut value).cast(),
            size,
        ))
    }
}

fn raw(id: CmId) -> *mut rdmacm::CmId {
    id.0.cast()
}

fn private_data_len(data: &[u8]) -> Result<u8> {
    let too_long = |_| Error::invalid(format!("{} bytes of private data are too many", data.len()));
    data.len().try_into().map_err(too_long)
}

/// The result points into `param`.
fn to_raw_param(param: &ConnParam) -> Result<rdmacm::ConnParam> {
    Ok(rdmacm::ConnParam {
        private_data: param.private_data.as_ptr(),
        private_data_len: private_data_len(&param.private_data)?,
        responder_resources: param.responder_resources,
        initiator_depth: param.initiator_depth,
        flow_control: 1,
        retry_count: param.retry_count,
        rnr_retry_count: param.rnr_retry_count,
        srq: param.srq.into(),
        qp_num: param.qp_num,
    })
}

/// # Safety
///
/// The event has not been acknowledged, which keeps its endpoint and its data alive.
unsafe fn copy_event(event: &rdmacm::CmEvent) -> CmEvent {
    // Both members of the union start with the private data.
    let offer = event.param.conn;
    let mut param = ConnParam::default();
    if !offer.private_data.is_null() {
        let len = offer.private_data_len.into();
        param.private_data = slice::from_raw_parts(offer.private_data, len).to_vec();
    }
    let datagram = (*event.id).ps == PortSpace::UDP;
    if !datagram {
        param.responder_resources = offer.responder_resources;
        param.initiator_depth = offer.initiator_depth;
        param.retry_count = offer.retry_count;
        param.rnr_retry_count = offer.rnr_retry_count;
        param.srq = offer.srq != 0;
        param.qp_num = offer.qp_num;
    }
    let is_request = event.event == CmEventType::CONNECT_REQUEST;
    let answer = event.param.ud;
    CmEvent {
        event_type: event.event,
        id: CmId(event.id.cast()),
        listener: is_request.then_some(CmId(event.listen_id.cast())),
        status: event.status,
        param,
        ud: (datagram && event.event == CmEventType::ESTABLISHED).then_some(UdParam {
            ah_attr: answer.ah_attr,
            qp_num: answer.qp_num,
            qkey: answer.qkey,
        }),
    }
}

// SAFETY: the kernel discards an endpoint's waiting events when it is destroyed.
unsafe impl ConnectionManager for Manager {
    fn create_event_channel(&self) -> Result<(CmChannelHandle, RawFd)> {
        // SAFETY: the call takes nothing, and the channel is used only once it is known to exist.
        unsafe {
            let create = self.rdmacm()?.rdma_create_event_channel;
            let channel = runtime::streams::avoiding(|| made(create())).map_err(|error| {
                let advice = "connecting needs /dev/infiniband/rdma_cm (`modprobe rdma_ucm`)";
                Error::new(error.errno, format!("{error}; {advice}"))
            })?;
            let (handle, fd) = (CmChannelHandle(channel.cast()), (*channel).fd);
            make_nonblocking(fd).inspect_err(|_| drop(self.destroy_event_channel(handle)))?;
            Ok((handle, fd))
        }
    }

    unsafe fn destroy_event_channel(&self, channel: CmChannelHandle) -> Result<()> {
        self.owner.destroy(|| {
            (self.rdmacm.rdma_destroy_event_channel)(channel.0.cast());
            0
        })
    }

    unsafe fn next_event(&self, channel: CmChannelHandle) -> Result<Option<CmEvent>> {
        let (rdmacm, mut taken) = (self.rdmacm()?, ptr::null_mut());
        while took_event((rdmacm.rdma_get_cm_event)(channel.0.cast(), &mut taken))? {
            let event = copy_event(&*taken);
            (rdmacm.rdma_ack_cm_event)(taken);
            if let Some(event) = self.normalise(event)? {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    unsafe fn create_id(&self, channel: CmChannelHandle, space: PortSpace) -> Result<CmId> {
        let (create, mut id) = (self.rdmacm()?.rdma_create_id, ptr::null_mut());
        check(create(channel.0.cast(), &mut id, ptr::null_mut(), space))?;
        Ok(CmId(id.cast()))
    }

    unsafe fn destroy_id(&self, id: CmId) -> Result<()> {
        self.owner
            .destroy(|| (self.rdmacm.rdma_destroy_id)(raw(id)))
    }

    unsafe fn migrate_id(&self, id: CmId, channel: CmChannelHandle) -> Result<()> {
        check((self.rdmacm()?.rdma_migrate_id)(raw(id), channel.0.cast()))
    }

    unsafe fn set_option(&self, id: CmId, option: CmOption) -> Result<()> {
        match option {
            CmOption::TypeOfService(tos) => self.set(id, rdmacm::OPTION_ID_TOS, tos),
            CmOption::AckTimeout(timeout) => self.set(id, rdmacm::OPTION_ID_ACK_TIMEOUT, timeout),
            CmOption::ReuseAddress(on) => {
                self.set(id, rdmacm::OPTION_ID_REUSEADDR, c_int::from(on))
            }
            CmOption::FamilyOnly(on) => self.set(id, rdmacm::OPTION_ID_AFONLY, c_int::from(on)),
        }
    }

    unsafe fn local_addr(&self, id: CmId) -> Option<SocketAddr> {
        from_sockaddr((&raw const (*raw(id)).route.addr.src).cast())
    }

    unsafe fn peer_addr(&self, id: CmId) -> Option<SocketAddr> {
        from_sockaddr((&raw const (*raw(id)).route.addr.dst).cast())
    }

    unsafe fn bind_addr(&self, id: CmId, address: SocketAddr) -> Result<()> {
        let mut address = to_sockaddr(address);
        check((self.rdmacm()?.rdma_bind_addr)(
            raw(id),
            (&raw mut address).cast(),
        ))?;
        self.check_device(id)
    }

    unsafe fn listen(&self, id: CmId, backlog: u32) -> Result<()> {
        check((self.rdmacm()?.rdma_listen)(raw(id), as_count(backlog)))
    }

    unsafe fn resolve_addr(
        &self,
        id: CmId,
        source: Option<SocketAddr>,
        destination: SocketAddr,
        timeout_ms: u32,
    ) -> Result<()> {
        let (mut source, mut destination) = (source.map(to_sockaddr), to_sockaddr(destination));
        check((self.rdmacm()?.rdma_resolve_addr)(
            raw(id),
            source
                .as_mut()
                .map_or(ptr::null_mut(), ptr::from_mut)
                .cast(),
            (&raw mut destination).cast(),
            as_count(timeout_ms),
        ))
    }

    unsafe fn resolve_route(&self, id: CmId, timeout_ms: u32) -> Result<()> {
        check((self.rdmacm()?.rdma_resolve_route)(
            raw(id),
            as_count(timeout_ms),
        ))
    }

    unsafe fn init_qp_attr(&self, id: CmId, qp_state: QpState) -> Result<(QpAttr, QpAttrMask)> {
        let mut mask = QpAttrMask::empty();
        let mut attr = QpAttr {
            qp_state,
            ..QpAttr::default()
        };
        check((self.rdmacm()?.rdma_init_qp_attr)(
            raw(id),
            &mut attr,
            &mut mask,
        ))?;
        Ok((attr, mask))
    }

    unsafe fn connect(&self, id: CmId, param: &ConnParam) -> Result<()> {
        check((self.rdmacm()?.rdma_connect)(
            raw(id),
            &mut to_raw_param(param)?,
        ))
    }

    unsafe fn establish(&self, id: CmId) -> Result<()> {
        check((self.rdmacm()?.rdma_establish)(raw(id)))
    }

    unsafe fn accept(&self, id: CmId, param: &ConnParam) -> Result<()> {
        check((self.rdmacm()?.rdma_accept)(
            raw(id),
            &mut to_raw_param(param)?,
        ))
    }

    unsafe fn reject(&self, id: CmId, private_data: &[u8]) -> Result<()> {
        let len = private_data_len(private_data)?;
        check((self.rdmacm()?.rdma_reject)(
            raw(id),
            private_data.as_ptr(),
            len,
        ))
    }

    unsafe fn disconnect(&self, id: CmId) -> Result<()> {
        check((self.rdmacm()?.rdma_disconnect)(raw(id)))
    }
}
