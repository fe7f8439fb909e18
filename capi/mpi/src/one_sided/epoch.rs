//! The synchronization calls of windows.

use mpi_shim::rma::{Assertions, Lock};

use crate::prelude::*;

c_types!(Assertions = "int"; Lock = "int");

impl Argument for Assertions {
    type Raw = c_int;

    #[inline]
    unsafe fn convert(raw: c_int, _: &'static str) -> Result<Self> {
        Ok(Self::new(raw)?)
    }
}

impl Argument for Lock {
    type Raw = c_int;

    #[inline]
    unsafe fn convert(raw: c_int, _: &'static str) -> Result<Self> {
        match raw {
            MPI_LOCK_SHARED => Ok(Self::Shared),
            MPI_LOCK_EXCLUSIVE => Ok(Self::Exclusive),
            _ => {
                let message = format!("{raw} is neither MPI_LOCK_SHARED nor MPI_LOCK_EXCLUSIVE");
                Err(Error::new(MPI_ERR_LOCKTYPE, message))
            }
        }
    }
}

entry! {
    fn MPI_Win_fence(assertions: Assertions, win: Win) { win.fence(assertions)? }

    fn MPI_Win_post(group: Group, assertions: Assertions, win: Win) {
        win.post(&win.ranks_of(&group)?, assertions)?
    }

    fn MPI_Win_start(group: Group, assertions: Assertions, win: Win) {
        win.start(&win.ranks_of(&group)?, assertions)?
    }

    fn MPI_Win_complete(win: Win) { win.complete()? }

    fn MPI_Win_wait(win: Win) { win.wait()? }

    fn MPI_Win_test(win: Win, flag: Out<c_int>) { flag.set(win.test()?) }

    fn MPI_Win_lock(lock: Lock, rank: Rank, assertions: Assertions, win: Win) {
        win.lock(lock, rank, assertions)?
    }

    fn MPI_Win_unlock(rank: Rank, win: Win) { win.unlock(rank)? }

    fn MPI_Win_lock_all(assertions: Assertions, win: Win) { win.lock_all(assertions)? }

    fn MPI_Win_unlock_all(win: Win) { win.unlock_all()? }

    fn MPI_Win_flush(rank: Rank, win: Win) { win.flush(rank)? }

    fn MPI_Win_flush_local(rank: Rank, win: Win) { win.flush_local(rank)? }

    fn MPI_Win_flush_all(win: Win) { win.flush_all()? }

    fn MPI_Win_flush_local_all(win: Win) { win.flush_local_all()? }

    fn MPI_Win_sync(win: Win) { win.sync()? }
}
