//! Sends, receives and probes.

use raw::{Message, Mode};

use crate::datatype::TypeHandle;
use crate::prelude::*;
use crate::status::StatusOut;

/// The blocking, non-blocking and persistent send of each mode.
macro_rules! sends {
    ($($mode:ident: $send:ident $start:ident $init:ident;)*) => {$(entry! {
        #[large_count]
        unsafe fn $send(
            buf: ConstPointer, count: Count, datatype: TypeHandle, to: Rank, tag: Tag, comm: Comm,
        ) {
            comm.send(datatype.buffer(buf, count)?, to, tag, Mode::$mode)?
        }

        #[large_count]
        unsafe fn $start(
            buf: ConstPointer, count: Count, datatype: TypeHandle, to: Rank, tag: Tag, comm: Comm,
            request: New<Pending>,
        ) {
            let buffer = datatype.buffer(buf, count)?;
            comm.start_send_then(buffer, to, tag, Mode::$mode, request.keeper(comm))?
        }

        #[large_count]
        unsafe fn $init(
            buf: ConstPointer, count: Count, datatype: TypeHandle, to: Rank, tag: Tag, comm: Comm,
            request: New<Pending>,
        ) {
            let prepared = comm.send_init(datatype.buffer(buf, count)?, to, tag, Mode::$mode)?;
            request.start(prepared, comm.handle())?
        }
    })*};
}

sends! {
    Standard: MPI_Send MPI_Isend MPI_Send_init;
    Synchronous: MPI_Ssend MPI_Issend MPI_Ssend_init;
    Buffered: MPI_Bsend MPI_Ibsend MPI_Bsend_init;
    Ready: MPI_Rsend MPI_Irsend MPI_Rsend_init;
}

/// A message that a matched probe took, and the communicator that it came on.
pub struct Claimed {
    message: Message,
    comm: c_int,
}

object!(Claimed, MPI_MESSAGE_NULL, MPI_ERR_REQUEST, "message");
c_types!(Claimed = "MPI_Message");

impl New<Claimed> {
    fn claim(&self, message: Message, comm: Comm, status: &StatusOut) -> Result<()> {
        status.set(message.status());
        self.set(match message.is_null() {
            true => Handle::new(MPI_MESSAGE_NO_PROC),
            false => Handle::create(Claimed {
                message,
                comm: comm.handle(),
            })?,
        });
        Ok(())
    }

    fn take(self) -> Result<Claimed> {
        if self.get().0 != MPI_MESSAGE_NO_PROC {
            return Freed::new(self)?.free();
        }
        self.set(Handle::NULL);
        Ok(Claimed {
            message: Message::null(),
            comm: NO_OBJECT,
        })
    }
}

entry! {
    #[large_count]
    unsafe fn MPI_Recv(
        buf: Pointer, count: Count, datatype: TypeHandle, from: Rank, tag: Tag, comm: Comm,
        status: StatusOut,
    ) {
        let buffer = datatype.buffer(buf, count)?;
        status.record(|status| comm.receive(buffer, from, tag, status))?
    }

    #[large_count]
    unsafe fn MPI_Irecv(
        buf: Pointer, count: Count, datatype: TypeHandle, from: Rank, tag: Tag, comm: Comm,
        request: New<Pending>,
    ) {
        comm.start_receive_then(datatype.buffer(buf, count)?, from, tag, request.keeper(comm))?
    }

    #[large_count]
    unsafe fn MPI_Recv_init(
        buf: Pointer, count: Count, datatype: TypeHandle, from: Rank, tag: Tag, comm: Comm,
        request: New<Pending>,
    ) {
        request.start(comm.receive_init(datatype.buffer(buf, count)?, from, tag)?, comm.handle())?
    }

    #[large_count]
    unsafe fn MPI_Sendrecv(
        sendbuf: ConstPointer, sendcount: Count, sendtype: TypeHandle, to: Rank, sendtag: Tag,
        recvbuf: Pointer, recvcount: Count, recvtype: TypeHandle, from: Rank, recvtag: Tag,
        comm: Comm, status: StatusOut,
    ) {
        let (send, receive) =
            (sendtype.buffer(sendbuf, sendcount)?, recvtype.buffer(recvbuf, recvcount)?);
        status.record(|out| comm.send_receive(send, to, sendtag, receive, from, recvtag, out))?
    }

    #[large_count]
    unsafe fn MPI_Sendrecv_replace(
        buf: Pointer, count: Count, datatype: TypeHandle, to: Rank, sendtag: Tag,
        from: Rank, recvtag: Tag, comm: Comm, status: StatusOut,
    ) {
        let buffer = datatype.buffer(buf, count)?;
        status.record(|out| comm.send_receive_replace(buffer, to, sendtag, from, recvtag, out))?
    }

    #[large_count]
    unsafe fn MPI_Isendrecv(
        sendbuf: ConstPointer, sendcount: Count, sendtype: TypeHandle, to: Rank, sendtag: Tag,
        recvbuf: Pointer, recvcount: Count, recvtype: TypeHandle, from: Rank, recvtag: Tag,
        comm: Comm, request: New<Pending>,
    ) {
        let (send, receive) =
            (sendtype.buffer(sendbuf, sendcount)?, recvtype.buffer(recvbuf, recvcount)?);
        let started = comm.start_send_receive(send, (to, sendtag), receive, (from, recvtag))?;
        request.start(started, comm.handle())?
    }

    #[large_count]
    unsafe fn MPI_Isendrecv_replace(
        buf: Pointer, count: Count, datatype: TypeHandle, to: Rank, sendtag: Tag,
        from: Rank, recvtag: Tag, comm: Comm, request: New<Pending>,
    ) {
        let buffer = datatype.buffer(buf, count)?;
        let started = comm.start_send_receive_replace(buffer, (to, sendtag), (from, recvtag))?;
        request.start(started, comm.handle())?
    }

    fn MPI_Probe(from: Rank, tag: Tag, comm: Comm, status: StatusOut) {
        status.set(comm.probe(from, tag)?)
    }

    fn MPI_Iprobe(from: Rank, tag: Tag, comm: Comm, flag: Out<c_int>, status: StatusOut) {
        flag.set(comm.try_probe(from, tag)?.map(|found| status.set(found)).is_some())
    }

    fn MPI_Mprobe(from: Rank, tag: Tag, comm: Comm, message: New<Claimed>, status: StatusOut) {
        message.claim(comm.claim(from, tag)?, comm, &status)?
    }

    fn MPI_Improbe(
        from: Rank, tag: Tag, comm: Comm, flag: Out<c_int>, message: New<Claimed>,
        status: StatusOut,
    ) {
        let found = comm.try_claim(from, tag)?;
        flag.set(found.is_some());
        match found {
            Some(found) => message.claim(found, comm, &status)?,
            None => message.set(Handle::NULL),
        }
    }

    #[large_count]
    unsafe fn MPI_Mrecv(
        buf: Pointer, count: Count, datatype: TypeHandle, message: Out<Handle<Claimed>>,
        status: StatusOut,
    ) {
        let (process, buffer) = (process()?, datatype.buffer(buf, count)?);
        let Claimed { message, comm } = message.take()?;
        status.record(|status| message.receive(process, buffer, status)).map_err(Error::on(comm))?
    }

    #[large_count]
    unsafe fn MPI_Imrecv(
        buf: Pointer, count: Count, datatype: TypeHandle, message: Out<Handle<Claimed>>,
        request: New<Pending>,
    ) {
        let (process, buffer) = (process()?, datatype.buffer(buf, count)?);
        let Claimed { message, comm } = message.take()?;
        request.start(message.start_receive(process, buffer).map_err(Error::on(comm))?, comm)?
    }
}
