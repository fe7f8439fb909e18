//! Installs libmpi, its headers, and what lets build systems find them.

use std::fs;

use super::{Dist, whole_archive};
use crate::Result;
use crate::shell::root;

/// The package in `capi/mpi`.
pub const PACKAGE: &str = "farside-libmpi";

/// Each link and its target. Debian's MPICH programs ask for `libmpich`, and mpi4py for `libmpi.so`.
const LINKS: [(&str, &str); 7] = [
    ("lib/farside/mpi/libmpi.so", "libmpi.so.12"),
    ("lib/farside/mpi/libmpich.so.12", "libmpi.so.12"),
    ("lib/pkgconfig/mpi.pc", "farside-mpi.pc"),
    ("lib/pkgconfig/mpi-c.pc", "farside-mpi.pc"),
    ("bin/mpicxx", "mpicc"),
    ("bin/mpiexec", "farside"),
    ("bin/mpirun", "farside"),
];

/// Fills `lib/farside/mpi`, `lib/pkgconfig` and `include`, and adds the MPI commands to `bin`.
pub fn install(dist: &Dist) -> Result {
    let archive = dist.built("libfarside_libmpi.a");
    let library = "lib/farside/mpi/libmpi.so.12";
    dist.link(library, "capi/mpi/exports.map", |cc| {
        // `MPI_X` then jumps straight to `PMPI_X`.
        cc.arg("-Wl,-Bsymbolic-functions")
            // The thread that watches for unmapped memory never ends.
            .arg("-Wl,-z,nodelete")
            .args(whole_archive(archive))
    })?;
    copy_headers(dist, "include")?;
    dist.copy("capi/mpi/install/mpicc", "bin/mpicc")?;
    let description = fs::read_to_string(root().join("capi/mpi/install/farside-mpi.pc"))?;
    fs::write(
        dist.vacate("lib/pkgconfig/farside-mpi.pc")?,
        description.replace("@VERSION@", env!("CARGO_PKG_VERSION")),
    )?;
    LINKS
        .iter()
        .try_for_each(|(link, target)| dist.symlink(target, link))
}

fn copy_headers(dist: &Dist, folder: &str) -> Result {
    for entry in fs::read_dir(root().join("capi/mpi").join(folder))? {
        let entry = entry?;
        let relative = format!("{folder}/{}", entry.file_name().display());
        match entry.file_type()?.is_dir() {
            true => copy_headers(dist, &relative)?,
            false => dist.copy(entry.path(), &relative)?,
        }
    }
    Ok(())
}
