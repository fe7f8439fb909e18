//! The Debian packages that the checks need, and installing those that are missing.

use std::process::Command;

use crate::Result;
use crate::shell::{Run, command, is_root};

/// What `tools/rxe-vm` needs, and the libraries that reach its devices.
pub const GUEST: &[&str] = &[
    "busybox-static",
    "cpio",
    "gcc",
    "ibverbs-providers",
    "iproute2",
    "kmod",
    "libelf1",
    "librdmacm1",
    "make",
    "qemu-system-x86",
    "xz-utils",
];

/// What the linters and the ignored tests need.
pub const TESTS: &[&str] = &[
    "clang-14",
    "cmake",
    "fio",
    "g++",
    "gfortran",
    "ibverbs-utils",
    "libclang-14-dev",
    "libfabric-bin",
    "libibverbs-dev",
    "libmpich-dev",
    "libopenmpi3",
    "librdmacm-dev",
    "mpich",
    "munge",
    "netpipe-mpich2",
    "nwchem-mpich",
    "openmpi-bin",
    "perftest",
    "pkg-config",
    "python3-pyverbs",
    "python3-venv",
    "qperf",
    "rdma-core",
    "rdmacm-utils",
    "scalapack-mpi-test",
    "shellcheck",
    "slurm-wlm",
    "strace",
    "tshark",
    "ucx-utils",
    "valgrind",
];

/// Installs those of `wanted` that are missing, through `sudo` unless this is root.
pub fn install(wanted: &[&str]) -> Result {
    let known = command("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status} ${Package}\n"])
        .read()?;
    let installed: Vec<&str> = known
        .lines()
        .filter_map(|line| line.strip_prefix("installed "))
        .collect();
    let mut missing = wanted.to_vec();
    missing.retain(|name| !installed.contains(name));
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("xtask: installing {}", missing.join(" "));
    update_lists()?;
    apt_get()?
        .args(["install", "--yes", "--no-install-recommends"])
        .args(missing)
        .run()
}

fn update_lists() -> Result {
    apt_get()?.arg("update").run()
}

fn apt_get() -> Result<Command> {
    let mut apt = command(if is_root()? { "env" } else { "sudo" });
    apt.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    Ok(apt)
}
