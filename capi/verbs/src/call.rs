//! The boundary with C: pointer arguments, panics, thread cancellation and return conventions.

use std::cell::Cell;
use std::ffi::c_int;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::{ptr, slice};

use log::LevelFilter;
use provider::{Error, Result};
use settings::Settings;

/// A pointer from the program. It is null, or valid for the length of the call for whatever the
/// manual page says that the call does with it.
#[repr(transparent)]
pub struct Arg<T>(*mut T);

impl<T> Arg<T> {
    /// # Safety
    ///
    /// `pointer` must be null, or valid for as long as the result is used.
    pub unsafe fn new(pointer: *mut T) -> Self {
        Self(pointer)
    }

    pub fn raw(&self) -> *mut T {
        self.0
    }

    pub fn optional(&self) -> Option<&T> {
        // SAFETY: the type's invariant.
        unsafe { self.0.as_ref() }
    }

    /// What it points at, or an error that calls it `name`.
    #[inline]
    pub fn get(&self, name: &str) -> Result<&T> {
        self.optional().ok_or_else(|| null(name))
    }

    /// The array that it points at.
    ///
    /// # Safety
    ///
    /// `len` must be at most the length that the program gave for the array.
    pub unsafe fn array(&self, name: &str, len: usize) -> Result<&[T]> {
        match len {
            0 => Ok(&[]),
            _ if self.0.is_null() => Err(null(name)),
            // SAFETY: the type's invariant, and the caller's promise.
            _ => Ok(unsafe { slice::from_raw_parts(self.0, len) }),
        }
    }

    /// The place where a result goes. Taking it early finds a null before anything has been done.
    pub fn output(&self, name: &str) -> Result<Output<'_, T>> {
        if self.0.is_null() {
            return Err(null(name));
        }
        Ok(Output(self))
    }

    /// Stores a result that the program need not ask for.
    pub fn set_if_given(&self, value: T) {
        if !self.0.is_null() {
            Output(self).set(value);
        }
    }
}

/// An [`Arg`] that is not null, and whose target may be uninitialised.
pub struct Output<'a, T>(&'a Arg<T>);

impl<T> Output<'_, T> {
    pub fn set(&self, value: T) {
        // SAFETY: the pointer is not null, so it is valid.
        unsafe { self.0.0.write(value) }
    }

    /// Stores `value` in a struct that grows from release to release: what the program's version
    /// lacks is cut off, and what ours lacks is zero.
    ///
    /// # Safety
    ///
    /// The program's struct must have `size` bytes.
    pub unsafe fn set_sized(&self, value: &T, size: usize) {
        let (from, to) = (ptr::from_ref(value).cast::<u8>(), self.0.0.cast::<u8>());
        // SAFETY: both structs have at least the bytes that are touched.
        unsafe {
            to.write_bytes(0, size);
            to.copy_from_nonoverlapping(from, size.min(size_of::<T>()));
        }
    }
}

#[cold]
pub fn null(name: &str) -> Error {
    Error::invalid(format!("{name} is null"))
}

/// A field of the C struct that `$object.public()` points at, as a [`Cell`], since the program
/// reads and writes such fields too.
macro_rules! field {
    ($object:expr, $($path:ident).+) => {{
        let object = &$object;
        // SAFETY: the struct lives as long as the object. The manual pages leave it to the program
        // not to use a field during a call that sets it.
        unsafe { $crate::call::cell(&raw mut (*object.public()).$($path).+) }
    }};
}
pub(crate) use field;

/// # Safety
///
/// `place` must be valid for `'a`, and not be the target of a Rust reference.
pub unsafe fn cell<'a, T>(place: *mut T) -> &'a Cell<T> {
    // SAFETY: a `Cell` has its content's layout.
    unsafe { &*place.cast() }
}

/// Locks `mutex`, even if a call that panicked held it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    safe fn pthread_setcancelstate(state: c_int, old: &mut c_int) -> c_int;
}

/// Runs `work` so that a panic becomes an error, and `pthread_cancel` cannot strike while it holds
/// the device's lock.
#[inline]
pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let _ignored = runtime::sanitizer::ignore();
    let mut state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut state);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    pthread_setcancelstate(state, &mut 0);
    outcome.unwrap_or_else(|_| Err(Error::new(libc::EIO, "Farside panicked, which is a bug")))
}

/// Logs why `call` failed, and sets and returns `errno`.
#[cold]
pub fn explain(call: &str, error: &Error) -> c_int {
    let level = match error.errno {
        libc::EAGAIN | libc::EINTR => log::Level::Trace,
        _ => log::Level::Info,
    };
    let _ = guarded(|| {
        start_log();
        log::log!(level, "{call} failed: {error}");
        Ok(())
    });
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = error.errno };
    error.errno
}

/// Runs a call that returns 0 or an `errno`.
#[inline]
pub fn or_errno(call: &str, work: impl FnOnce() -> Result<()>) -> c_int {
    guarded(work).map_or_else(|error| explain(call, &error), |()| 0)
}

/// Runs a call that returns `failure` when it fails.
#[inline]
pub fn or_value<T>(call: &str, failure: T, work: impl FnOnce() -> Result<T>) -> T {
    guarded(work).unwrap_or_else(|error| {
        explain(call, &error);
        failure
    })
}

/// Runs a call that returns an object or null.
pub fn or_null<T>(call: &str, work: impl FnOnce() -> Result<*mut T>) -> *mut T {
    or_value(call, ptr::null_mut(), work)
}

/// Runs a call that returns 0 or -1.
pub fn or_minus_one(call: &str, work: impl FnOnce() -> Result<()>) -> c_int {
    blocking(call, || guarded(work))
}

/// Runs a call that returns 0 or -1, and that may sleep. A sleeping thread can be cancelled, which
/// unwinds it: so the entry point is `extern "C-unwind"`, and `work` guards its own waking steps.
pub fn blocking(call: &str, work: impl FnOnce() -> Result<()>) -> c_int {
    match work() {
        Ok(()) => 0,
        Err(error) => {
            explain(call, &error);
            -1
        }
    }
}

/// Sends the log to standard error, at the level of `FARSIDE_LOG` or else for warnings.
pub fn start_log() {
    static START: Once = Once::new();
    START.call_once(|| {
        let level = Settings::from_env().ok().and_then(|settings| settings.log);
        settings::log_to_stderr(level.unwrap_or(LevelFilter::Warn));
    });
}
