//! Attaching, flushing and detaching the buffers of buffered sends.

use mpi_shim::Status;
use raw::Attached;

use crate::argument::length;
use crate::prelude::*;

/// Attaches `size` bytes, or no limit for `MPI_BUFFER_AUTOMATIC`.
pub fn attach(place: &Attached, buffer: Pointer, size: impl Integer) -> Result<()> {
    let size = match buffer.addr() {
        BUFFER_AUTOMATIC => usize::MAX,
        _ => length(size, MPI_ERR_ARG, "size")?,
    };
    Ok(place.attach(buffer, size)?)
}

pub fn detach(place: &Attached, buffer: &Out<Pointer>, size: &Out<impl Integer>) -> Result<()> {
    let (address, bytes) = place.detach(process()?)?;
    buffer.set(address);
    size.set_size(if address.addr() == BUFFER_AUTOMATIC {
        0
    } else {
        bytes
    });
    Ok(())
}

pub fn flush(place: &Attached) -> Result<()> {
    Ok(place
        .start_flush()
        .wait(process()?, &mut { Status::EMPTY })?)
}

entry! {
    #[large_count]
    fn MPI_Buffer_attach(buffer: Pointer, size: Count) {
        attach(process()?.attached(), buffer, size)?
    }

    #[large_count]
    fn MPI_Buffer_detach(buffer: Out<Pointer>, size: Out<Count>) {
        detach(process()?.attached(), &buffer, &size)?
    }

    fn MPI_Buffer_flush() { flush(process()?.attached())? }

    fn MPI_Buffer_iflush(request: New<Pending>) {
        request.start(process()?.attached().start_flush(), NO_OBJECT)?
    }

    #[large_count]
    fn MPI_Comm_attach_buffer(comm: Comm, buffer: Pointer, size: Count) {
        attach(comm.attached(), buffer, size)?
    }

    #[large_count]
    fn MPI_Comm_detach_buffer(comm: Comm, buffer: Out<Pointer>, size: Out<Count>) {
        detach(comm.attached(), &buffer, &size)?
    }

    fn MPI_Comm_flush_buffer(comm: Comm) { flush(comm.attached())? }

    fn MPI_Comm_iflush_buffer(comm: Comm, request: New<Pending>) {
        request.start(comm.attached().start_flush(), comm.handle())?
    }
}
