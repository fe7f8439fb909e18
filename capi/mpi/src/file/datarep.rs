//! Data representations that a program defines.

use mpi_shim::Class;
use mpi_shim::file::{Conversion, Convert};
use raw::{Basic, Buffer};

use super::handle::Name;
use crate::datatype::publish;
use crate::environment::job;
use crate::hold;
use crate::prelude::*;

/// `MPI_Datarep_conversion_function`, whose count is an `N`.
type Converter<N> = unsafe extern "C" fn(Pointer, c_int, N, Pointer, i64, isize) -> c_int;
type MaybeConverter<N> = Option<Function<Converter<N>>>;
type ExtentFunction = unsafe extern "C" fn(c_int, *mut isize, isize) -> c_int;

c_types! {
    MaybeConverter<c_int> = "MPI_Datarep_conversion_function *";
    MaybeConverter<i64> = "MPI_Datarep_conversion_function_c *";
    Function<ExtentFunction> = "MPI_Datarep_extent_function *";
}

fn failure(message: impl Into<String>) -> mpi_shim::Error {
    mpi_shim::Error::new(Class::Conversion, message)
}

/// Gives `call` a handle to `datatype`, and turns the code that it returns into a result.
fn call_with(
    datatype: &raw::Datatype,
    function: &str,
    call: impl FnOnce(c_int) -> c_int,
) -> mpi_shim::Result<()> {
    // The program may have freed its own handle while the access was under way.
    let outcome = publish(datatype.clone()).and_then(|handle| {
        let code = call(handle.0);
        if !datatype.contents().datatypes.is_empty() {
            hold::free(handle.get()?)?;
        }
        crate::error::from_callback(code, function)
    });
    outcome.map_err(|error| failure(error.message()))
}

fn convert_by<N: Integer + 'static>(function: Function<Converter<N>>, state: isize) -> Convert {
    Box::new(move |buffer: Buffer, elements, stored| {
        let too_many = |_| failure(format!("{elements} elements need MPI_Register_datarep_c"));
        let count = N::try_from(elements).map_err(too_many)?;
        call_with(buffer.datatype(), "conversion", |datatype| {
            // SAFETY: the program gave this function and state, and both sides have the elements.
            unsafe {
                function.0(
                    buffer.address(),
                    datatype,
                    count,
                    stored.as_mut_ptr(),
                    0,
                    state,
                )
            }
        })
    })
}

fn size_by(function: ExtentFunction, state: isize, element: Basic) -> mpi_shim::Result<usize> {
    let mut extent = 0;
    call_with(element.datatype(), "extent", |datatype| {
        // SAFETY: the program gave this function and state.
        unsafe { function(datatype, &mut extent, state) }
    })?;
    match i32::try_from(extent) {
        Ok(1..) => Ok(extent as usize),
        _ => Err(failure(format!(
            "the extent callback gave {extent} for {}",
            element.name()
        ))),
    }
}

entry! {
    #[large_count]
    fn MPI_Register_datarep(
        datarep: Name, read: MaybeConverter<Count>, write: MaybeConverter<Count>,
        extent: Function<ExtentFunction>, state: isize as "void *extra_state",
    ) {
        if !(1..MPI_MAX_DATAREP_STRING as usize).contains(&datarep.bytes().len()) {
            let most = MPI_MAX_DATAREP_STRING - 1;
            let message = format!("a data representation's name must have 1 to {most} characters");
            return Err(Error::new(MPI_ERR_ARG, message));
        }
        let conversion = Conversion {
            size_of: Box::new(move |element| size_by(extent.0, state, element)),
            encode: write.map(|function| convert_by(function, state)),
            decode: read.map(|function| convert_by(function, state)),
        };
        job()?.files().register(datarep.bytes(), conversion)?
    }
}
