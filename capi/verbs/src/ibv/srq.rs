//! Shared receive queues.

use std::ffi::c_int;
use std::sync::Arc;

use provider::abi::objects::{self, SrqInitAttr};
use provider::abi::{RecvWr, SrqAttr, SrqAttrMask};
use provider::{Result, SrqHandle};

use super::pd::Pd;
use crate::call::{Arg, or_errno, or_null};
use crate::object::{Object, kind, post};

pub struct Srq {
    pub handle: SrqHandle,
}
kind!(Srq, "shared receive queue", objects::Srq, destroy_srq);

/// Makes a queue, and writes the sizes that it got back to `attr`.
pub fn create(pd: &Object<Pd>, attr: &Arg<SrqInitAttr>) -> Result<Arc<Object<Srq>>> {
    let mut init = *attr.get("srq_init_attr")?;
    Object::create(&pd.context, |token| {
        // SAFETY: the domain is live.
        let handle = unsafe { pd.device().create_srq(pd.handle, &mut init.attr, token)? };
        // SAFETY: the pointer is not null. The extended struct keeps a field in this one's padding,
        // so the sizes alone are stored.
        unsafe { (*attr.raw()).attr = init.attr };
        let public = objects::Srq {
            context: pd.context.public(),
            srq_context: init.srq_context,
            pd: pd.pointer(),
            handle: token as u32,
            ..Default::default()
        };
        Ok((public, Srq { handle }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_srq(pd: Arg<Object<Pd>>, attr: Arg<SrqInitAttr>) -> *mut objects::Srq {
    or_null("ibv_create_srq", || {
        Ok(create(pd.get("pd")?, &attr)?.pointer())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_modify_srq(
    srq: Arg<Object<Srq>>,
    attr: Arg<SrqAttr>,
    mask: SrqAttrMask,
) -> c_int {
    or_errno("ibv_modify_srq", || {
        let (srq, attr) = (srq.get("srq")?, attr.get("srq_attr")?);
        // SAFETY: the queue is live.
        unsafe { srq.device().modify_srq(srq.handle, attr, mask) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_srq(srq: Arg<Object<Srq>>, attr: Arg<SrqAttr>) -> c_int {
    or_errno("ibv_query_srq", || {
        let (srq, attr) = (srq.get("srq")?, attr.output("srq_attr")?);
        // SAFETY: the queue is live.
        attr.set(unsafe { srq.device().query_srq(srq.handle)? });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_srq(srq: Arg<Object<Srq>>) -> c_int {
    Object::destroy_for("ibv_destroy_srq", srq)
}

pub unsafe extern "C" fn post_srq_recv(
    srq: Arg<Object<Srq>>,
    first: *const RecvWr,
    refused: Arg<*const RecvWr>,
) -> c_int {
    post("ibv_post_srq_recv", &srq, first, &refused, |srq| {
        // SAFETY: the queue is live, and the program answers for its requests.
        unsafe { srq.device().post_srq_recv(srq.handle, first) }
    })
}
