//! Protection domains, memory regions and memory windows.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use provider::abi::objects::{self, MwBind};
use provider::abi::{self, Access, MwType};
use provider::{Error, MrHandle, MwHandle, PdHandle, Result};

use super::context::{Context, ContextArg};
use super::object::{Object, kind};
use super::qp::Qp;
use crate::call::{Arg, field, lock, or_errno, or_null, or_value};

pub struct Pd {
    pub handle: PdHandle,
    /// Whether a UD queue pair has been made in it.
    pub has_datagram_qp: AtomicBool,
}
kind!(Pd, "protection domain", objects::Pd, dealloc_pd);

pub struct Mr {
    handle: MrHandle,
    /// What re-registration keeps unless it is told otherwise.
    terms: Mutex<Terms>,
}
kind!(Mr, "memory region", abi::Mr, dereg_mr);

#[derive(Clone, Copy)]
struct Terms {
    pd: PdHandle,
    iova: u64,
    access: Access,
}

pub struct Mw {
    handle: MwHandle,
}
kind!(Mw, "memory window", abi::Mw, dealloc_mw);

pub fn create_pd(context: &Context) -> Result<Arc<Object<Pd>>> {
    Object::create(context, |token| {
        let public = objects::Pd {
            context: context.public(),
            handle: token as u32,
        };
        let handle = context.device.alloc_pd()?;
        let has_datagram_qp = false.into();
        Ok((
            public,
            Pd {
                handle,
                has_datagram_qp,
            },
        ))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_alloc_pd(context: ContextArg) -> *mut objects::Pd {
    or_null("ibv_alloc_pd", || Ok(create_pd(context.get()?)?.pointer()))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dealloc_pd(pd: Arg<Object<Pd>>) -> c_int {
    Object::destroy_for("ibv_dealloc_pd", pd)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr(
    pd: Arg<Object<Pd>>,
    memory: *mut u8,
    len: usize,
    access: Access,
) -> *mut abi::Mr {
    // SAFETY: the two calls have one contract.
    unsafe { ibv_reg_mr_iova2(pd, memory, len, memory as u64, access) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_iova(
    pd: Arg<Object<Pd>>,
    memory: *mut u8,
    len: usize,
    iova: u64,
    access: Access,
) -> *mut abi::Mr {
    // SAFETY: the two calls have one contract.
    unsafe { ibv_reg_mr_iova2(pd, memory, len, iova, access) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_iova2(
    pd: Arg<Object<Pd>>,
    memory: *mut u8,
    len: usize,
    iova: u64,
    access: Access,
) -> *mut abi::Mr {
    or_null("ibv_reg_mr", || {
        let pd = pd.get("pd")?;
        let region = Object::create(&pd.context, |_| {
            // SAFETY: the domain is live, and the program answers for its memory.
            let handle = unsafe { pd.device().reg_mr(pd.handle, memory, len, iova, access)? };
            let public = abi::Mr {
                context: pd.context.public().cast(),
                pd: pd.pointer(),
                addr: memory.cast(),
                length: len,
                // SAFETY: a live region can be read through its handle.
                ..unsafe { *handle.0 }
            };
            let pd = pd.handle;
            let terms = Mutex::new(Terms { pd, iova, access });
            Ok((public, Mr { handle, terms }))
        })?;
        Ok(region.pointer())
    })
}

const CHANGE_TRANSLATION: c_int = 1;
const CHANGE_PD: c_int = 2;
const CHANGE_ACCESS: c_int = 4;
/// `IBV_REREG_MR_ERR_INPUT`, for the arguments that libibverbs refuses by itself.
const REREG_ERR_INPUT: c_int = -1;
/// `IBV_REREG_MR_ERR_CMD`, for what the kernel or the device refuses.
const REREG_ERR_CMD: c_int = -4;

/// What `ibv_rereg_mr` is asked to change.
struct Changes<'a> {
    range: Option<(*mut u8, usize)>,
    pd: Option<&'a Object<Pd>>,
    access: Option<Access>,
}

impl<'a> Changes<'a> {
    fn new(
        flags: c_int,
        pd: &'a Arg<Object<Pd>>,
        (memory, len): (*mut u8, usize),
        access: Access,
    ) -> Result<Self> {
        let has = |flag| flags & flag != 0;
        let mistake = if has(!(CHANGE_TRANSLATION | CHANGE_PD | CHANGE_ACCESS)) {
            "flags has unknown bits"
        } else if has(CHANGE_TRANSLATION) && (memory.is_null() || len == 0) {
            "IBV_REREG_MR_CHANGE_TRANSLATION needs an address and a length"
        } else if !has(CHANGE_ACCESS) && !access.is_empty() {
            "access must be 0 without IBV_REREG_MR_CHANGE_ACCESS"
        } else {
            return Ok(Self {
                range: has(CHANGE_TRANSLATION).then_some((memory, len)),
                pd: has(CHANGE_PD).then(|| pd.get("pd")).transpose()?,
                access: has(CHANGE_ACCESS).then_some(access),
            });
        };
        Err(Error::invalid(mistake))
    }
}

impl Object<Mr> {
    /// # Safety
    ///
    /// As for registering the region's new range.
    unsafe fn reregister(&self, changes: &Changes) -> Result<()> {
        if changes.range.is_none() && changes.pd.is_none() && changes.access.is_none() {
            return Err(Error::invalid("flags asks for no change"));
        }
        let new_pd = changes.pd.map(|pd| pd.within(&self.context)).transpose()?;
        let mut terms = lock(&self.terms);
        let old_range = (field!(self, addr).get().cast(), field!(self, length).get());
        let (memory, len) = changes.range.unwrap_or(old_range);
        let pd = new_pd.map_or(terms.pd, |pd| pd.handle);
        let iova = changes.range.map_or(terms.iova, |_| memory as u64);
        let access = changes.access.unwrap_or(terms.access);
        let device = &self.context.instance.device;
        // SAFETY: the region and domain are live, and the caller answers for the memory.
        unsafe { device.reregister(self.handle, pd, memory, len, iova, access)? };
        *terms = Terms { pd, iova, access };
        field!(self, addr).set(memory.cast());
        field!(self, length).set(len);
        field!(self, pd).update(|old| new_pd.map_or(old, Object::pointer));
        Ok(())
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_rereg_mr(
    mr: Arg<Object<Mr>>,
    flags: c_int,
    pd: Arg<Object<Pd>>,
    memory: *mut u8,
    len: usize,
    access: Access,
) -> c_int {
    or_value("ibv_rereg_mr", REREG_ERR_INPUT, || {
        let (mr, changes) = (
            mr.get("mr")?,
            Changes::new(flags, &pd, (memory, len), access)?,
        );
        // SAFETY: the program answers for its memory.
        let change = || unsafe { mr.reregister(&changes) }.map(|()| 0);
        Ok(or_value("ibv_rereg_mr", REREG_ERR_CMD, change))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dereg_mr(mr: Arg<Object<Mr>>) -> c_int {
    Object::destroy_for("ibv_dereg_mr", mr)
}

pub extern "C" fn alloc_mw(pd: Arg<Object<Pd>>, mw_type: MwType) -> *mut abi::Mw {
    or_null("ibv_alloc_mw", || {
        let pd = pd.get("pd")?;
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
    })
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
