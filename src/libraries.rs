//! Finds the C libraries that are installed beside the executable.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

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

    /// The files in the folder that are preloaded, under names that no other folder has.
    fn preloads(self) -> &'static [&'static str] {
        match self {
            Self::Verbs => &["libfarside-verbs.so", "libfarside-run.so"],
            Self::Mpi => &["libfarside-mpi.so", "libfarside-mpich.so"],
        }
    }

    /// The variables that make a program use these libraries, whatever its `RPATH` says. `present`
    /// gives the value that a variable would have otherwise.
    pub fn environment(
        self,
        present: impl Fn(&'static str) -> Option<OsString>,
    ) -> anyhow::Result<Vec<(&'static str, OsString)>> {
        let (path, preload, sanitizer) = ("LD_LIBRARY_PATH", "LD_PRELOAD", "ASAN_OPTIONS");
        let preloads = self.preload_list(&present(preload).unwrap_or_default())?;
        // AddressSanitizer refuses to start behind a preloaded library. Ours turn that off in its
        // default options, but a program may define those itself.
        let mut options = OsString::from("verify_asan_link_order=0:");
        options.extend(present(sanitizer));
        Ok(vec![
            (path, self.search_path(present(path))?),
            (preload, preloads),
            (sanitizer, options),
        ])
    }

    /// A value for `LD_PRELOAD`. The user's own come first, so that they can wrap ours.
    pub fn preload_list(self, present: &OsStr) -> anyhow::Result<OsString> {
        let entries = present.as_bytes().split(|byte| b" :".contains(byte));
        let is_ours = |path: &Path| self.preloads().iter().any(|name| path.ends_with(name));
        let theirs = entries
            .filter(|entry| !entry.is_empty())
            .map(|entry| PathBuf::from(OsStr::from_bytes(entry)))
            .filter(|path| !is_ours(path));
        // The loader splits the list at spaces, but finds a bare name on the library path. A whole
        // path is better, as it outlasts a script that replaces the library path.
        let mut folder = self.folder()?;
        if folder.as_os_str().as_bytes().contains(&b' ') {
            folder.clear();
        }
        let ours = self.preloads().iter().map(|name| folder.join(name));
        Ok(std::env::join_paths(theirs.chain(ours))?)
    }

    /// A value for `LD_LIBRARY_PATH` that has their folder first, then the `rest`.
    fn search_path(self, rest: Option<OsString>) -> anyhow::Result<OsString> {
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
