//! The standard's one-sided chapter, and active messages.

mod active;
mod epoch;
mod transfer;
mod window;

use mpi_shim::rma;

use crate::prelude::*;

pub type Win = Ref<rma::Window>;

object!(rma::Window, MPI_WIN_NULL, MPI_ERR_WIN, "window");
c_types!(rma::Window = "MPI_Win");
