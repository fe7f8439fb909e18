//! An open device: its table of inlined calls, and the objects made on it.

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::mem::{self, offset_of};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use provider::abi::objects::{self, ABI_IS_EXTENDED, ContextOps, Slot, VerbsContext};
use provider::{Error, Result};

use super::object::Child;
use super::{cq, cq_ex, device, memory, qp, qp_ex, query, srq};
use crate::call::{Arg, lock, null, or_minus_one, or_null};
use crate::instance::Instance;
use crate::unsupported;

/// Completion vectors mean nothing here, but programs expect to spread their queues over some.
pub const COMPLETION_VECTORS: u32 = 16;

/// A context's live objects, by the token that names them in events.
pub type Children = BTreeMap<u64, Arc<dyn Child>>;

#[repr(C)]
pub struct Context {
    public: UnsafeCell<VerbsContext>,
    pub device: Box<dyn provider::Context>,
    pub instance: &'static Instance,
    this: Weak<Self>,
    children: Mutex<Children>,
}

// SAFETY: `public` is not written after it is made, and the rest is `Send` and `Sync`.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

impl Context {
    pub fn open(instance: &'static Instance) -> Result<Arc<Self>> {
        let device = instance.device.context()?;
        let public = UnsafeCell::new(public_part(device.async_fd()));
        Ok(Arc::new_cyclic(|this| Self {
            public,
            device,
            instance,
            this: this.clone(),
            children: Mutex::default(),
        }))
    }

    /// The `struct ibv_context`, which is the tail of the public part.
    pub fn public(&self) -> *mut objects::Context {
        let whole = self.this.as_ptr().cast_mut();
        whole.wrapping_byte_add(CONTEXT_OFFSET).cast()
    }

    pub fn share(&self) -> Arc<Self> {
        self.this.upgrade().expect("a borrowed context is alive")
    }

    pub fn children(&self) -> MutexGuard<'_, Children> {
        lock(&self.children)
    }

    /// Whether it was opened by the process that this one was forked from.
    pub fn is_inherited(&self) -> bool {
        self.instance.device.is_inherited()
    }

    /// Destroys what the program left, as the kernel does when a context closes, so that no peer
    /// reaches memory that the program goes on to free.
    fn destroy_children(&self) {
        let mut children = Vec::from_iter(mem::take(&mut *self.children()).into_values());
        children.sort_by_key(|child| child.rank());
        for child in children {
            // SAFETY: it was among the live objects, and no longer is.
            if let Err(error) = unsafe { child.release() } {
                log::warn!("ibv_close_device leaves an object behind: {error}");
            }
        }
    }
}

const CONTEXT_OFFSET: usize = offset_of!(VerbsContext, context);

/// A `struct ibv_context *` from the program, under the contract of [`Arg`].
#[repr(transparent)]
pub struct ContextArg(*mut objects::Context);

impl ContextArg {
    pub fn get(&self) -> Result<&Context> {
        if self.0.is_null() {
            return Err(null("context"));
        }
        // SAFETY: the pointer came from `Context::public`.
        Ok(unsafe { &*self.whole() })
    }

    fn whole(&self) -> *const Context {
        self.0.wrapping_byte_sub(CONTEXT_OFFSET).cast()
    }
}

#[allow(clippy::missing_transmute_annotations, reason = "the slots give them")]
fn public_part(async_fd: c_int) -> VerbsContext {
    macro_rules! typed {
        ($function:path) => {
            // SAFETY: the function has the slot's signature, but for `Arg`s in place of pointers.
            Some(unsafe { mem::transmute($function as Slot) })
        };
    }
    let ops = ContextOps {
        compat_query_device: query::ibv_query_device as Slot,
        compat_query_port: query::ibv_query_port as Slot,
        alloc_mw: typed!(memory::alloc_mw),
        bind_mw: typed!(memory::bind_mw),
        dealloc_mw: typed!(memory::dealloc_mw),
        poll_cq: typed!(cq::poll_cq),
        req_notify_cq: typed!(cq::req_notify_cq),
        post_srq_recv: typed!(srq::post_srq_recv),
        post_send: typed!(qp::post_send),
        post_recv: typed!(qp::post_recv),
        ..Default::default()
    };
    let mut verbs = VerbsContext {
        query_port: typed!(query::query_port),
        query_device_ex: query::query_device_ex as Slot,
        create_cq_ex: cq_ex::create_cq_ex as Slot,
        create_qp_ex: qp_ex::create_qp_ex as Slot,
        sz: size_of::<VerbsContext>(),
        context: objects::Context {
            device: device::soft0(),
            ops,
            cmd_fd: async_fd, // Nothing reads it, but programs duplicate it.
            async_fd,
            num_comp_vectors: COMPLETION_VECTORS as c_int,
            abi_compat: ABI_IS_EXTENDED,
            ..Default::default()
        },
        ..Default::default()
    };
    unsupported::fill_slots(&mut verbs);
    verbs
}

#[unsafe(no_mangle)]
extern "C" fn ibv_open_device(device: Arg<objects::Device>) -> *mut objects::Context {
    or_null("ibv_open_device", || {
        if device.raw() != device::soft0() {
            let reason = "the device did not come from ibv_get_device_list";
            return Err(Error::new(libc::ENODEV, reason));
        }
        let context = Context::open(Instance::get()?)?;
        let public = context.public();
        mem::forget(context); // The program's reference, which `ibv_close_device` drops.
        Ok(public)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_close_device(handle: ContextArg) -> c_int {
    or_minus_one("ibv_close_device", || {
        let context = handle.get()?;
        let manager = context.instance.manager.get();
        if manager.is_some_and(|manager| manager.context.public() == handle.0) {
            return Err(Error::invalid("the context belongs to librdmacm"));
        }
        if !context.is_inherited() {
            context.destroy_children();
            // SAFETY: this is the reference that `ibv_open_device` gave to the program.
            drop(unsafe { Arc::from_raw(handle.whole()) });
        }
        Ok(())
    })
}
