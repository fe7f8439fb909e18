//! An open device, which owns the objects that are made on it.

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::mem::{self, offset_of};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use provider::abi::objects::{self, VerbsContext};
use provider::{Error, Result};

use crate::call::{lock, null};
use crate::instance;

/// Completion vectors mean nothing here, but programs expect to spread their queues over some.
pub const COMPLETION_VECTORS: u32 = 16;

/// The kinds of object, each before those that it can depend on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DestroyOrder {
    Qp,
    Ah,
    Mw,
    Mr,
    Srq,
    Cq,
    Channel,
    Pd,
}

/// An object of any kind that was made on a context.
pub trait Child: Send + Sync {
    fn destroy_order(&self) -> DestroyOrder;

    /// Counts an event about the object, and returns the pointer that the event carries.
    fn take_event(&self) -> *mut c_void;

    /// # Safety
    ///
    /// The device's object must not have been destroyed.
    unsafe fn release(&self) -> Result<()>;
}

/// Who opened a context, and so may close it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Program,
    Librdmacm,
}

/// A context's live objects, by the token that names them in events.
pub type Children = BTreeMap<u64, Arc<dyn Child>>;

#[repr(C)]
pub struct Context {
    public: UnsafeCell<VerbsContext>,
    pub device: Box<dyn provider::Context>,
    pub instance: &'static soft_rdma::Device,
    owner: Owner,
    this: Weak<Self>,
    children: Mutex<Children>,
}

// SAFETY: `public` is not written after it is made, and the rest is `Send` and `Sync`.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

impl Context {
    /// Opens the process's device. `public_part` is given the descriptor of asynchronous events.
    pub fn open(owner: Owner, public_part: fn(c_int) -> VerbsContext) -> Result<Arc<Self>> {
        let instance = instance::get()?;
        let device = instance.context()?;
        let public = UnsafeCell::new(public_part(device.async_fd()));
        Ok(Arc::new_cyclic(|this| Self {
            public,
            device,
            instance,
            owner,
            this: this.clone(),
            children: Mutex::default(),
        }))
    }

    /// The `struct ibv_context`, which is the tail of the public part.
    pub fn public(&self) -> *mut objects::Context {
        let whole = self.this.as_ptr().cast_mut();
        whole.wrapping_byte_add(CONTEXT_OFFSET).cast()
    }

    /// Gives a reference to the program.
    pub fn into_public(self: Arc<Self>) -> *mut objects::Context {
        mem::ManuallyDrop::new(self).public()
    }

    pub fn share(&self) -> Arc<Self> {
        self.this.upgrade().expect("a borrowed context is alive")
    }

    pub fn children(&self) -> MutexGuard<'_, Children> {
        lock(&self.children)
    }

    /// Whether it was opened by the process that this one was forked from.
    pub fn is_inherited(&self) -> bool {
        self.instance.is_inherited()
    }

    /// Destroys what the program left, as the kernel does when a context closes, so that no peer
    /// reaches memory that the program goes on to free.
    fn destroy_children(&self) {
        let mut children = Vec::from_iter(mem::take(&mut *self.children()).into_values());
        children.sort_by_key(|child| child.destroy_order());
        for child in children {
            // SAFETY: it was among the live objects, and no longer is.
            if let Err(error) = unsafe { child.release() } {
                log::warn!("ibv_close_device leaves an object behind: {error}");
            }
        }
    }
}

const CONTEXT_OFFSET: usize = offset_of!(VerbsContext, context);

/// A `struct ibv_context *` from the program, under the contract of [`crate::call::Arg`].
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

    /// Drops the program's reference, and everything that it made on the context.
    pub fn close(self) -> Result<()> {
        let context = self.get()?;
        if context.owner == Owner::Librdmacm {
            return Err(Error::invalid("the context belongs to librdmacm"));
        }
        if !context.is_inherited() {
            context.destroy_children();
            // SAFETY: this is the reference that `into_public` gave to the program.
            drop(unsafe { Arc::from_raw(self.whole()) });
        }
        Ok(())
    }

    fn whole(&self) -> *const Context {
        self.0.wrapping_byte_sub(CONTEXT_OFFSET).cast()
    }
}
