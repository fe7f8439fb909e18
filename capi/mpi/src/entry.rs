//! The macros that define exported functions.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::prelude::*;

/// Defines MPI calls that return an error code.
///
/// Each argument is converted by its type's [`Argument`]. The body has type `()`, and may use `?`.
/// An error or a panic goes to the error handler of the first communicator or window among the
/// arguments. `fn A | B(..)` gives one body several names. The body of an `unsafe fn` may hand the
/// caller's buffers to `mpi-shim`.
macro_rules! entry {
    () => {};
    (fn $($name:ident)|+ ($($arguments:tt)*) $body:block $($rest:tt)*) => {
        entry!(@each [$($name)+] ($($arguments)*) $body);
        entry!($($rest)*);
    };
    (unsafe fn $($name:ident)|+ ($($arguments:tt)*) $body:block $($rest:tt)*) => {
        entry!(@each [$($name)+] ($($arguments)*) {
            // SAFETY: the standard makes the caller keep each buffer valid for its count and
            // datatype, and leave it alone, until the operation completes.
            unsafe { $body }
        });
        entry!($($rest)*);
    };
    (@each [$($name:ident)+] $arguments:tt $body:block) => {
        $(entry!(@one $name $arguments $body);)+
    };
    (@one $name:ident ($($argument:ident: $type:ty),* $(,)?) $body:block) => {
        export! {
            fn $name($($argument: <$type as Argument>::Raw),*) -> c_int {
                if let Some(_ignored) = $crate::entry::hide_from_sanitizer() {
                    // SAFETY: the arguments are this call's own.
                    return unsafe { profiled($($argument),*) };
                }
                let outcome = $crate::entry::guard(move || {
                    $(
                        let name = stringify!($argument);
                        // SAFETY: the value comes from a C caller, for a parameter of this type.
                        let converted = unsafe { Argument::convert($argument, name) };
                        let $argument: $type = converted?;
                    )*
                    let () = $body;
                    Ok(())
                });
                let Err(error) = outcome else { return MPI_SUCCESS };
                $(
                    // SAFETY: as above.
                    let culprit = unsafe { <$type>::culprit($argument) };
                    let error = error.or_on(culprit);
                )*
                $crate::errhandler::raise(stringify!($name), error)
            }
        }
    };
}

/// Exports a function as `PMPI_X`, and as `MPI_X` for a profiling library to replace.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty $body:block)*) => {$(
        #[allow(unused_unsafe, unreachable_code, clippy::allow_attributes)]
        const _: () = {
            #[unsafe(export_name = concat!("P", stringify!($name)))]
            #[inline(never)]
            unsafe extern "C" fn profiled($($argument: $type),*) -> $result $body

            #[unsafe(export_name = stringify!($name))]
            unsafe extern "C" fn replaceable($($argument: $type),*) -> $result {
                // SAFETY: the two names have one contract.
                unsafe { profiled($($argument),*) }
            }
        };
    )*};
}

/// ThreadSanitizer watches, and threads may call at once, which it cannot see the library put in order.
pub static IS_HIDDEN_FROM_SANITIZER: AtomicBool = AtomicBool::new(false);

/// `Some` if the call must be made again, now that the sanitizer ignores this thread.
#[inline(always)]
pub fn hide_from_sanitizer() -> Option<runtime::sanitizer::Ignored> {
    IS_HIDDEN_FROM_SANITIZER.load(Relaxed).then(|| {
        std::hint::cold_path();
        runtime::sanitizer::ignore()
    })?
}

/// Runs the body of a call, and turns a panic into an error.
#[inline(always)]
pub fn guard(body: impl FnOnce() -> Result<()>) -> Result<()> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(from_panic(&*panic)))
}

#[cold]
fn from_panic(panic: &(dyn Any + Send)) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied());
    let message = format!("a fault in Farside: {}", text.unwrap_or("a panic"));
    Error::new(MPI_ERR_INTERN, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_internal_error() {
        let error = guard(|| panic!("slot {}", 7)).unwrap_err();
        assert_eq!(error.code(), MPI_ERR_INTERN);
        assert_eq!(error.message(), "a fault in Farside: slot 7");
    }
}
