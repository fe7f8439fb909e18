//! Stops a program from running on another MPI library while its user thinks that it is Farside's.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use anyhow::bail;
use nix::unistd::Pid;

use super::program::Program;
use crate::libraries::Libraries;

/// Variables that make Open MPI fail in `MPI_Init`. It never speaks to this launcher, so under a
/// script it would otherwise run each rank as a job of its own.
pub const STOP_OPEN_MPI: [(&str, &str); 2] = [
    // It prints this as the name of a component that it lacks.
    (
        "OMPI_MCA_pml",
        "none: the program uses Open MPI which is not Farside's MPI. Rebuild it with Farside's \
         mpicc or pass --system-mpi",
    ),
    // Else that message goes through a daemon, which often loses it.
    ("OMPI_MCA_ess_singleton_isolated", "1"),
];

/// Commands that run the first of their arguments that is a program.
const WRAPPERS: [&str; 18] = [
    "chrt",
    "env",
    "gdb",
    "heaptrack",
    "hwloc-bind",
    "ionice",
    "ltrace",
    "nice",
    "nohup",
    "numactl",
    "prlimit",
    "setarch",
    "stdbuf",
    "strace",
    "taskset",
    "time",
    "timeout",
    "valgrind",
];

/// Fails if `program`, or the one that it wraps, is linked to an MPI library that would not be
/// Farside's. This catches libraries that are missing, or that never speak PMI-1.
pub fn check(program: &Program) -> anyhow::Result<()> {
    let mut library_path = program
        .variables
        .get(OsStr::new("LD_LIBRARY_PATH"))
        .map(OsString::as_os_str);
    for (at, word) in program.words.iter().enumerate() {
        if let Some(path) = word.as_bytes().strip_prefix(b"LD_LIBRARY_PATH=") {
            library_path = Some(OsStr::from_bytes(path));
        }
        match program.locate(word) {
            Ok(file)
                if WRAPPERS.iter().any(|wrapper| file.ends_with(wrapper))
                    && at + 1 < program.words.len() => {}
            Ok(file) => return check_file(word, &file, library_path, program),
            Err(_) if at == 0 => break,
            Err(_) => {}
        }
    }
    Ok(())
}

fn check_file(
    name: &OsStr,
    file: &Path,
    library_path: Option<&OsStr>,
    program: &Program,
) -> anyhow::Result<()> {
    // `eval` starts hundreds of jobs of this very executable, and `ldd` would take much of its time.
    if std::env::current_exe().is_ok_and(|own| own == file) {
        return Ok(());
    }
    let mut ldd = Command::new("ldd");
    ldd.env("LD_LIBRARY_PATH", library_path.unwrap_or_default());
    // Without the user's own preloads, which would run in `ldd`'s shell.
    let preloads = Libraries::Mpi.preload_list(OsStr::new(""));
    ldd.env("LD_PRELOAD", preloads.unwrap_or_default());
    if let Some(folder) = &program.folder {
        ldd.current_dir(folder);
    }
    let Ok(listing) = ldd.arg(file).output() else {
        return Ok(());
    };
    // Each line is `NAME => PATH (ADDRESS)` or `NAME => not found`.
    for line in String::from_utf8_lossy(&listing.stdout).lines() {
        if let Some((needed, found)) = line.trim().split_once(" => ") {
            let library = found.rsplit_once(" (").map_or(needed, |(path, _)| path);
            if is_foreign(library) {
                bail!("{name:?} needs {}", explain(library));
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
            "Rebuild the program with Farside's mpicc, so that it loads libmpi from {}. One that \
             was built for MPICH only needs to keep the LD_PRELOAD that this launcher sets",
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

#[test]
fn only_other_mpi_libraries_are_foreign() {
    assert!(is_foreign("/usr/lib/libmpich.so.12.2.2"));
    assert!(is_foreign("libmpi.so.40"));
    assert!(!is_foreign("/opt/my tools/lib/farside/mpi/libmpi.so.12"));
    assert!(!is_foreign("/usr/lib/libmpichfort.so.12"));
}
