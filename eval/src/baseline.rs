//! Finds out which MPI library the baseline's ranks really load.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::results::Library;

/// What the dynamic loader's log has before each library that it has loaded.
const LOADED: &str = "calling init: ";
/// How the names of those logs start.
const LOG: &str = "loader";

/// Has every process of `command` list its libraries in `folder`.
pub fn watch(command: &mut Command, folder: &Path) {
    command
        .env("LD_DEBUG", "libs")
        .env("LD_DEBUG_OUTPUT", folder.join(LOG));
}

/// The library of a job that was [`watch`]ed, and whose ranks were asked for Farside's counters.
pub fn identify(folder: &Path) -> Result<Library> {
    let mut path = None;
    for entry in std::fs::read_dir(folder)? {
        let file = entry?.path();
        if file.file_stem().is_some_and(|stem| stem == LOG) {
            let log = std::fs::read(file)?;
            path = path.or(mpi_library(&String::from_utf8_lossy(&log)).map(real_path));
        }
    }
    Ok(Library {
        path,
        is_farside: !crate::profile::files(folder)?.is_empty(),
    })
}

/// A library is initialised after those that it needs, so MPI comes before its language bindings.
fn mpi_library(log: &str) -> Option<&str> {
    let mut loaded = log
        .lines()
        .filter_map(|line| Some(line.split_once(LOADED)?.1));
    loaded.find(|path| {
        let name = path.rsplit('/').next().unwrap_or(path);
        ["libmpi.", "libmpi_", "libmpich."]
            .iter()
            .any(|start| name.starts_with(start))
    })
}

/// The file behind any links, whose name has the version.
fn real_path(path: &str) -> String {
    std::fs::canonicalize(path).map_or(path.into(), |real| real.display().to_string())
}

#[test]
fn a_library_counts_only_if_it_was_loaded_and_not_merely_looked_for() {
    let log = " 7:\t  trying file=/opt/a/libmpich.so.12\n\
               7:\tcalling init: /libmpi.d/libc.so.6\n\
               7:\tcalling init: /opt/my mpi/libmpich.so.12\n\
               7:\tcalling init: /opt/my mpi/libmpi_cxx.so.12\n";
    assert_eq!(mpi_library(log), Some("/opt/my mpi/libmpich.so.12"));
    assert_eq!(mpi_library("7:\tcalling init: /lib/libmpfr.so.6"), None);
}
