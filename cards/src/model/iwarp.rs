//! iWARP's queue pairs, which the kernel's connection manager moves and a program hardly can.
//!
//! Each function needs its handles to be live.

use provider::abi::{Access, QpAttr, QpAttrMask as Mask, QpState};
use provider::cm::ConnParam;
use provider::{CmId, Context, Error, QpHandle, Result};

fn in_state(qp_state: QpState) -> QpAttr {
    QpAttr {
        qp_state,
        port_num: 1,
        qp_access_flags: Access::REMOTE_WRITE | Access::REMOTE_READ,
        ..QpAttr::default()
    }
}

/// Moves a queue pair from RESET to iWARP's idle state, which libibverbs calls INIT.
pub unsafe fn make_idle(device: &dyn Context, qp: QpHandle) -> Result<()> {
    let mask = Mask::STATE | Mask::PKEY_INDEX | Mask::PORT | Mask::ACCESS_FLAGS;
    // SAFETY: the caller's promise.
    unsafe { device.modify_qp(qp, &in_state(QpState::INIT), mask) }
}

/// What `rdma_init_qp_attr` gives, none of which changes a queue pair.
pub fn attributes_for(state: QpState) -> (QpAttr, Mask) {
    match state {
        QpState::RTS => (in_state(state), Mask::empty()),
        _ => (in_state(state), Mask::STATE | Mask::ACCESS_FLAGS),
    }
}

/// A program's `ibv_modify_qp`.
pub unsafe fn modify(device: &dyn Context, qp: QpHandle, attr: &QpAttr, mask: Mask) -> Result<()> {
    let state = mask.contains(Mask::STATE).then_some(attr.qp_state);
    // SAFETY: the caller's promise.
    unsafe {
        match state {
            Some(QpState::ERR) => device.modify_qp(qp, attr, Mask::STATE),
            Some(QpState::RESET) => {
                end_connection(device, qp);
                device.modify_qp(qp, attr, Mask::STATE)?;
                make_idle(device, qp)
            }
            None | Some(QpState::INIT | QpState::RTR) if !mask.contains(Mask::AV) => Ok(()),
            _ => Err(Error::invalid(
                "on iWARP only the connection manager connects a queue pair",
            )),
        }
    }
}

/// The device ends the connection of a queue pair that enters ERR.
pub unsafe fn end_connection(device: &dyn Context, qp: QpHandle) {
    // SAFETY: the caller's promise. It fails only for an object of the parent of a fork.
    let _ = unsafe { device.modify_qp(qp, &in_state(QpState::ERR), Mask::STATE) };
}

/// Moves an idle queue pair to RTS along the route of the endpoint that made `offer`.
pub unsafe fn connect(
    device: &dyn Context,
    id: CmId,
    qp: QpHandle,
    offer: &ConnParam,
) -> Result<()> {
    let manager = device.connection_manager()?;
    [QpState::RTR, QpState::RTS]
        .into_iter()
        .try_for_each(|state| {
            // SAFETY: the caller's promise.
            unsafe {
                let (mut attr, mask) = manager.init_qp_attr(id, state)?;
                attr.max_dest_rd_atomic = offer.responder_resources;
                attr.max_rd_atomic = attr.max_rd_atomic.min(offer.initiator_depth);
                device.modify_qp(qp, &attr, mask)
            }
        })
}

/// Has a queue pair in RTS keep its requests until the device moves it back.
pub unsafe fn hold(device: &dyn Context, qp: QpHandle) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { device.modify_qp(qp, &in_state(QpState::SQD), Mask::STATE) }
}
