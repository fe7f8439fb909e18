//! One program of a job: its file, its working directory and its variables.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::unistd::{AccessFlags, access};
use settings::{Settings, TABLE};

use super::arguments::{JobFlags, ProgramFlags};
use super::foreign;
use crate::libraries::Libraries;

/// Where `execvp` looks if there is no `PATH`.
const USUAL_PATH: &str = "/bin:/usr/bin";

/// What every rank of one program starts with.
pub struct Program {
    /// The program's name and its arguments.
    pub words: Vec<OsString>,
    /// The whole environment.
    pub variables: BTreeMap<OsString, OsString>,
    /// The working directory, unless it is the launcher's.
    pub folder: Option<PathBuf>,
    /// The folders that are searched for a name without a slash.
    search: Vec<PathBuf>,
}

impl Program {
    pub fn new(flags: &ProgramFlags, job: &JobFlags) -> Result<Self> {
        let mut variables = inherited(flags, job);
        let folder = flags.wdir.as_deref().map(working_directory).transpose()?;
        variables.extend(folder.iter().map(|folder| ("PWD".into(), folder.into())));
        for text in job.genv.iter().chain(&flags.env) {
            variables.extend(assignment(text)?);
        }
        let own_path = std::env::var_os("PATH").unwrap_or(USUAL_PATH.into());
        let path = variables.get(OsStr::new("PATH")).unwrap_or(&own_path);
        let search = flags
            .path
            .iter()
            .chain([path])
            .flat_map(std::env::split_paths);
        // Other launchers look in the working directory too.
        let search = search.chain([".".into()]).collect();
        if !job.system_mpi {
            choose_farside(&mut variables)?;
        }
        Ok(Self {
            words: flags.command.clone(),
            variables,
            folder,
            search,
        })
    }

    /// The settings that its ranks will read.
    pub fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::default();
        for entry in TABLE {
            let text = self.variables.get(OsStr::new(entry.variable));
            if let Some(text) = text.filter(|text| !text.is_empty()) {
                settings.set(entry.name, &text.to_string_lossy())?;
            }
        }
        Ok(settings)
    }

    /// The file that `name` means. A relative path counts from the ranks' working directory, and
    /// failing that from the launcher's.
    pub fn locate(&self, name: &OsStr) -> io::Result<PathBuf> {
        let paths = match name.as_bytes().contains(&b'/') {
            true => vec![name.into()],
            false => Vec::from_iter(self.search.iter().map(|folder| folder.join(name))),
        };
        let bases = || self.folder.as_deref().into_iter().chain([Path::new("")]);
        let mut error = io::Error::from_raw_os_error(libc::ENOENT);
        for path in paths
            .iter()
            .flat_map(|path| bases().map(move |base| base.join(path)))
        {
            if path.is_file() && access(&path, AccessFlags::X_OK).is_ok() {
                return std::path::absolute(path);
            } else if path.exists() {
                error = io::Error::from_raw_os_error(libc::EACCES);
            }
        }
        Err(error)
    }

    /// The command for one rank. `file` is where the program was [located](Self::locate).
    pub fn command(&self, file: &Path) -> Command {
        let mut command = Command::new(file);
        command.arg0(&self.words[0]).args(&self.words[1..]);
        command.env_clear().envs(&self.variables);
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        command
    }
}

/// The launcher's variables that the flags pass on.
fn inherited(flags: &ProgramFlags, job: &JobFlags) -> BTreeMap<OsString, OsString> {
    let own = flags.envlist.as_deref().or(flags.envnone.then_some(""));
    let shared = job.genvlist.as_deref().or(job.genvnone.then_some(""));
    let listed = own.or(shared).filter(|_| !flags.envall);
    let is_passed = |name: &OsStr| {
        name.as_bytes().starts_with(b"FARSIDE_")
            || listed.is_none_or(|names| names.split(',').any(|listed| name == listed.trim()))
    };
    std::env::vars_os()
        .filter(|(name, _)| is_passed(name))
        .collect()
}

fn working_directory(folder: &Path) -> Result<PathBuf> {
    let check = || {
        access(&folder.join("."), AccessFlags::X_OK)?;
        std::path::absolute(folder)
    };
    check().with_context(|| format!("cannot work in {}", folder.display()))
}

/// Reads `NAME=VALUE`. `NAME` alone means the launcher's value, if it has one.
fn assignment(text: &OsStr) -> Result<Option<(OsString, OsString)>> {
    let mut parts = text
        .as_bytes()
        .splitn(2, |&byte| byte == b'=')
        .map(OsStr::from_bytes);
    let name = parts.next().unwrap_or_default();
    ensure!(!name.is_empty(), "the variable in {text:?} has no name");
    let value = parts
        .next()
        .map(OsString::from)
        .or_else(|| std::env::var_os(name));
    Ok(value.map(|value| (name.into(), value)))
}

/// Has the ranks load Farside's MPI library, and no other.
fn choose_farside(variables: &mut BTreeMap<OsString, OsString>) -> Result<()> {
    // Rust programs need no library; `foreign` stops the programs that do.
    if Libraries::Mpi.folder().is_ok() {
        let chosen = Libraries::Mpi.environment(|name| variables.get(OsStr::new(name)).cloned())?;
        variables.extend(chosen.into_iter().map(|(name, text)| (name.into(), text)));
    }
    variables.extend(foreign::STOP_OPEN_MPI.map(|(name, text)| (name.into(), text.into())));
    Ok(())
}
