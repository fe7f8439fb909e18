//! Fortran programs, which reach Farside through MPICH's bindings.

use std::fs;
use std::path::Path;
use std::process::Command;

use testkit::{Finished, Run, dist, scratch, shell};

use crate::{Program, SECONDS, all_passed, source};

/// Runs `program` under Hydra, which does nothing to make it load Farside.
fn passes_by_itself(program: &Path) {
    let mut hydra = Command::new("mpiexec.hydra");
    hydra.args(["-n", "2"]).arg(program);
    hydra.current_dir(program.parent().unwrap());
    hydra.env_remove("LD_LIBRARY_PATH");
    all_passed(&hydra.succeeds_within(SECONDS), 2);
}

/// Runs `script` in `folder`, with the distribution as `$1`, on a `PATH` that has every command of
/// the system but MPICH's. Open MPI's remain.
fn without_mpich(folder: &Path, script: &str) -> Finished {
    let hide = r#"mkdir bin; ln -s /usr/bin/* bin; rm bin/*.mpich
        for name in mpifort mpif90 mpif77; do ln -sf /usr/bin/$name.openmpi bin/$name; done
        PATH=$PWD/bin"#;
    shell(&format!("{hide}; {script}"))
        .args([dist(), source("")])
        .current_dir(folder)
        .finishes_within(SECONDS)
}

#[test]
#[ignore = "needs `cargo xtask dist`, gfortran, libmpich-dev and mpich"]
fn mpifort_links_a_program_to_farside() {
    for (wrapper, name) in [("mpif77", "classic.f90"), ("mpifort", "modern.f90")] {
        let mut mpifort = Command::new(dist().join("bin").join(wrapper));
        passes_by_itself(&Program::build(mpifort.arg(source(name))).path);
    }
}

#[test]
#[ignore = "needs `cargo xtask dist`, cmake, gfortran, libmpich-dev and mpich"]
fn cmake_finds_farside_for_fortran_too() {
    let folder = scratch();
    shell(r#"cmake -S "$2" -B . -DMPI_HOME="$1" -DFORTRAN=ON; cmake --build . --target modern"#)
        .args([dist(), source("")])
        .current_dir(&folder)
        .succeeds_within(SECONDS);
    passes_by_itself(&folder.path().join("modern"));
}

#[test]
#[ignore = "needs `cargo xtask dist`, gfortran and openmpi-bin"]
fn mpifort_says_what_to_install_where_the_bindings_are_absent() {
    let failed = without_mpich(scratch().path(), r#""$1/bin/mpifort" "$2/modern.f90""#);
    failed.says("MPICH's mpifort is not on PATH");
    assert_eq!(failed.status.code(), Some(1), "{failed}");
}

#[test]
#[ignore = "needs `cargo xtask dist`, cmake, gfortran and openmpi-bin"]
fn cmake_takes_no_other_fortran_where_the_bindings_are_absent() {
    let folder = scratch();
    let configure = r#"cmake -S "$2" -B . -DMPI_HOME="$1" -DFORTRAN=ON"#;
    without_mpich(folder.path(), configure).says("Could NOT find MPI_Fortran");
    let cache = fs::read_to_string(folder.path().join("CMakeCache.txt")).unwrap();
    let wrapper = format!("MPI_Fortran_COMPILER:FILEPATH={}/", dist().display());
    assert!(cache.contains(&wrapper), "{cache}");
    assert!(
        cache.contains("MPI_Fortran_LIB_NAMES:STRING=mpi\n"),
        "{cache}"
    );
}
