//! Packs the tree as a tarball and as a Debian package, in `target/packages`.

use std::env::consts::ARCH;
use std::fs;
use std::path::Path;
use std::process::Command;

use super::{Dist, unless_absent};
use crate::Result;
use crate::shell::{Run, command, root};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// On no search path, so that nothing in the tree can shadow the system's rdma-core or MPI.
const PREFIX: &str = "opt/farside";

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/farside"),
    ("fish", "usr/share/fish/vendor_completions.d/farside.fish"),
    ("zsh", "usr/share/zsh/vendor-completions/_farside"),
];

const DESCRIPTION: &str = "\
write, test and measure RDMA and MPI programs on any Linux machine
 A software RDMA device that needs no root and no kernel module, drop-in
 libibverbs, librdmacm and libmpi on top of it, and the farside command.";

/// Makes both packages from a complete tree.
pub fn build(dist: &Dist) -> Result {
    let folder = root().join("target/packages");
    unless_absent(fs::remove_dir_all(&folder))?;
    fs::create_dir_all(&folder)?;
    tarball(dist, &folder)?;
    deb(dist, &folder)?;
    eprintln!("xtask: packed it in {}", folder.display());
    Ok(())
}

fn tarball(dist: &Dist, folder: &Path) -> Result {
    let name = format!("farside-{VERSION}");
    let file = folder.join(format!("{name}-{ARCH}-linux.tar.gz"));
    // `S` leaves the targets of symbolic links alone.
    let rename = format!(r"--transform=s,^\.,{name},S");
    tar(&dist.folder, &file).args([&rename, "."]).run()
}

/// Uses `ar`, which comes with the linker, so that it works where dpkg is absent.
fn deb(dist: &Dist, folder: &Path) -> Result {
    let stage = Dist {
        folder: folder.join("stage"),
        ..dist.clone()
    };
    command("cp")
        .arg("--archive")
        .args([&dist.folder, &stage.vacate(&format!("data/{PREFIX}"))?])
        .run()?;
    stage.symlink(&format!("/{PREFIX}/bin/farside"), "data/usr/bin/farside")?;
    for (shell, file) in COMPLETIONS {
        let mut farside = command(dist.path("bin/farside"));
        let script = farside.args(["completions", shell]).read()?;
        fs::write(stage.vacate(&format!("data/{file}"))?, script)?;
    }
    fs::write(
        stage.vacate("control/control")?,
        control(&dist.glibc.version()?),
    )?;
    fs::write(stage.path("debian-binary"), "2.0\n")?;
    for part in ["control", "data"] {
        let file = stage.path(&format!("{part}.tar.gz"));
        tar(&stage.path(part), &file).arg(".").run()?;
    }
    command("ar")
        .current_dir(&stage.folder)
        .arg("rcD")
        .arg(folder.join(format!("farside_{VERSION}_{}.deb", architecture())))
        .args(["debian-binary", "control.tar.gz", "data.tar.gz"])
        .run()?;
    Ok(fs::remove_dir_all(&stage.folder)?)
}

fn control(glibc: &str) -> String {
    format!(
        "Package: farside\n\
         Version: {VERSION}\n\
         Architecture: {}\n\
         Maintainer: The Farside project\n\
         Section: devel\n\
         Priority: optional\n\
         Depends: libc6 (>= {glibc}), libgcc-s1\n\
         Description: {DESCRIPTION}\n",
        architecture()
    )
}

/// Debian's name for this processor.
fn architecture() -> &'static str {
    match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64el",
        other => other,
    }
}

/// Packs from `source` into `file`, with the same owner and modes whoever built it.
fn tar(source: &Path, file: &Path) -> Command {
    let mut tar = command("tar");
    tar.current_dir(source)
        .args(["--create", "--gzip", "--sort=name", "--mode=a+rX,go-w"])
        .args(["--owner=0", "--group=0", "--numeric-owner", "--file"])
        .arg(file);
    tar
}
