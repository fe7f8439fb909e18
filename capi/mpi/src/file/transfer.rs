//! The calls that read and write files.

use mpi_shim::file::Direction::{self, Read, Write};
use mpi_shim::file::{Place, Transfer};
use raw::Buffer;

use super::handle::{Offset, OpenFile};
use crate::datatype::TypeHandle;
use crate::prelude::*;
use crate::status::StatusOut;

/// What a call asks for.
struct Call {
    file: OpenFile,
    direction: Direction,
    place: Place,
    buffer: Result<Buffer<'static>>,
    is_collective: bool,
}

impl Call {
    /// Gives it to `carry_out`. If its buffer is bad, a collective call is still made, with no data,
    /// so that no other rank hangs.
    fn make<T>(self, carry_out: impl FnOnce(Transfer) -> mpi_shim::Result<T>) -> Result<T> {
        let transfer = |buffer| Transfer {
            direction: self.direction,
            place: self.place,
            buffer,
            is_collective: self.is_collective,
        };
        match self.buffer {
            Ok(buffer) => Ok(carry_out(transfer(buffer))?),
            Err(error) if self.is_collective => {
                carry_out(transfer(Buffer::empty()))?;
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    fn run(self, status: StatusOut) -> Result<()> {
        let file = self.file;
        // A call that fails has moved no bytes that can be counted on.
        status.set(mpi_shim::Status::EMPTY);
        self.make(|it| file.run(it)).map(|found| status.set(found))
    }

    fn start(self, request: New<Pending>) -> Result<()> {
        let file = self.file;
        request.start(self.make(|it| file.start(it))?, file.0.handle())
    }

    fn begin(self) -> Result<()> {
        let file = self.file;
        match self.buffer.is_ok() {
            true => self.make(|it| file.begin(it)),
            // Nothing must be left to end.
            false => self.make(|it| file.run(it).map(drop)),
        }
    }
}

/// Defines one call for reading and one for writing, which end in the `Call`'s method `$how`. The
/// place is that of a pointer, or `At(offset)`.
macro_rules! transfers {
    ($($read:ident $write:ident: $place:ident$(($offset:ident))?, $is_collective:literal,
        $how:ident($($last:ident: $type:ty)?);)*) => {$(
        transfers!(@one $read Read Pointer, $place$(($offset))?, $is_collective, $how($($last: $type)?));
        transfers!(@one $write Write ConstPointer, $place$(($offset))?, $is_collective, $how($($last: $type)?));
    )*};
    (@one $name:ident $direction:ident $pointer:ty, $place:ident$(($offset:ident))?,
        $is_collective:literal, $how:ident($($last:ident: $type:ty)?)) => {
        entry! {
            #[large_count]
            unsafe fn $name(
                fh: OpenFile, $($offset: Offset,)? buf: $pointer, count: Count, datatype: TypeHandle,
                $($last: $type)?
            ) {
                let call = Call {
                    file: fh,
                    direction: $direction,
                    place: Place::$place$(($offset.0))?,
                    buffer: datatype.buffer(buf, count),
                    is_collective: $is_collective,
                };
                call.$how($($last)?)?
            }
        }
    };
}

transfers! {
    MPI_File_read_at MPI_File_write_at: At(offset), false, run(status: StatusOut);
    MPI_File_read MPI_File_write: Individual, false, run(status: StatusOut);
    MPI_File_read_shared MPI_File_write_shared: Shared, false, run(status: StatusOut);
    MPI_File_read_at_all MPI_File_write_at_all: At(offset), true, run(status: StatusOut);
    MPI_File_read_all MPI_File_write_all: Individual, true, run(status: StatusOut);
    MPI_File_read_ordered MPI_File_write_ordered: Shared, true, run(status: StatusOut);

    MPI_File_iread_at MPI_File_iwrite_at: At(offset), false, start(request: New<Pending>);
    MPI_File_iread MPI_File_iwrite: Individual, false, start(request: New<Pending>);
    MPI_File_iread_shared MPI_File_iwrite_shared: Shared, false, start(request: New<Pending>);
    MPI_File_iread_at_all MPI_File_iwrite_at_all: At(offset), true, start(request: New<Pending>);
    MPI_File_iread_all MPI_File_iwrite_all: Individual, true, start(request: New<Pending>);

    MPI_File_read_at_all_begin MPI_File_write_at_all_begin: At(offset), true, begin();
    MPI_File_read_all_begin MPI_File_write_all_begin: Individual, true, begin();
    MPI_File_read_ordered_begin MPI_File_write_ordered_begin: Shared, true, begin();
}

/// Defines the ends of split collective calls.
macro_rules! ends {
    ($($read:ident $write:ident: $place:expr;)*) => {$(entry! {
        fn $read(fh: OpenFile, _buf: Pointer, status: StatusOut) {
            status.set(fh.end(Read, $place)?)
        }

        fn $write(fh: OpenFile, _buf: ConstPointer, status: StatusOut) {
            status.set(fh.end(Write, $place)?)
        }
    })*};
}

ends! {
    MPI_File_read_at_all_end MPI_File_write_at_all_end: Place::At(0);
    MPI_File_read_all_end MPI_File_write_all_end: Place::Individual;
    MPI_File_read_ordered_end MPI_File_write_ordered_end: Place::Shared;
}
