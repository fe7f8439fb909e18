//! Reading files under `/sys`.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use provider::Error;

use crate::call::or_value;

#[unsafe(no_mangle)]
extern "C" fn ibv_get_sysfs_path() -> *const c_char {
    c"/sys".as_ptr()
}

/// Reads `folder/file`, without its last newline, as a C string, and returns its length.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_read_sysfs_file(
    folder: *const c_char,
    file: *const c_char,
    buffer: *mut u8,
    size: usize,
) -> c_int {
    // SAFETY: the call takes two C strings.
    let [folder, file] = [folder, file].map(|text| unsafe { CStr::from_ptr(text) }.to_bytes());
    let path = Path::new(OsStr::from_bytes(folder)).join(OsStr::from_bytes(file));
    or_value("ibv_read_sysfs_file", -1, || {
        let content = fs::read(&path).map_err(|error| Error::os(path.display(), error))?;
        let text = content.strip_suffix(b"\n").unwrap_or(&content);
        if text.len() >= size {
            return Err(Error::new(libc::EOVERFLOW, "the buffer is too small"));
        }
        // SAFETY: the buffer has `size` bytes.
        unsafe {
            buffer.copy_from_nonoverlapping(text.as_ptr(), text.len());
            buffer.add(text.len()).write(0);
        }
        Ok(text.len() as c_int)
    })
}
