//! Downloads that are kept between runs, under `~/.cache/farside-tests`.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, io};

use crate::{Run, shell};

const DOWNLOAD_SECONDS: u64 = 900;

/// A folder that `fill` fills once, however many tests and processes ask for it. It is filled
/// afresh for each new `key`, and if an earlier attempt did not finish.
pub fn cached(name: &str, key: impl Hash, fill: impl FnOnce(&Path)) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    let folder = cache().join(format!("{name}-{:016x}", hasher.finish()));
    match fill_once(&folder, fill) {
        Ok(()) => folder,
        Err(error) => panic!("cannot make {}: {error}", folder.display()),
    }
}

/// A Python virtual environment, with `bin/python`, in which pip has installed `requirements`.
pub fn pip_environment(requirements: &[&str]) -> PathBuf {
    cached("pip", requirements, |folder| {
        shell(r#"python3 -m venv "$1"; "$1/bin/pip" install --quiet "${@:2}""#)
            .arg(folder)
            .args(requirements)
            .succeeds_within(DOWNLOAD_SECONDS);
    })
}

/// An environment in which `micromamba` has installed `packages`, such as `ucx=1.22`, from
/// conda-forge. Environments share the packages that they have in common.
pub fn conda_environment(packages: &[&str]) -> PathBuf {
    let folder = cached("conda", packages, |folder| {
        shell(r#"micromamba create --yes --quiet --override-channels --channel conda-forge "$@""#)
            .arg("--prefix")
            .arg(folder.join("env"))
            .args(packages)
            .succeeds_within(DOWNLOAD_SECONDS);
    });
    folder.join("env")
}

/// The unpacked source distribution of a package on PyPI.
pub fn pip_source(package: &str, version: &str) -> PathBuf {
    let script = r#"
        python3 -m pip download --quiet --no-deps --no-binary "$1" "$1==$2"
        tar xf ./*.tar.gz --strip-components=1 --no-same-owner"#;
    cached(package, version, |folder| {
        shell(script)
            .args([package, version])
            .current_dir(folder)
            .succeeds_within(DOWNLOAD_SECONDS);
    })
}

fn cache() -> PathBuf {
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    base.unwrap_or_else(|| env::home_dir().expect("no home folder").join(".cache"))
        .join("farside-tests")
}

fn fill_once(folder: &Path, fill: impl FnOnce(&Path)) -> io::Result<()> {
    fs::create_dir_all(cache())?;
    let lock = File::create(folder.with_added_extension("lock"))?;
    lock.lock()?;
    let filled = folder.join(".filled");
    if !filled.exists() {
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        fs::create_dir(folder)?;
        fill(folder);
        File::create(filled)?;
    }
    Ok(())
}
