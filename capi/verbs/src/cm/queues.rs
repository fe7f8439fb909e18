//! The queue pair, completion queues and shared receive queue that are made on an id.

use std::cell::Cell;
use std::ffi::c_int;

use provider::abi::objects::{self, CompChannel, QpInitAttr, SrqInitAttr};
use provider::abi::{QpAttr, QpAttrMask, QpState};
use provider::cm::ConnParam;
use provider::{Error, Result};

use super::id::Id;
use crate::call::{Arg, field, or_errno, or_minus_one};
use crate::ibv::channel::{self, Channel};
use crate::ibv::cq::{self, Cq};
use crate::ibv::pd::Pd;
use crate::ibv::qp::{self, Qp, SendOps};
use crate::ibv::qp_ex::Extensions;
use crate::ibv::srq::{self, Srq};
use crate::object::{Kind, Object};

/// The fields in which an id keeps a completion queue that was made for it, and its channel.
type Completions<'a> = (&'a Cell<*mut objects::Cq>, &'a Cell<*mut CompChannel>);

/// The id's queue pair, which may be null.
pub fn qp_of(id: &Id) -> Arg<Object<Qp>> {
    let qp = field!(id, qp).get();
    // SAFETY: the program leaves the field null or naming a live queue pair.
    unsafe { Object::behind(qp) }
}

pub fn qp_attributes(id: &Id, state: QpState) -> Result<(QpAttr, QpAttrMask)> {
    // SAFETY: the id is live.
    id.call(|cm, id| unsafe { cm.init_qp_attr(id, state) })
}

/// Moves the id's queue pair, if it has one, to RTS. An `offer` overrides the peer's depths.
pub fn move_qp_to_rts(id: &Id, offer: Option<&ConnParam>) -> Result<()> {
    let qp = qp_of(id);
    let Some(qp) = qp.optional() else {
        return Ok(());
    };
    for state in [QpState::INIT, QpState::RTR, QpState::RTS] {
        let (mut attr, mask) = qp_attributes(id, state)?;
        if let Some(offer) = offer {
            attr.max_dest_rd_atomic = offer.responder_resources;
            attr.max_rd_atomic = offer.initiator_depth;
            attr.min_rnr_timer = offer.min_rnr_timer();
        }
        qp.modify(&attr, mask)?;
    }
    Ok(())
}

/// Moves the id's queue pair, if it has one, to ERR.
pub fn move_qp_to_error(id: &Id) -> Result<()> {
    let stop = |qp| move_to(qp, QpState::ERR, QpAttrMask::empty());
    qp_of(id).optional().map_or(Ok(()), stop)
}

/// The domain for a new queue: `given`, or else the id's.
fn domain(id: &Id, given: &Arg<Object<Pd>>) -> Result<Arg<Object<Pd>>> {
    if field!(id, verbs).get().is_null() {
        return Err(Error::invalid(
            "the id has no device until it is bound or resolved",
        ));
    }
    if let Some(pd) = given.optional() {
        pd.within(id.context())?;
    }
    let own = field!(id, pd).get();
    let pd = given.optional().map_or(own, Object::pointer);
    // SAFETY: the program names only live domains, and the manager's own is never destroyed.
    Ok(unsafe { Object::behind(pd) })
}

/// Makes the id's queue pair, with the queues that `attr` lacks, and completes `attr`.
pub fn create_qp(
    id: &Id,
    pd: &Arg<Object<Pd>>,
    attr: &mut QpInitAttr,
    send_ops: Option<SendOps>,
) -> Result<()> {
    if qp_of(id).optional().is_some() {
        return Err(Error::invalid("the id has a queue pair already"));
    }
    let pd = domain(id, pd)?;
    let mut create = || {
        if attr.send_cq.is_null() {
            attr.send_cq = create_cq(id, sends(id), attr.cap.max_send_wr)?;
        }
        if attr.recv_cq.is_null() {
            attr.recv_cq = create_cq(id, receives(id), attr.cap.max_recv_wr)?;
        }
        if attr.srq.is_null() {
            attr.srq = field!(id, srq).get();
        }
        // SAFETY: the program may name only live queues.
        let qp = unsafe { qp::create(pd.get("pd")?, attr, send_ops)? };
        field!(id, qp).set(qp.pointer());
        let (init, mask) = qp_attributes(id, QpState::INIT)?;
        qp.modify(&init, mask)?;
        if id.is_datagram() {
            move_to(&qp, QpState::RTR, QpAttrMask::empty())?;
            move_to(&qp, QpState::RTS, QpAttrMask::SQ_PSN)?;
        }
        field!(id, pd).set(pd.raw().cast());
        Ok(())
    };
    create().or_else(|error| destroy_qp(id).and(Err(error)))
}

fn sends(id: &Id) -> Completions<'_> {
    (field!(id, send_cq), field!(id, send_cq_channel))
}

fn receives(id: &Id) -> Completions<'_> {
    (field!(id, recv_cq), field!(id, recv_cq_channel))
}

fn create_cq(id: &Id, kept: Completions, entries: u32) -> Result<*mut objects::Cq> {
    let context = id.context();
    let channel = channel::create(context)?;
    kept.1.set(channel.pointer());
    let cq = cq::create(
        context,
        entries.max(1),
        id.pointer().cast(),
        Some(&channel),
        0,
    )?;
    kept.0.set(cq.pointer());
    Ok(cq.pointer())
}

pub fn destroy_qp(id: &Id) -> Result<()> {
    destroy_kept::<Qp, _>(field!(id, qp))?;
    for (cq, channel) in [sends(id), receives(id)] {
        destroy_kept::<Cq, _>(cq)?;
        destroy_kept::<Channel, _>(channel)?;
    }
    Ok(())
}

pub fn destroy_srq(id: &Id) -> Result<()> {
    destroy_kept::<Srq, _>(field!(id, srq))
}

fn create_srq(id: &Id, pd: &Arg<Object<Pd>>, attr: &Arg<SrqInitAttr>) -> Result<()> {
    if !field!(id, srq).get().is_null() {
        return Err(Error::invalid("the id has a shared receive queue already"));
    }
    let pd = domain(id, pd)?;
    field!(id, srq).set(srq::create(pd.get("pd")?, attr)?.pointer());
    field!(id, pd).set(pd.raw().cast());
    Ok(())
}

/// Changes state, with zero for each of the attributes in `others`.
fn move_to(qp: &Object<Qp>, qp_state: QpState, others: QpAttrMask) -> Result<()> {
    let attr = QpAttr {
        qp_state,
        ..Default::default()
    };
    qp.modify(&attr, QpAttrMask::STATE | others)
}

/// Destroys the object, if any, that a field of an id names, and clears the field.
fn destroy_kept<K: Kind, T>(kept: &Cell<*mut T>) -> Result<()> {
    if !kept.get().is_null() {
        // SAFETY: the field names a live object of its kind.
        Object::<K>::destroy(unsafe { Object::behind(kept.get()) })?;
        kept.take();
    }
    Ok(())
}

/// Makes the queue pair that the program's `attr` asks for.
fn create_qp_from(
    id: &Id,
    pd: &Arg<Object<Pd>>,
    attr: &Arg<QpInitAttr>,
    send_ops: Option<SendOps>,
) -> Result<()> {
    let mut init = *attr.get("qp_init_attr")?;
    create_qp(id, pd, &mut init, send_ops)?;
    qp::report_sizes(attr, init.cap);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_qp(id: Arg<Id>, pd: Arg<Object<Pd>>, attr: Arg<QpInitAttr>) -> c_int {
    or_minus_one("rdma_create_qp", || {
        create_qp_from(id.get("id")?, &pd, &attr, None)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_qp_ex(id: Arg<Id>, attr: Arg<QpInitAttr>) -> c_int {
    or_minus_one("rdma_create_qp_ex", || {
        // SAFETY: the call takes the extended struct.
        let Extensions { pd, send_ops } = unsafe { Extensions::read(&attr)? };
        create_qp_from(id.get("id")?, &pd, &attr, send_ops)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_qp(id: Arg<Id>) {
    or_errno("rdma_destroy_qp", || destroy_qp(id.get("id")?));
}

#[unsafe(no_mangle)]
extern "C" fn rdma_init_qp_attr(id: Arg<Id>, attr: Arg<QpAttr>, mask: Arg<QpAttrMask>) -> c_int {
    or_minus_one("rdma_init_qp_attr", || {
        let found = qp_attributes(id.get("id")?, attr.get("qp_attr")?.qp_state)?;
        mask.output("qp_attr_mask")?.set(found.1);
        attr.set_if_given(found.0);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_srq(id: Arg<Id>, pd: Arg<Object<Pd>>, attr: Arg<SrqInitAttr>) -> c_int {
    or_minus_one("rdma_create_srq", || create_srq(id.get("id")?, &pd, &attr))
}

/// `struct ibv_srq_init_attr_ex`, up to the fields that the device can honour.
#[repr(C)]
struct SrqInitAttrEx {
    srq_context: usize,
    attr: provider::abi::SrqAttr,
    comp_mask: u32,
    srq_type: u32,
    pd: *mut objects::Pd,
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_srq_ex(id: Arg<Id>, attr: Arg<SrqInitAttrEx>) -> c_int {
    const HAS_TYPE: u32 = 1;
    const HAS_PD: u32 = 2;
    or_minus_one("rdma_create_srq_ex", || {
        let given = attr.get("attr")?;
        let mask = given.comp_mask;
        if mask & !(HAS_TYPE | HAS_PD) != 0 || mask & HAS_TYPE != 0 && given.srq_type != 0 {
            return Err(Error::unsupported("there is no XRC or tag matching"));
        }
        let pd = (mask & HAS_PD != 0).then_some(given.pd);
        // SAFETY: the domain is null or live, and the struct starts as the plain one does.
        let (pd, attr) = unsafe {
            (
                Object::behind(pd.unwrap_or_default()),
                Arg::new(attr.raw().cast()),
            )
        };
        create_srq(id.get("id")?, &pd, &attr)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_srq(id: Arg<Id>) {
    or_errno("rdma_destroy_srq", || destroy_srq(id.get("id")?));
}
