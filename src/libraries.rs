//! Finds the C libraries that are installed beside the executable.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, ensure};

/// One of the two sets of C libraries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Libraries {
    /// `libibverbs` and `librdmacm`, on `soft0`.
    Verbs,
    /// `libmpi`.
    Mpi,
}

impl Libraries {
    /// The folder that holds them, `../lib/farside/{verbs,mpi}` from the executable's. If they
    /// are absent, the error gives the command that builds them.
    pub fn folder(self) -> anyhow::Result<PathBuf> {
        let (name, library) = match self {
            Self::Verbs => ("verbs", "libibverbs.so.1"),
            Self::Mpi => ("mpi", "libmpi.so.12"),
        };
        let executable = std::env::current_exe().context("cannot find the farside executable")?;
        let prefix = executable.ancestors().nth(2).unwrap_or("/".as_ref());
        let folder = prefix.join("lib/farside").join(name);
        ensure!(
            folder.join(library).exists(),
            "Farside's {library} is not in {}. Run `cargo xtask dist` in Farside's source folder, \
             then use target/dist/bin/farside",
            folder.display()
        );
        Ok(folder)
    }

    /// A value for `LD_LIBRARY_PATH` that has their folder first, then the `rest`.
    pub fn search_path(self, rest: Option<OsString>) -> anyhow::Result<OsString> {
        let folder = self.folder()?;
        let mut path = std::env::join_paths([&folder])
            .with_context(|| format!("{} cannot be on a library path", folder.display()))?;
        // An empty entry would mean the working directory.
        if let Some(rest) = rest.filter(|rest| !rest.is_empty()) {
            path.push(":");
            path.push(rest);
        }
        Ok(path)
    }
}
