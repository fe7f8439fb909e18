//! Where the repository, its build products and temporary files are.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

/// The root of the repository.
pub fn repository() -> &'static Path {
    let kit = Path::new(env!("CARGO_MANIFEST_DIR"));
    kit.ancestors().nth(2).expect("the kit is in tests/kit")
}

/// `target/dist`, which holds `bin`, `lib` and `include`.
#[track_caller]
pub fn dist() -> PathBuf {
    let dist = repository().join("target/dist");
    assert!(
        dist.join("bin").is_dir(),
        "{} is not built; run `cargo xtask dist`",
        dist.display()
    );
    dist
}

/// The `farside` command of [`dist`].
#[track_caller]
pub fn farside() -> Command {
    Command::new(dist().join("bin/farside"))
}

/// An empty folder that any user may write to, and that is removed when dropped.
pub fn scratch() -> TempDir {
    let folder = TempDir::with_prefix("farside-test-").expect("cannot make a temporary folder");
    fs::set_permissions(&folder, Permissions::from_mode(0o1777)).expect("cannot open it to all");
    folder
}
