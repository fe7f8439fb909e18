//! The distribution on glibc 2.28, which RHEL 8 has.

use std::process::Command;

use testkit::{Run, conda_environment, dist, repository, scratch, shell};

const SECONDS: u64 = 300;

/// Makes the working folder a root that has only glibc 2.28, a libgcc as old, the distribution, and
/// the test's programs. The arguments are the conda prefix, the distribution and the sources.
const MAKE_ROOT: &str = r#"
    sysroot=$1/x86_64-conda-linux-gnu/sysroot
    mkdir dev proc tmp
    cp -a "$sysroot/lib64" "$2" .
    cp "$1/lib/libgcc_s.so.1" lib64
    old=(--sysroot="$sysroot" -B"$sysroot/usr/lib64" -L"$sysroot/usr/lib64" -Wl,--allow-shlib-undefined)
    dist/bin/mpicc "${old[@]}" "$3/sum.c" -o sum
    cc "${old[@]}" "$3/devices.c" -Ldist/lib/farside/verbs -libverbs -o devices"#;

#[test]
#[ignore = "needs `cargo xtask dist`, built with micromamba"]
fn no_binary_needs_a_newer_glibc() {
    let list = r#"find "$1/bin/farside" "$1/lib/farside" -type f \( -name farside -o -name '*.so*' \) \
        -exec objdump --private-headers {} + | grep -o 'GLIBC_2\.[0-9]*' | cut -d. -f2 | sort -n | tail -1"#;
    let newest = shell(list).arg(dist()).succeeds_within(SECONDS).stdout;
    let minor: u32 = newest.trim().parse().unwrap();
    assert!(minor <= 28, "something needs glibc 2.{minor}");
}

#[test]
#[ignore = "needs root, conda-forge and `cargo xtask dist`, built with micromamba"]
fn mpi_and_verbs_programs_run_on_it() {
    let (root, sources) = (scratch(), repository().join("tests/install"));
    let prefix = conda_environment(&["sysroot_linux-64=2.28", "libgcc=14"]);
    shell(MAKE_ROOT)
        .args([prefix, dist(), sources])
        .current_dir(&root)
        .succeeds_within(SECONDS);
    let farside = |arguments: &str| {
        let enter = r#"mount --rbind /dev dev; mount --rbind /proc proc; exec chroot . "$@""#;
        Command::new("unshare")
            .args(["--mount", "sh", "-ec", enter, "sh", "/dist/bin/farside"])
            .args(arguments.split(' '))
            .env_remove("TMPDIR")
            .current_dir(&root)
            .succeeds_within(SECONDS)
    };
    for link in ["shm", "tcp"] {
        farside(&format!("mpirun -n 3 --link {link} /sum")).says("sum 3 by Farside");
    }
    farside("run /devices").says("soft0 at /sys/class/infiniband/soft0/ on glibc 2.28");
}
