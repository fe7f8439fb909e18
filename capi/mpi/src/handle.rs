//! Typed handles, and the arguments that name, create and free objects.

use std::marker::PhantomData;
use std::ops::Deref;

use crate::prelude::*;
use crate::table::{CAPACITY, Shortcuts, Table, is_predefined};
use crate::{environment, notes};

/// A kind of thing that C programs hold handles to. `object!` implements it.
pub trait Object: Sized + Send + Sync + 'static {
    const NULL: c_int;
    /// The error class of a bad handle.
    const CLASS: c_int;
    const NOUN: &'static str;

    fn table() -> &'static Table<Self>;
    fn shortcuts() -> &'static Shortcuts<Self>;
}

/// Gives a type a table of handles: `object!(type, null handle, error class, "noun")`.
macro_rules! object {
    ($type:ty, $null:expr, $class:expr, $noun:literal) => {
        impl $crate::handle::Object for $type {
            const NULL: c_int = $null;
            const CLASS: c_int = $class;
            const NOUN: &'static str = $noun;

            #[inline(always)]
            fn table() -> &'static $crate::table::Table<Self> {
                static TABLE: $crate::table::Table<$type> = $crate::table::Table::new();
                &TABLE
            }

            #[inline(always)]
            fn shortcuts() -> &'static $crate::table::Shortcuts<Self> {
                static SHORTCUTS: $crate::table::Shortcuts<$type> = $crate::table::Shortcuts::new();
                &SHORTCUTS
            }
        }
    };
}

/// A handle that has not been checked, because it may be null or not significant.
#[repr(transparent)]
pub struct Handle<T>(pub c_int, PhantomData<T>);

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T: Object> Handle<T> {
    pub const NULL: Self = Self::new(T::NULL);

    pub const fn new(handle: c_int) -> Self {
        Self(handle, PhantomData)
    }

    /// Gives `object` a handle.
    #[inline(always)]
    pub fn create(object: T) -> Result<Self> {
        let handle = T::table().insert(T::NULL, object);
        handle.map(Self::new).ok_or_else(Self::no_room)
    }

    #[cold]
    fn no_room() -> Error {
        let message = format!("no room for another {} (at most {CAPACITY})", T::NOUN);
        Error::new(MPI_ERR_NO_MEM, message)
    }

    /// Gives `object` the predefined handle `handle`.
    pub fn predefine(handle: c_int, object: T, _: &environment::Starting) {
        // SAFETY: only one thread ever holds a `Starting`, and it names each handle once.
        unsafe { T::table().install(handle, object) };
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0 == T::NULL
    }

    #[inline(always)]
    pub fn get(self) -> Result<Ref<T>> {
        match T::shortcuts().get(T::table(), self.0) {
            Some(object) => Ok(Ref {
                handle: self.0,
                object,
            }),
            None => Err(self.invalid()),
        }
    }

    #[inline]
    pub fn get_or_null(self) -> Result<Option<Ref<T>>> {
        if self.is_null() {
            Ok(None)
        } else {
            self.get().map(Some)
        }
    }

    /// Takes the object out of its table.
    ///
    /// # Safety
    /// No [`Ref`] to it is used afterwards.
    #[inline]
    pub unsafe fn remove(self) -> Result<T> {
        // SAFETY: the standard forbids other threads to use a handle that is being freed.
        unsafe { T::table().remove(self.0) }.ok_or_else(|| self.invalid())
    }

    #[cold]
    fn invalid(self) -> Error {
        let problem = if self.is_null() {
            "the null handle"
        } else {
            "freed, or was never made"
        };
        let message = format!("the {} {:#x} is {problem}", T::NOUN, self.0);
        process()
            .err()
            .unwrap_or_else(|| Error::new(T::CLASS, message))
    }
}

impl<T: Object> Argument for Handle<T> {
    type Raw = c_int;

    #[inline(always)]
    unsafe fn convert(raw: c_int, _: &'static str) -> Result<Self> {
        Ok(Self::new(raw))
    }
}

/// A live object, borrowed for one call.
pub struct Ref<T: 'static> {
    handle: c_int,
    object: &'static T,
}

impl<T> Clone for Ref<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ref<T> {}

impl<T> Ref<T> {
    #[inline(always)]
    pub fn handle(self) -> c_int {
        self.handle
    }

    /// The object, which must not be kept beyond the call.
    #[inline(always)]
    pub fn object(self) -> &'static T {
        self.object
    }
}

impl<T> Deref for Ref<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.object
    }
}

impl<T: Object> Argument for Ref<T> {
    type Raw = c_int;

    #[inline(always)]
    unsafe fn convert(raw: c_int, _: &'static str) -> Result<Self> {
        Handle::new(raw).get()
    }

    unsafe fn culprit(raw: c_int) -> Option<c_int> {
        let has_handler = matches!(T::NULL, MPI_COMM_NULL | MPI_SESSION_NULL | MPI_WIN_NULL);
        (has_handler && is_live::<T>(raw)).then_some(raw)
    }
}

/// Out of line, so that a call that succeeds keeps nothing for it.
#[cold]
#[inline(never)]
fn is_live<T: Object>(handle: c_int) -> bool {
    T::table().get(handle).is_some()
}

/// Where the handle of a new object goes.
pub type New<T> = Out<Handle<T>>;

impl<T: Object> New<T> {
    #[inline]
    pub fn create(&self, object: T) -> Result<Ref<T>> {
        let handle = Handle::create(object)?;
        self.set(handle);
        handle.get()
    }
}

/// A variable holding the handle of an object that the call frees.
pub struct Freed<T: 'static> {
    variable: Out<Handle<T>>,
    object: Ref<T>,
}

impl<T: Object> Freed<T> {
    pub fn object(&self) -> &T {
        &self.object
    }

    /// Runs the delete callbacks of the object's attributes.
    pub fn delete_attributes(&self) -> Result<()> {
        attribute::delete_all(self.object.handle)
    }

    /// Deletes the object's attributes, nulls the variable and returns the object.
    pub fn free(self) -> Result<T> {
        self.delete_attributes()?;
        notes::discard(self.object.handle);
        self.variable.set(Handle::NULL);
        // SAFETY: this call consumes its only `Ref`.
        unsafe { Handle::new(self.object.handle).remove() }
    }

    /// Checks that `variable` holds an object that the program may free.
    pub fn new(variable: Out<Handle<T>>) -> Result<Self> {
        let object = variable.get().get()?;
        if is_predefined(object.handle) {
            return Err(Error::new(
                T::CLASS,
                format!("a predefined {} cannot be freed", T::NOUN),
            ));
        }
        Ok(Self { variable, object })
    }
}

impl<T: Object> Argument for Freed<T> {
    type Raw = *mut Handle<T>;

    unsafe fn convert(raw: Self::Raw, name: &'static str) -> Result<Self> {
        // SAFETY: the contract is the same.
        Self::new(unsafe { Out::convert(raw, name) }?)
    }

    unsafe fn culprit(raw: Self::Raw) -> Option<c_int> {
        // SAFETY: the pointer is null or valid.
        unsafe { Ref::<T>::culprit(raw.as_ref()?.0) }
    }
}
