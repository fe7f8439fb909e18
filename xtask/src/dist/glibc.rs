//! The glibc that the tree is linked against, which is the oldest that it then loads on.

use std::env::consts::ARCH;
use std::fs;
use std::path::PathBuf;

use super::unless_absent;
use crate::Result;
use crate::shell::{Run, command, root};

/// That of RHEL 8, which many clusters run.
const PORTABLE: &str = "2.28";

#[derive(Clone)]
pub enum Glibc {
    /// This machine's.
    System,
    /// [`PORTABLE`], whose headers and libraries are in this sysroot.
    Portable(PathBuf),
}

impl Glibc {
    /// The portable one if it can be installed, and else the system's, with a warning.
    pub fn oldest() -> Self {
        install_sysroot().map(Self::Portable).unwrap_or_else(|error| {
            eprintln!(
                "xtask: warning: this build will need a glibc as new as this machine's. Linking \
                 against glibc {PORTABLE} needs micromamba and conda-forge: {error}"
            );
            Self::System
        })
    }

    pub fn version(&self) -> Result<String> {
        match self {
            Self::Portable(_) => Ok(PORTABLE.into()),
            Self::System => {
                let name = command("getconf").arg("GNU_LIBC_VERSION").read()?;
                Ok(name.trim().trim_start_matches("glibc ").into())
            }
        }
    }

    /// What makes `cc` compile and link for it.
    pub fn cc_flags(&self) -> Vec<String> {
        let Self::Portable(sysroot) = self else {
            return Vec::new();
        };
        let sysroot = sysroot.display();
        vec![
            format!("--sysroot={sysroot}"),
            // Else the compiler finds this machine's start files and libraries first.
            format!("-B{sysroot}/usr/lib64"),
            format!("-L{sysroot}/usr/lib64"),
            // This machine's libgcc_s needs this machine's glibc, but the one that is loaded will not.
            "-Wl,--allow-shlib-undefined".into(),
        ]
    }
}

fn install_sysroot() -> Result<PathBuf> {
    if ARCH != "x86_64" {
        return Err("it is set up only for x86-64".into());
    }
    let prefix = root().join(format!("target/glibc-{PORTABLE}"));
    let installed = prefix.join(".installed");
    if !installed.exists() {
        unless_absent(fs::remove_dir_all(&prefix))?;
        command("micromamba")
            .args(["create", "--quiet", "--yes", "--override-channels"])
            .args(["--channel", "conda-forge", "--prefix"])
            .arg(&prefix)
            .arg(format!("sysroot_linux-64={PORTABLE}"))
            .read()?;
        fs::write(installed, "")?;
    }
    Ok(prefix.join("x86_64-conda-linux-gnu/sysroot"))
}
