//! The macros that define exported functions.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::prelude::*;

/// Defines MPI calls that return an error code, and their prototypes in `mpi.h`.
///
/// Each argument is converted by its type's [`Argument`]. The body has type `()`, and may use `?`.
/// An error or a panic goes to the error handler of the first communicator or window among the
/// arguments. `fn A | B(..)` gives one body several names. The body of an `unsafe fn` may hand the
/// caller's buffers to `mpi-shim`.
///
/// A prototype takes its types from [`CType`](crate::prototype::CType), except for a parameter that
/// is spelled out, as in `state: isize as "void *extra_state"`. An `#[undeclared]` call has none.
///
/// `#[large_count] fn A` defines both `A` and `A_c`. Any further names are those of `A_c`. The
/// signature and the body can use these types:
///
/// | Type | In `A` | In `A_c` |
/// |---|---|---|
/// | `Count` | `int` | `MPI_Count` |
/// | `Displacement` | `int` | `MPI_Aint` |
/// | `Bytes` | `MPI_Aint` | `MPI_Count` |
macro_rules! entry {
    () => {};
    ($(#[$kind:ident])? fn $($name:ident)|+ ($($arguments:tt)*) $body:block $($rest:tt)*) => {
        entry!(@each [$($kind)?] [$($name)+] ($($arguments)*) $body);
        entry!($($rest)*);
    };
    ($(#[$kind:ident])? unsafe fn $($name:ident)|+ ($($arguments:tt)*) $body:block $($rest:tt)*) => {
        entry!(@each [$($kind)?] [$($name)+] ($($arguments)*) {
            // SAFETY: the standard makes the caller keep each buffer valid for its count and
            // datatype, and leave it alone, until the operation completes.
            unsafe { $body }
        });
        entry!($($rest)*);
    };
    (@each [] [$($name:ident)+] $arguments:tt $body:block) => {
        $(entry!(@declared stringify!($name), $arguments $body);)+
    };
    (@each [undeclared] [$($name:ident)+] $arguments:tt $body:block) => {
        $(entry!(@one stringify!($name), $arguments $body);)+
    };
    (@each [large_count] [$name:ident $($alias:ident)*] $arguments:tt $body:block) => {
        const _: () = {
            #[allow(unused_imports, clippy::allow_attributes)]
            use $crate::count::small::*;
            entry!(@declared stringify!($name), $arguments $body);
        };
        const _: () = {
            #[allow(unused_imports, clippy::allow_attributes)]
            use $crate::count::large::*;
            entry!(@declared concat!(stringify!($name), "_c"), $arguments $body);
            $(entry!(@declared stringify!($alias), $arguments $body);)*
        };
    };
    (@declared $name:expr, ($($argument:ident: $type:ty $(as $whole:literal)?),* $(,)?) $body:block) => {
        prototype!($name, ($($argument: $type $(as $whole)?),*) -> c_int);
        entry!(@one $name, ($($argument: $type),*) $body);
    };
    (@one $name:expr, ($($argument:ident: $type:ty),* $(,)?) $body:block) => {
        symbols! {
            $name, ($($argument: <$crate::argument::Converted<$type> as Argument>::Raw),*) -> c_int {
                if let Some(_observed) = $crate::entry::observe($name) {
                    // SAFETY: the arguments are this call's own.
                    return unsafe { profiled($($argument),*) };
                }
                let outcome = $crate::entry::guard(move || {
                    $(
                        let name = stringify!($argument);
                        // SAFETY: the value comes from a C caller, for a parameter of this type.
                        let converted = unsafe { Argument::convert($argument, name) };
                        let $argument: $crate::argument::Converted<$type> = converted?;
                    )*
                    let () = $body;
                    Ok(())
                });
                let Err(error) = outcome else { return MPI_SUCCESS };
                $(
                    // SAFETY: as above.
                    let culprit = unsafe { <$crate::argument::Converted<$type>>::culprit($argument) };
                    let error = error.or_on(culprit);
                )*
                $crate::errhandler::raise($name, error)
            }
        }
    };
}

/// Defines calls that cannot fail and return a value, and their prototypes.
macro_rules! export {
    ($(
        fn $name:ident($($argument:ident: $type:ty $(as $whole:literal)?),* $(,)?)
        -> $result:ty $(as $result_name:literal)? $body:block
    )*) => {$(
        prototype! {
            stringify!($name), ($($argument: $type $(as $whole)?),*) -> $result $(as $result_name)?
        }
        symbols! { stringify!($name), ($($argument: $type),*) -> $result $body }
    )*};
}

/// Exports a function as `PMPI_X`, and as `MPI_X` for a profiling library to replace.
macro_rules! symbols {
    ($name:expr, ($($argument:ident: $type:ty),* $(,)?) -> $result:ty $body:block) => {
        #[allow(unused_unsafe, unreachable_code, clippy::allow_attributes)]
        const _: () = {
            #[unsafe(export_name = concat!("P", $name))]
            #[inline(never)]
            unsafe extern "C" fn profiled($($argument: $type),*) -> $result $body

            #[unsafe(export_name = $name)]
            unsafe extern "C" fn replaceable($($argument: $type),*) -> $result {
                // SAFETY: the two names have one contract.
                unsafe { profiled($($argument),*) }
            }
        };
    };
}

/// Whether calls are recorded, or hidden from the sanitizer. A call tests only this.
static IS_OBSERVED: AtomicBool = AtomicBool::new(false);
/// ThreadSanitizer watches, and threads may call at once, which it cannot see the library put in order.
static IS_HIDDEN_FROM_SANITIZER: AtomicBool = AtomicBool::new(false);

/// Has every later call of a process that has just started recorded, or hidden, if that is needed.
pub fn start_observing(process: &raw::Process, has_threads: bool) {
    let is_hidden = has_threads && runtime::sanitizer::is_present();
    IS_HIDDEN_FROM_SANITIZER.fetch_or(is_hidden, Relaxed);
    IS_OBSERVED.fetch_or(is_hidden || process.engine().recorder().is_on(), Relaxed);
}

/// `Some` if the call must be made again while that lives, as it is now recorded or hidden.
#[inline(always)]
pub fn observe(name: &'static str) -> Option<impl Sized> {
    #[cold]
    #[inline(never)]
    fn start(name: &'static str) -> Option<impl Sized> {
        let ignored = IS_HIDDEN_FROM_SANITIZER
            .load(Relaxed)
            .then(runtime::sanitizer::ignore)
            .flatten();
        let call = process()
            .ok()
            .and_then(|it| it.engine().recorder().call(name));
        (call.is_some() || ignored.is_some()).then_some((call, ignored))
    }
    IS_OBSERVED.load(Relaxed).then(|| start(name))?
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
