//! Memory regions.

use std::ffi::c_int;
use std::sync::Mutex;

use provider::abi::{self, Access};
use provider::{Error, MrHandle, PdHandle, Result};

use super::pd::Pd;
use crate::call::{Arg, field, lock, or_null, or_value};
use crate::object::{Object, kind};

pub struct Mr {
    handle: MrHandle,
    /// What re-registration keeps unless it is told otherwise.
    registration: Mutex<Registration>,
}
kind!(Mr, "memory region", abi::Mr, dereg_mr);

#[derive(Clone, Copy)]
struct Registration {
    pd: PdHandle,
    iova: u64,
    access: Access,
}

/// # Safety
///
/// As for [`provider::Context::reg_mr`].
unsafe fn register(
    pd: &Object<Pd>,
    memory: *mut u8,
    len: usize,
    iova: u64,
    access: Access,
) -> Result<*mut abi::Mr> {
    let region = Object::create(&pd.context, |_| {
        // SAFETY: the domain is live, and the caller answers for the memory.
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
        let registration = Mutex::new(Registration { pd, iova, access });
        Ok((
            public,
            Mr {
                handle,
                registration,
            },
        ))
    })?;
    Ok(region.pointer())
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
        // SAFETY: the program answers for its memory.
        unsafe { register(pd.get("pd")?, memory, len, iova, access) }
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
        let mut registration = lock(&self.registration);
        let old_range = (field!(self, addr).get().cast(), field!(self, length).get());
        let (memory, len) = changes.range.unwrap_or(old_range);
        let pd = new_pd.map_or(registration.pd, |pd| pd.handle);
        let iova = changes.range.map_or(registration.iova, |_| memory as u64);
        let access = changes.access.unwrap_or(registration.access);
        let device = self.context.instance;
        // SAFETY: the region and domain are live, and the caller answers for the memory.
        unsafe { device.reregister(self.handle, pd, memory, len, iova, access)? };
        *registration = Registration { pd, iova, access };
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
