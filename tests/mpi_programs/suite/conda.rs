//! Applications from conda-forge's unmodified packages, which have an `RPATH` to its MPICH. Each
//! expected result is what that MPICH gives on two ranks.

use std::path::{Path, PathBuf};

use testkit::{Finished, conda_environment, repository, scratch};

use crate::applications::run_in;
use crate::{LINKS, mpirun};

fn input(name: &str) -> PathBuf {
    repository()
        .join("tests/mpi_programs/applications")
        .join(name)
}

/// Runs `program` in `folder`, and checks that both of its ranks ran on Farside.
fn run(folder: &Path, link: &str, program: &Path, arguments: &[&str]) -> Finished {
    let mut job = mpirun(2, link, program);
    job.args(arguments)
        .envs([("OMP_NUM_THREADS", "1"), ("OPENBLAS_NUM_THREADS", "1")]);
    run_in(folder, 2, &mut job)
}

/// Runs a script of `applications` on each link, with the Python of `prefix`.
fn script_prints(prefix: &Path, command_line: &str, expected: &str) {
    let mut words: Vec<_> = command_line.split(' ').collect();
    let script = input(words[0]);
    words[0] = script.to_str().unwrap();
    for link in LINKS {
        run(scratch().path(), link, &prefix.join("bin/python"), &words).says(expected);
    }
}

fn python_on_mpich_4() -> PathBuf {
    conda_environment(&[
        "mpich=4.3",
        "mpi4py=4.1",
        "petsc4py=3.24",
        "petsc=3.24=real*",
        "h5py=3.16=mpi_mpich*",
        "netcdf4=1.7=mpi_mpich*",
        "libpnetcdf=1.14=mpi_mpich*",
    ])
}

fn petsc_solves(prefix: &Path) {
    script_prints(prefix, "poisson.py", "its 32 norm 11329.209680");
    let directly = "poisson.py -ksp_type preonly -pc_type lu -pc_factor_mat_solver_type mumps";
    script_prints(prefix, directly, "its 1 norm 11329.209184");
}

#[test]
#[ignore = "needs `cargo xtask dist` and conda-forge"]
fn h5py_writes_a_file_collectively() {
    script_prints(&python_on_mpich_4(), "hdf5.py", "sum 1000000\n");
}

#[test]
#[ignore = "needs `cargo xtask dist` and conda-forge"]
fn netcdf_writes_through_hdf5_and_through_pnetcdf() {
    for script in ["netcdf.py NETCDF4", "netcdf.py NETCDF3_64BIT_DATA"] {
        script_prints(&python_on_mpich_4(), script, "sum 3\n");
    }
}

#[test]
#[ignore = "needs `cargo xtask dist` and conda-forge"]
fn petsc_for_mpich_4_solves_by_iteration_and_with_mumps() {
    petsc_solves(&python_on_mpich_4());
}

#[test]
#[ignore = "needs `cargo xtask dist` and conda-forge"]
fn petsc_for_mpich_5_solves_by_iteration_and_with_mumps() {
    let packages = ["mpich=5.0", "petsc4py=3.25", "petsc=3.25=real*"];
    petsc_solves(&conda_environment(&packages));
}

/// Only `cargo xtask ci applications` runs these, since each installs an environment of its own.
mod whole_applications {
    use std::fs;
    use std::process::Command;

    use testkit::{Run, cached, shell};

    use super::*;
    use crate::SECONDS;

    fn lammps() -> PathBuf {
        let installer = repository().join("tools/install-lammps");
        let folder = cached("lammps", fs::read(&installer).unwrap(), |folder| {
            let mut install = Command::new(&installer);
            install.arg(folder.join("env")).succeeds_within(3 * SECONDS);
        });
        folder.join("env/bin/lmp")
    }

    #[test]
    #[ignore = "needs `cargo xtask dist` and conda-forge"]
    fn lammps_melts_a_salt() {
        let salt = repository().join("benches/salt.lammps");
        let arguments = ["-in", salt.to_str().unwrap(), "-var", "steps", "200"];
        for link in LINKS {
            run(scratch().path(), link, &lammps(), &arguments)
                .says("energy -4.2667 temperature 0.8177");
        }
    }

    /// It is written in Fortran.
    #[test]
    #[ignore = "needs `cargo xtask dist` and conda-forge"]
    fn abinit_finds_the_energy_of_silicon() {
        let abinit = conda_environment(&["mpich=4.3", "abinit=10.0"]).join("bin/abinit");
        for link in LINKS {
            let folder = scratch();
            for name in ["silicon.abi", "silicon.psp"] {
                fs::copy(input(name), folder.path().join(name)).unwrap();
            }
            run(folder.path(), link, &abinit, &["silicon.abi"]).says(" -7.799436165");
        }
    }

    /// It is written in Fortran and C++. The check reads back the weights that the ranks wrote.
    #[test]
    #[ignore = "needs `cargo xtask dist` and conda-forge"]
    fn esmf_for_mpich_5_carries_a_field_between_grids() {
        let bin = conda_environment(&["mpich=5.0", "esmf=8.9=mpi_mpich*"]).join("bin");
        let arguments = ["-s", "coarse.nc", "-d", "fine.nc", "-w", "w.nc", "--check"];
        for link in LINKS {
            let folder = scratch();
            shell(r#""$1" 10 | "$2" -o coarse.nc; "$1" 6 | "$2" -o fine.nc"#)
                .args([input("globe"), bin.join("ncgen")])
                .current_dir(&folder)
                .succeeds_within(SECONDS);
            run(
                folder.path(),
                link,
                &bin.join("ESMF_RegridWeightGen"),
                &arguments,
            )
            .says("Mean relative error     =    2.35019315")
            .says("Maximum relative error  =    1.84069836");
        }
    }

    #[test]
    #[ignore = "needs `cargo xtask dist` and conda-forge"]
    fn meep_sends_a_pulse_along_a_waveguide() {
        let prefix = conda_environment(&["mpich=4.3", "pymeep=1.34=mpi_mpich*"]);
        script_prints(&prefix, "waveguide.py", "flux 1.151909 field 68.7712");
    }
}
