//! Memory windows.

use std::ffi::c_int;

use provider::abi::objects::MwBind;
use provider::abi::{self, MwType};
use provider::{MwHandle, Result};

use super::pd::Pd;
use super::qp::Qp;
use crate::call::{Arg, field, or_errno, or_null};
use crate::object::{Object, kind};

pub struct Mw {
    handle: MwHandle,
}
kind!(Mw, "memory window", abi::Mw, dealloc_mw);

fn create(pd: &Object<Pd>, mw_type: MwType) -> Result<*mut abi::Mw> {
    let window = Object::create(&pd.context, |_| {
        // SAFETY: the domain is live.
        let handle = unsafe { pd.device().alloc_mw(pd.handle, mw_type)? };
        let public = abi::Mw {
            context: pd.context.public().cast(),
            pd: pd.pointer(),
            // SAFETY: a live window can be read through its handle.
            ..unsafe { *handle.0 }
        };
        Ok((public, Mw { handle }))
    })?;
    Ok(window.pointer())
}

pub extern "C" fn alloc_mw(pd: Arg<Object<Pd>>, mw_type: MwType) -> *mut abi::Mw {
    or_null("ibv_alloc_mw", || create(pd.get("pd")?, mw_type))
}

pub extern "C" fn bind_mw(qp: Arg<Object<Qp>>, mw: Arg<Object<Mw>>, bind: Arg<MwBind>) -> c_int {
    or_errno("ibv_bind_mw", || {
        let (qp, mw, bind) = (qp.get("qp")?, mw.get("mw")?, bind.get("mw_bind")?);
        let (id, flags, info) = (bind.wr_id, bind.send_flags, &bind.bind_info);
        // SAFETY: the queue pair, the window and the region in `info` are live.
        let key = unsafe { qp.device().bind_mw(qp.handle, mw.handle, id, flags, info)? };
        field!(mw, rkey).set(key);
        Ok(())
    })
}

pub extern "C" fn dealloc_mw(mw: Arg<Object<Mw>>) -> c_int {
    Object::destroy_for("ibv_dealloc_mw", mw)
}
