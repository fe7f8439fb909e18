//! MPI-IO. `handle` turns an `MPI_File` into a file, and the other modules are entry points.

mod datarep;
mod handle;
mod manage;
mod transfer;
mod view;
