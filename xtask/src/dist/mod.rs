//! `cargo xtask dist`: builds the relocatable tree `target/dist/{bin,lib,include}`, and packs it.

mod archives;
mod glibc;
mod mpi;
mod verbs;

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use crate::Result;
use crate::shell::{Run, cargo, command, root};
use glibc::Glibc;

/// What Rust's standard library needs from the system.
const SYSTEM_LIBRARIES: [&str; 6] = ["-lgcc_s", "-lutil", "-lrt", "-lpthread", "-lm", "-ldl"];

/// A C interface: its name, the cargo package of its static library, and what installs it.
type Face = (&'static str, &'static str, fn(&Dist) -> Result);

const FACES: [Face; 2] = [
    ("verbs", verbs::PACKAGE, verbs::install),
    ("mpi", mpi::PACKAGE, mpi::install),
];

/// Builds the tree.
pub fn run(mut options: &[&str]) -> Result {
    let (mut debug, mut faces) = (false, FACES.to_vec());
    while !options.is_empty() {
        options = match options {
            ["--debug", rest @ ..] => {
                debug = true;
                rest
            }
            ["--only", name @ ("verbs" | "mpi"), rest @ ..] => {
                faces.retain(|face| face.0 == *name);
                rest
            }
            _ => return Err("dist takes --debug, and --only with verbs or mpi".into()),
        };
    }

    let dist = Dist::new(debug)?;
    // One command, so that the packages share one build of their dependencies.
    cargo("build --package farside")
        .args(faces.iter().flat_map(|face| ["--package", face.1]))
        .args((!debug).then_some("--release"))
        .envs((!debug).then(|| ("DIST_LINK_FLAGS", dist.glibc.cc_flags().join("\n"))))
        .run()?;

    let complete = faces.len() == FACES.len();
    if complete {
        unless_absent(fs::remove_dir_all(&dist.folder))?;
    }
    dist.copy(dist.built("farside"), "bin/farside")?;
    faces.iter().try_for_each(|face| face.2(&dist))?;
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        dist.copy(licence, &format!("share/doc/farside/{licence}"))?;
    }
    eprintln!("xtask: built {}", dist.folder.display());
    if complete && !debug {
        archives::build(&dist)?;
    }
    Ok(())
}

/// The tree being built. Destinations are relative to it, and sources to the repository.
#[derive(Clone)]
pub struct Dist {
    folder: PathBuf,
    artifacts: PathBuf,
    glibc: Glibc,
}

impl Dist {
    fn new(debug: bool) -> Result<Self> {
        // This program is `debug/xtask` in whichever target folder cargo uses.
        let xtask = env::current_exe()?;
        let target = xtask.ancestors().nth(2).ok_or("not run by cargo")?;
        Ok(Self {
            folder: root().join("target/dist"),
            artifacts: target.join(if debug { "debug" } else { "release" }),
            glibc: if debug {
                Glibc::System
            } else {
                Glibc::oldest()
            },
        })
    }

    /// A file that cargo has built, such as a static library.
    pub fn built(&self, name: &str) -> PathBuf {
        self.artifacts.join(name)
    }

    /// Where `relative` is in the tree.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.join(relative)
    }

    /// Copies a file, and makes it readable (and executable, if it was) by everyone.
    pub fn copy(&self, source: impl AsRef<Path>, destination: &str) -> Result {
        let (source, destination) = (root().join(source), self.vacate(destination)?);
        fs::copy(&source, &destination)
            .map_err(|error| format!("cannot copy {}: {error}", source.display()))?;
        let executable = source.metadata()?.permissions().mode() & 0o100 != 0;
        let mode = if executable { 0o755 } else { 0o644 };
        Ok(fs::set_permissions(
            destination,
            Permissions::from_mode(mode),
        )?)
    }

    /// Makes `link` point at `target`, which is relative to the link's folder.
    pub fn symlink(&self, target: &str, link: &str) -> Result {
        Ok(symlink(target, self.vacate(link)?)?)
    }

    /// Links the shared library `destination`, whose file name is its soname and which exports
    /// what `version_script` lists. `inputs` adds the code, for instance by [`whole_archive`].
    pub fn link(
        &self,
        destination: &str,
        version_script: impl AsRef<Path>,
        inputs: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result {
        let soname = destination.rsplit('/').next().unwrap_or(destination);
        self.link_as(soname, destination, version_script, inputs)
    }

    /// As [`Self::link`], for a library that the loader knows by another name than its file's.
    pub fn link_as(
        &self,
        soname: &str,
        destination: &str,
        version_script: impl AsRef<Path>,
        inputs: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result {
        let library = self.vacate(destination)?;
        let mut cc = command("cc");
        cc.args(["-shared", "-fPIC", "-O2", "-Wall", "-Wextra", "-Werror"])
            .args(self.glibc.cc_flags())
            .arg("-Wl,--gc-sections,-z,defs,-z,now,-z,noexecstack,--as-needed")
            .args(["-Xlinker", "-soname", "-Xlinker"])
            .arg(soname)
            .args(["-Xlinker", "--version-script", "-Xlinker"])
            .arg(version_script.as_ref())
            .arg("-o")
            .arg(&library);
        inputs(&mut cc).args(SYSTEM_LIBRARIES).run()
    }

    /// Makes room for a new file. Removing the old one leaves programs that use it unharmed.
    fn vacate(&self, relative: &str) -> Result<PathBuf> {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().ok_or("a file needs a folder")?)?;
        unless_absent(fs::remove_file(&path))?;
        Ok(path)
    }
}

/// Arguments for `cc` that take all of a static library; the linker then drops what is unused.
pub fn whole_archive(archive: PathBuf) -> [PathBuf; 3] {
    let (start, end) = ("-Wl,--whole-archive", "-Wl,--no-whole-archive");
    [start.into(), archive, end.into()]
}

fn unless_absent(removal: io::Result<()>) -> io::Result<()> {
    match removal {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
