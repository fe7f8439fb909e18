//! Installs libmpi and its header.

use super::{Dist, whole_archive};
use crate::Result;

/// The package in `capi/mpi`.
pub const PACKAGE: &str = "farside-libmpi";

/// Fills `lib/farside/mpi` and `include`.
pub fn install(dist: &Dist) -> Result {
    let archive = dist.built("libfarside_libmpi.a");
    let library = "lib/farside/mpi/libmpi.so.12";
    dist.link(library, "capi/mpi/exports.map", |cc| {
        cc.args(whole_archive(archive))
    })?;
    dist.symlink("libmpi.so.12", "lib/farside/mpi/libmpi.so")
}
