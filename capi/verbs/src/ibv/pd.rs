//! Protection domains.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use provider::abi::objects;
use provider::{PdHandle, Result};

use crate::call::{Arg, or_null};
use crate::context::{Context, ContextArg};
use crate::object::{Object, kind};

pub struct Pd {
    pub handle: PdHandle,
    /// Whether a UD queue pair has been made in it.
    pub has_datagram_qp: AtomicBool,
}
kind!(Pd, "protection domain", objects::Pd, dealloc_pd);

pub fn create(context: &Context) -> Result<Arc<Object<Pd>>> {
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
    or_null("ibv_alloc_pd", || Ok(create(context.get()?)?.pointer()))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dealloc_pd(pd: Arg<Object<Pd>>) -> c_int {
    Object::destroy_for("ibv_dealloc_pd", pd)
}
