//! Names for a device's objects. A handle owns nothing, and means something only to the
//! [`Context`](crate::Context) that made it.

use std::ptr;

use crate::abi;

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident($target:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        pub struct $name(pub *mut $target);

        // SAFETY: a handle is only a name; whatever follows it is `unsafe`.
        unsafe impl Send for $name {}
        // SAFETY: as for `Send`.
        unsafe impl Sync for $name {}
    )*};
}

macro_rules! opaque_handles {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        handles! { $(#[$doc])* $name(()); }

        impl $name {
            /// The handle of an object that its back end keeps in a table.
            #[inline]
            pub fn from_index(index: usize) -> Self {
                Self(ptr::without_provenance_mut(index))
            }

            /// The inverse of [`Self::from_index`].
            #[inline]
            pub fn index(self) -> usize {
                self.0.addr()
            }
        }
    )*};
}

opaque_handles! {
    /// A protection domain.
    PdHandle;
    /// A completion channel.
    ChannelHandle;
    /// A completion queue.
    CqHandle;
    /// A queue pair.
    QpHandle;
    /// A shared receive queue.
    SrqHandle;
    /// A connection manager's event channel.
    CmChannelHandle;
    /// A connection manager's endpoint: a listener or one end of a connection.
    CmId;
}

// Work requests point at these three, so they have libibverbs' layout on every back end. The
// software device reads only the `handle` field through a request, so a copy serves as well.
handles! {
    /// A memory region. Its keys can be read through the pointer until it is deregistered.
    MrHandle(abi::Mr);
    /// A memory window. Its first key can be read through the pointer until it is deallocated.
    MwHandle(abi::Mw);
    /// An address handle.
    AhHandle(abi::Ah);
}
