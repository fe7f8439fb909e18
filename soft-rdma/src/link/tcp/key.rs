//! The secret that TCP peers must prove.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use provider::Result;

use crate::os::{Doing, check_file_size, random};

const KEY_LEN: u64 = 64;

/// The user's key, which is made on first use. Hosts that share a home folder share it.
pub fn of_user() -> Result<Vec<u8>> {
    let path = std::env::home_dir()
        .unwrap_or_default()
        .join(".config/farside/key");
    read_or_create(&path).doing(&format!(
        "use the key file {} (FARSIDE_KEY would replace it)",
        path.display()
    ))
}

fn read_or_create(path: &Path) -> io::Result<Vec<u8>> {
    if !path.try_exists()? {
        check_file_size(KEY_LEN)?;
        let folder = path.parent().ok_or(ErrorKind::NotFound)?;
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        // Only its owner can read it, and it appears whole or not at all.
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        write!(draft, "{:032x}{:032x}", random::<u128>(), random::<u128>())?;
        match draft.persist_noclobber(path) {
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => {
                return Err(failure.error);
            }
            _ => {}
        }
    }
    match fs::read(path)?.trim_ascii() {
        [] => Err(io::Error::other("it is empty")),
        key => Ok(key.to_vec()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn the_key_is_made_once_and_kept_private() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("farside/key");
        let key = read_or_create(&path).unwrap();
        assert_eq!(key.len(), 64);
        assert_eq!(read_or_create(&path).unwrap(), key);
        assert_eq!(
            fs::metadata(&path).unwrap().permissions().mode() & 0o777,
            0o600
        );
        fs::write(&path, "\n").unwrap();
        assert!(read_or_create(&path).is_err());
    }
}
