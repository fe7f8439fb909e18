//! Queue pairs.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use provider::abi::objects::{self, QpInitAttr, Slot};
use provider::abi::{
    Gid, QpAttr, QpAttrMask, QpCap, QpState, QpType, RecvWr, SendFlags, SendWr, WrOpcode,
};
use provider::{QpHandle, QpInit, Result};

use super::batch::{Batch, Operations};
use super::cq::Cq;
use super::pd::Pd;
use super::section::Section;
use super::srq::Srq;
use crate::call::{Arg, field, or_errno, or_null};
use crate::object::{Object, kind, post};

/// `struct ibv_qp_ex`. Every queue pair is one, since it starts with `struct ibv_qp`.
#[derive(Default)]
#[repr(C)]
pub struct QpEx {
    pub base: objects::Qp,
    comp_mask: u64,
    pub wr_id: u64,
    pub wr_flags: SendFlags,
    calls: [Slot; 22],
}

/// What a queue pair needs to take the `ibv_wr_*` calls.
#[derive(Clone, Copy)]
pub struct SendOps {
    pub allowed: Operations,
    pub calls: [Slot; 22],
}

pub struct Qp {
    pub handle: QpHandle,
    signal_all: bool,
    /// The requests since `ibv_wr_start`, if it was made for those calls.
    pub batch: Option<Section<Batch>>,
}
kind!(Qp, "queue pair", QpEx, destroy_qp);

/// Makes a queue pair, and writes the sizes that it got back to `attr`.
///
/// # Safety
///
/// The queues that `attr` names must be null or live.
pub unsafe fn create(
    pd: &Object<Pd>,
    attr: &mut QpInitAttr,
    send_ops: Option<SendOps>,
) -> Result<Arc<Object<Qp>>> {
    let context = &*pd.context;
    // SAFETY: the caller's promise.
    let (send_cq, recv_cq, srq) = unsafe {
        let cq = Object::<Cq>::behind;
        let srq = Object::<Srq>::behind(attr.srq);
        (cq(attr.send_cq), cq(attr.recv_cq), srq)
    };
    let srq = srq.optional().map(|srq| srq.within(context)).transpose()?;
    Object::create(context, |token| {
        let mut init = QpInit {
            qp_type: attr.qp_type,
            send_cq: send_cq.get("send_cq")?.within(context)?.handle,
            recv_cq: recv_cq.get("recv_cq")?.within(context)?.handle,
            srq: srq.map(|srq| srq.handle),
            cap: attr.cap,
            signal_all: attr.sq_sig_all != 0,
            token,
        };
        // SAFETY: the domain and the queues are live.
        let (handle, qp_num) = unsafe { context.device.create_qp(pd.handle, &mut init)? };
        attr.cap = init.cap;
        if init.qp_type == QpType::UD {
            pd.has_datagram_qp.store(true, Ordering::Relaxed);
        }
        let base = objects::Qp {
            context: context.public(),
            qp_context: attr.qp_context,
            pd: pd.pointer(),
            send_cq: attr.send_cq,
            recv_cq: attr.recv_cq,
            srq: attr.srq,
            handle: token as u32,
            qp_num,
            state: QpState::RESET,
            qp_type: attr.qp_type,
            ..Default::default()
        };
        let public = QpEx {
            base,
            calls: send_ops.map(|ops| ops.calls).unwrap_or_default(),
            ..QpEx::default()
        };
        let batch = send_ops.map(|ops| Batch::new(ops.allowed, init.qp_type, init.cap));
        let private = Qp {
            handle,
            signal_all: init.signal_all,
            batch: batch.map(Section::new),
        };
        Ok((public, private))
    })
}

impl Object<Qp> {
    pub fn modify(&self, attr: &QpAttr, mask: QpAttrMask) -> Result<()> {
        // SAFETY: the queue pair is live.
        unsafe { self.device().modify_qp(self.handle, attr, mask)? };
        if mask.contains(QpAttrMask::STATE) {
            field!(self, base.state).set(attr.qp_state);
        }
        Ok(())
    }

    pub fn attach(&self, group: &Gid, lid: u16) -> Result<()> {
        // SAFETY: the queue pair is live.
        unsafe { self.device().attach_mcast(self.handle, group, lid) }
    }

    pub fn detach(&self, group: &Gid, lid: u16) -> Result<()> {
        // SAFETY: the queue pair is live.
        unsafe { self.device().detach_mcast(self.handle, group, lid) }
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_qp(pd: Arg<Object<Pd>>, attr: Arg<QpInitAttr>) -> *mut objects::Qp {
    or_null("ibv_create_qp", || {
        let mut init = *attr.get("qp_init_attr")?;
        // SAFETY: the program may name only live queues.
        let qp = unsafe { create(pd.get("pd")?, &mut init, None)? };
        report_sizes(&attr, init.cap);
        Ok(qp.pointer())
    })
}

/// Stores the sizes alone: the extended struct keeps a field in this one's padding.
pub fn report_sizes(attr: &Arg<QpInitAttr>, cap: QpCap) {
    if attr.optional().is_some() {
        // SAFETY: the pointer is not null, so it is valid.
        unsafe { (*attr.raw()).cap = cap };
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_modify_qp(qp: Arg<Object<Qp>>, attr: Arg<QpAttr>, mask: QpAttrMask) -> c_int {
    or_errno("ibv_modify_qp", || {
        qp.get("qp")?.modify(attr.get("attr")?, mask)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_qp(
    qp: Arg<Object<Qp>>,
    attr: Arg<QpAttr>,
    mask: QpAttrMask,
    init_attr: Arg<QpInitAttr>,
) -> c_int {
    or_errno("ibv_query_qp", || {
        let (qp, attr) = (qp.get("qp")?, attr.output("attr")?);
        // SAFETY: the queue pair is live.
        let found = unsafe { qp.device().query_qp(qp.handle)? };
        if mask.contains(QpAttrMask::STATE) {
            field!(qp, base.state).set(found.qp_state);
        }
        attr.set(found);
        init_attr.set_if_given(QpInitAttr {
            qp_context: field!(qp, base.qp_context).get(),
            send_cq: field!(qp, base.send_cq).get(),
            recv_cq: field!(qp, base.recv_cq).get(),
            srq: field!(qp, base.srq).get(),
            cap: found.cap,
            qp_type: field!(qp, base.qp_type).get(),
            sq_sig_all: qp.signal_all.into(),
        });
        Ok(())
    })
}

/// The device does not promise that every byte of a message lands after the one before it: only a
/// WRITE's last word lands last. It gives the answer of a card that it acts as.
#[unsafe(no_mangle)]
extern "C" fn ibv_query_qp_data_in_order(qp: Arg<Object<Qp>>, op: WrOpcode, _flags: u32) -> c_int {
    let is_in_order = |qp: &Object<Qp>| {
        qp.context.instance.acts_as_card()
            && qp
                .device()
                .features()
                .contains(provider::Features::WRITE_IN_ORDER)
    };
    (op == WrOpcode::RDMA_WRITE && qp.optional().is_some_and(is_in_order)).into()
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_qp(qp: Arg<Object<Qp>>) -> c_int {
    Object::destroy_for("ibv_destroy_qp", qp)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_attach_mcast(qp: Arg<Object<Qp>>, group: Arg<Gid>, lid: u16) -> c_int {
    or_errno("ibv_attach_mcast", || {
        qp.get("qp")?.attach(group.get("gid")?, lid)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_detach_mcast(qp: Arg<Object<Qp>>, group: Arg<Gid>, lid: u16) -> c_int {
    or_errno("ibv_detach_mcast", || {
        qp.get("qp")?.detach(group.get("gid")?, lid)
    })
}

pub unsafe extern "C" fn post_send(
    qp: Arg<Object<Qp>>,
    first: *const SendWr,
    refused: Arg<*const SendWr>,
) -> c_int {
    post("ibv_post_send", &qp, first, &refused, |qp| {
        // SAFETY: the queue pair is live, and the program answers for its requests.
        unsafe { qp.device().post_send(qp.handle, first) }
    })
}

pub unsafe extern "C" fn post_recv(
    qp: Arg<Object<Qp>>,
    first: *const RecvWr,
    refused: Arg<*const RecvWr>,
) -> c_int {
    post("ibv_post_recv", &qp, first, &refused, |qp| {
        // SAFETY: the queue pair is live, and the program answers for its requests.
        unsafe { qp.device().post_recv(qp.handle, first) }
    })
}
