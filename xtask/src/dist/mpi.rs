//! Installs libmpi, its headers, and what lets build systems find them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::{Dist, whole_archive};
use crate::Result;
use crate::shell::{Run, command, root};

/// The package in `capi/mpi`.
pub const PACKAGE: &str = "farside-libmpi";

/// Each link and its target. Debian's MPICH programs ask for `libmpich`, and mpi4py for `libmpi.so`.
const LINKS: &[(&str, &str)] = &[
    ("lib/farside/mpi/libmpi.so", "libmpi.so.12"),
    ("lib/farside/mpi/libmpich.so.12", "libmpi.so.12"),
    ("lib/pkgconfig/mpi.pc", "farside-mpi.pc"),
    ("lib/pkgconfig/mpi-c.pc", "farside-mpi.pc"),
    ("lib/pkgconfig/mpi-cxx.pc", "farside-mpi.pc"),
    ("bin/mpicxx", "mpicc"),
    ("bin/mpic++", "mpicc"),
    ("bin/mpifort", "mpicc"),
    ("bin/mpif90", "mpicc"),
    ("bin/mpif77", "mpicc"),
    ("bin/mpiexec", "farside"),
    ("bin/mpirun", "farside"),
];

/// Fills `lib/farside/mpi`, `lib/pkgconfig` and `include`, and adds the MPI commands to `bin`.
pub fn install(dist: &Dist) -> Result {
    let archive = dist.built("libfarside_libmpi.a");
    fs::write(
        dist.vacate("include/farside/mpi_calls.h")?,
        calls_header(&archive)?,
    )?;
    let library = "lib/farside/mpi/libmpi.so.12";
    dist.link(library, "capi/mpi/exports.map", |cc| {
        // `MPI_X` then jumps straight to `PMPI_X`.
        cc.arg("-Wl,-Bsymbolic-functions")
            // The thread that watches for unmapped memory never ends.
            .arg("-Wl,-z,nodelete")
            .args(whole_archive(archive))
    })?;
    link_preloads(dist)?;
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

/// The header of the prototypes that `capi/mpi/src/prototype.rs` has put in `archive`.
fn calls_header(archive: &Path) -> Result<String> {
    let lines = command("grep")
        .env("LC_ALL", "C")
        .args(["--text", "--only-matching", "FARSIDE_CALL([ -~]*);$"])
        .arg(archive)
        .read()?;
    let by_name: BTreeMap<_, _> = lines
        .lines()
        .map(|line| (line.split([',', ')']).nth(1), tidy(line)))
        .collect();
    let heading =
        "/* Part of mpi.h: the calls that Farside implements. Generated from them. */\n\n";
    Ok(heading.to_owned() + &by_name.into_values().collect::<String>())
}

/// A prototype as C and C++ want it, since its parameters have their names from Rust.
fn tidy(line: &str) -> String {
    let mut line = line
        .replace("* ", "*")
        .replace(" _", " ")
        .replace("*_", "*");
    if line.matches(',').count() == 1 {
        line = line.replace(");", ", void);");
    }
    let is_keyword = |word: &str| ["class", "delete", "new"].contains(&word);
    let words = line.split_inclusive([' ', '*', ',', ')']).map(|piece| {
        let word = piece.trim_end_matches([',', ')']);
        match is_keyword(word) {
            true => piece.replace(word, &format!("{word}_")),
            false => piece.to_owned(),
        }
    });
    words.collect::<String>() + "\n"
}

/// Links a library to preload for each name that MPICH goes by; `preload.c` says how they work.
fn link_preloads(dist: &Dist) -> Result {
    const SOURCE: &str = "capi/mpi/install/preload.c";
    const EXPORTS: &str = "capi/mpi/install/preload.map";
    // They need libmpi under a name that is not their own. The linker records a library's soname, so
    // it is shown a placeholder that has this one.
    const ALIAS: &str = "lib/farside/mpi/libfarside-libmpi.so";
    dist.link(ALIAS, EXPORTS, |cc| cc.arg(SOURCE))?;
    for name in ["mpi", "mpich"] {
        let file = format!("lib/farside/mpi/libfarside-{name}.so");
        dist.link_as(&format!("lib{name}.so.12"), &file, EXPORTS, |cc| {
            cc.args([SOURCE, "-Wl,-rpath,$ORIGIN,--no-as-needed"])
                .arg(dist.path(ALIAS))
                .arg("-Wl,--as-needed")
        })?;
    }
    dist.symlink("libmpi.so.12", ALIAS)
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
