//! What every object made on a context has in common: a C struct in front, a place among the
//! context's children, and one way to be destroyed.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::ops::Deref;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use provider::{Error, PostError, Result};

use crate::call::{Arg, or_errno};
use crate::context::{Child, Context, DestroyOrder};
use crate::wait::Unacknowledged;

/// The private part of one kind of object.
pub trait Kind: Sized + Send + Sync + 'static {
    /// The struct that the program sees.
    type Public;
    const NAME: &str;
    const DESTROY_ORDER: DestroyOrder;

    /// Destroys the device's object.
    ///
    /// # Safety
    ///
    /// It must not have been destroyed.
    unsafe fn release(object: &Object<Self>) -> Result<()>;
}

/// The program's pointer to the C struct is a pointer to this. Its context owns it.
#[repr(C)]
pub struct Object<K: Kind> {
    public: UnsafeCell<K::Public>,
    private: K,
    pub context: Arc<Context>,
    pub token: u64,
    pub events: Unacknowledged,
}

// SAFETY: `public` is reached only as the manual pages allow; the rest is `Send` and `Sync`.
unsafe impl<K: Kind> Send for Object<K> {}
// SAFETY: as for `Send`.
unsafe impl<K: Kind> Sync for Object<K> {}

impl<K: Kind> Object<K> {
    /// Adds to `context` the object that `make` makes, given its token.
    pub fn create(
        context: &Context,
        make: impl FnOnce(u64) -> Result<(K::Public, K)>,
    ) -> Result<Arc<Self>> {
        static NEXT_TOKEN: AtomicU64 = AtomicU64::new(1);
        let token = NEXT_TOKEN.fetch_add(1, Ordering::Relaxed);
        let (public, private) = make(token)?;
        let object = Arc::new(Self {
            public: UnsafeCell::new(public),
            private,
            context: context.share(),
            token,
            events: Unacknowledged::default(),
        });
        context.children().insert(token, object.clone());
        Ok(object)
    }

    /// The object behind a pointer in one of the program's structs.
    ///
    /// # Safety
    ///
    /// `pointer` must be null, or name a live object of this kind.
    pub unsafe fn behind<T>(pointer: *mut T) -> Arg<Self> {
        // SAFETY: the caller's promise.
        unsafe { Arg::new(pointer.cast()) }
    }

    pub fn public(&self) -> *mut K::Public {
        self.public.get()
    }

    /// The pointer that the program knows it by, as the C struct or one that it starts with.
    pub fn pointer<T>(&self) -> *mut T {
        ptr::from_ref(self).cast_mut().cast()
    }

    #[inline]
    pub fn device(&self) -> &dyn provider::Context {
        &*self.context.device
    }

    /// Itself, if it belongs to `context`. A card knows an object only in the context that made it.
    pub fn within(&self, context: &Context) -> Result<&Self> {
        if ptr::eq(&*self.context, context) {
            return Ok(self);
        }
        let reason = format!("the {} belongs to another context", K::NAME);
        Err(Error::invalid(reason))
    }

    /// Destroys and frees an object, once the program has acknowledged its events.
    pub fn destroy(object: Arg<Self>) -> Result<()> {
        let live = object.get(K::NAME)?;
        if live.context.is_inherited() {
            return Ok(());
        }
        // Under this lock no asynchronous event is being taken, so none can name the object afterwards.
        let mut children = live.context.children();
        // SAFETY: the program may name only live objects.
        unsafe { live.release()? };
        let last_reference = children.remove(&live.token);
        drop(children);
        live.events.wait(K::NAME);
        drop(last_reference);
        Ok(())
    }

    /// [`Self::destroy`], as the entry point `call`.
    pub fn destroy_for(call: &str, object: Arg<Self>) -> c_int {
        or_errno(call, || Self::destroy(object))
    }
}

impl<K: Kind> Deref for Object<K> {
    type Target = K;

    fn deref(&self) -> &K {
        &self.private
    }
}

impl<K: Kind> Child for Object<K> {
    fn destroy_order(&self) -> DestroyOrder {
        K::DESTROY_ORDER
    }

    fn take_event(&self) -> *mut c_void {
        self.events.add();
        self.pointer()
    }

    unsafe fn release(&self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { K::release(self) }
    }
}

/// Runs a call that posts the list at `first`, and stores where the list was cut short.
#[inline]
pub fn post<Queue: Kind, Request>(
    call: &str,
    queue: &Arg<Object<Queue>>,
    first: *const Request,
    refused: &Arg<*const Request>,
    work: impl FnOnce(&Object<Queue>) -> std::result::Result<(), PostError<Request>>,
) -> c_int {
    let mut first_refused = first;
    let errno = or_errno(call, || {
        work(queue.get(Queue::NAME)?).map_err(|cut| {
            first_refused = cut.first_refused;
            cut.error
        })
    });
    if errno != 0 {
        refused.set_if_given(first_refused);
    }
    errno
}

/// Implements [`Kind`] for a struct whose `handle` one method of the device destroys.
macro_rules! kind {
    ($kind:ident, $name:literal, $public:ty, $release:ident) => {
        impl $crate::object::Kind for $kind {
            type Public = $public;
            const NAME: &str = $name;
            const DESTROY_ORDER: $crate::context::DestroyOrder =
                $crate::context::DestroyOrder::$kind;

            unsafe fn release(object: &$crate::object::Object<Self>) -> provider::Result<()> {
                // SAFETY: the caller's promise.
                unsafe { object.device().$release(object.handle) }
            }
        }
    };
}
pub(crate) use kind;
