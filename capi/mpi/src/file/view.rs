//! A file's view, and the pointers into it.

use mpi_shim::file::{self, Place, Whence};

use super::handle::{Offset, OpenFile};
use crate::datatype::publish;
use crate::prelude::*;

c_types!(Whence = "int");

impl Argument for Whence {
    type Raw = c_int;

    unsafe fn convert(raw: c_int, name: &'static str) -> Result<Self> {
        match raw {
            MPI_SEEK_SET => Ok(Self::Start),
            MPI_SEEK_CUR => Ok(Self::Current),
            MPI_SEEK_END => Ok(Self::End),
            _ => {
                let message =
                    format!("`{name}` is {raw}, not MPI_SEEK_SET, MPI_SEEK_CUR or MPI_SEEK_END");
                Err(Error::new(MPI_ERR_ARG, message))
            }
        }
    }
}

entry! {
    fn MPI_File_set_view(
        fh: OpenFile, disp: Offset, etype: Type, filetype: Type, datarep: Text, info: Hints,
    ) {
        let displacement = match disp.0 == MPI_DISPLACEMENT_CURRENT.into() {
            true => file::Displacement::Current,
            false => file::Displacement::Bytes(disp.0),
        };
        fh.set_view(displacement, &etype, &filetype, datarep.to_bytes(), &|key| info.get(key))?
    }

    fn MPI_File_get_view(
        fh: OpenFile, disp: Out<Offset>, etype: New<raw::Datatype>, filetype: New<raw::Datatype>,
        datarep: TextOut,
    ) {
        let view = fh.view();
        disp.set(view.displacement);
        etype.set(publish(view.etype.clone())?);
        filetype.set(publish(view.filetype.clone())?);
        datarep.set(view.representation(), MPI_MAX_DATAREP_STRING);
    }

    #[large_count]
    fn MPI_File_get_type_extent(fh: OpenFile, datatype: Type, extent: Out<Bytes>) {
        extent.set(fh.view().extent_of(&datatype)? as Bytes)
    }

    fn MPI_File_get_byte_offset(fh: OpenFile, offset: Offset, disp: Out<Offset>) {
        disp.set(fh.view().byte_offset(offset.0)?)
    }

    fn MPI_File_seek(fh: OpenFile, offset: Offset, whence: Whence) { fh.seek(offset.0, whence)? }

    fn MPI_File_seek_shared(fh: OpenFile, offset: Offset, whence: Whence) {
        fh.seek_shared(offset.0, whence)?
    }

    fn MPI_File_get_position(fh: OpenFile, offset: Out<Offset>) {
        offset.set(fh.position(Place::Individual)?)
    }

    fn MPI_File_get_position_shared(fh: OpenFile, offset: Out<Offset>) {
        offset.set(fh.position(Place::Shared)?)
    }
}
