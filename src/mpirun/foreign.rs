//! Stops a program from running on another MPI library while its user thinks that it is Farside's.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::bail;
use nix::unistd::Pid;

use crate::libraries::Libraries;

/// Fails if `program` is linked to an MPI library that would not be Farside's. This catches
/// libraries that are missing, or that never speak PMI-1.
pub fn check_program(program: &OsStr) -> anyhow::Result<()> {
    // `eval` starts hundreds of jobs of this very executable, and `ldd` would take much of its time.
    let Some(path) =
        locate(program).filter(|path| std::env::current_exe().ok().as_ref() != Some(path))
    else {
        return Ok(());
    };
    let mut ldd = Command::new("ldd");
    ldd.envs(
        Libraries::Mpi
            .search_path()
            .map(|path| ("LD_LIBRARY_PATH", path)),
    );
    let Ok(listing) = ldd.arg(path).output() else {
        return Ok(());
    };
    // Each line is `NAME => PATH (ADDRESS)` or `NAME => not found`.
    for line in String::from_utf8_lossy(&listing.stdout).lines() {
        if let Some((name, found)) = line.trim().split_once(" => ") {
            let library = found.rsplit_once(" (").map_or(name, |(path, _)| path);
            if is_foreign(library) {
                bail!("{program:?} needs {}", explain(library));
            }
        }
    }
    Ok(())
}

/// The other MPI library that a running process has loaded, if any. This catches the programs
/// that scripts start, and libraries that are opened at run time.
pub fn loaded_by(process: Pid) -> Option<String> {
    let maps = std::fs::read(format!("/proc/{process}/maps")).ok()?;
    let maps = String::from_utf8_lossy(&maps);
    let mut files = maps.lines().filter_map(|line| line.get(line.find('/')?..));
    files.find(|file| is_foreign(file)).map(String::from)
}

/// Names `library`, and says what to do about it.
pub fn explain(library: &str) -> String {
    let remedy = match Libraries::Mpi.folder() {
        Err(absent) => absent.to_string(),
        Ok(folder) => format!(
            "Rebuild the program with Farside's mpicc, or remove its RPATH if it was built for \
             MPICH, so that it loads libmpi from {}",
            folder.display()
        ),
    };
    format!(
        "{library}, which is not Farside's MPI.\n{remedy}.\n\
         To run on the other library anyway, pass --system-mpi."
    )
}

fn is_foreign(library: &str) -> bool {
    let (folder, file) = library.rsplit_once('/').unwrap_or(("", library));
    let stem = file.split(['.', '-']).next();
    matches!(stem, Some("libmpi" | "libmpich")) && !Path::new(folder).ends_with("farside/mpi")
}

/// The file that running `program` would execute.
pub fn locate(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return std::path::absolute(program).ok();
    }
    let search = std::env::var_os("PATH")?;
    let mut candidates = std::env::split_paths(&search).map(|folder| folder.join(program));
    candidates.find(|path| path.is_file())
}

#[test]
fn only_other_mpi_libraries_are_foreign() {
    assert!(is_foreign("/usr/lib/libmpich.so.12.2.2"));
    assert!(is_foreign("libmpi.so.40"));
    assert!(!is_foreign("/opt/my tools/lib/farside/mpi/libmpi.so.12"));
    assert!(!is_foreign("/usr/lib/libmpichfort.so.12"));
}
