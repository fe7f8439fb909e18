//! Opening and closing files, and their sizes, hints and consistency.

use mpi_shim::file::{self, File, Mode};

use super::handle::{Closing, FileHandle, Name, Offset, OpenFile, null_file};
use crate::comm_hints::MEMORY_KINDS;
use crate::environment::job;
use crate::prelude::*;
use crate::{errhandler, notes};

entry! {
    fn MPI_File_open(
        comm: Handle<raw::Comm>, filename: Name, amode: c_int, info: Hints, fh: Out<FileHandle>,
    ) {
        fh.set(FileHandle::NULL);
        let (comm, mode, hint) = (comm.get()?, Mode::from_bits_retain(amode), |key: &str| info.get(key));
        let file = Handle::create(File::open(job()?.files(), &comm, filename.bytes(), mode, &hint)?)?;
        errhandler::inherit(null_file(), file.0);
        fh.set(FileHandle::of(file.0))
    }

    fn MPI_File_close(fh: Closing) {
        let (file, handle) = fh.take()?;
        // After a failure the notes stay, since they hold the handler that is to run.
        file.close().map_err(Error::on(handle))?;
        notes::discard(handle)
    }

    fn MPI_File_delete(filename: Name, _info: Hints) { file::delete(filename.bytes())? }

    fn MPI_File_set_size(fh: OpenFile, size: Offset) { fh.set_size(size.0)? }

    fn MPI_File_preallocate(fh: OpenFile, size: Offset) { fh.preallocate(size.0)? }

    fn MPI_File_get_size(fh: OpenFile, size: Out<Offset>) { size.set(fh.size()?) }

    fn MPI_File_get_group(fh: OpenFile, group: New<raw::Group>) {
        group.create_group(fh.comm().group().clone())?
    }

    fn MPI_File_get_amode(fh: OpenFile, amode: Out<c_int>) { amode.set(fh.mode().bits()) }

    fn MPI_File_set_info(fh: OpenFile, info: Hints) { fh.set_hints(&|key| info.get(key))? }

    fn MPI_File_get_info(fh: OpenFile, info_used: New<Info>) {
        let memory = (MEMORY_KINDS.0, MEMORY_KINDS.1.into());
        info_used.create(Info::from_pairs(fh.hints().pairs().into_iter().chain([memory])))?;
    }

    fn MPI_File_set_atomicity(fh: OpenFile, flag: bool) { fh.set_atomic(flag)? }

    fn MPI_File_get_atomicity(fh: OpenFile, flag: Out<c_int>) { flag.set(fh.is_atomic()) }

    fn MPI_File_sync(fh: OpenFile) { fh.sync()? }
}
