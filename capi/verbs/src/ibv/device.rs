//! The list of devices, which holds `soft0` alone, and the calls that need no context.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;
use std::{fs, ptr};

use provider::Error;
use provider::abi::{Transport, objects};

use crate::call::{Arg, or_null, or_value};
use crate::instance::Instance;

const NODE_CHANNEL_ADAPTER: c_int = 1;
const FORK_UNNEEDED: c_int = 2;

struct Description(objects::Device);

// SAFETY: it is never written, and its pointers are null.
unsafe impl Send for Description {}
// SAFETY: as for `Send`.
unsafe impl Sync for Description {}

/// The one `struct ibv_device`. Its paths are where a card's would be, and do not exist.
pub fn soft0() -> *mut objects::Device {
    static SOFT0: LazyLock<Description> = LazyLock::new(|| {
        let name = soft_rdma::NAME;
        Description(objects::Device {
            node_type: NODE_CHANNEL_ADAPTER,
            transport_type: Transport::IB,
            name: c_text(name),
            dev_name: c_text(name),
            dev_path: c_text(&format!("/sys/class/infiniband_verbs/{name}")),
            ibdev_path: c_text(&format!("/sys/class/infiniband/{name}")),
            ..Default::default()
        })
    });
    ptr::from_ref(&SOFT0.0).cast_mut()
}

fn c_text<const LEN: usize>(text: &str) -> [c_char; LEN] {
    std::array::from_fn(|index| *text.as_bytes().get(index).unwrap_or(&0) as c_char)
}

/// A list of one pointer and its terminating null.
pub type List<T> = [*mut T; 2];

pub fn list_of<T>(only: *mut T, count: &Arg<c_int>) -> *mut List<T> {
    count.set_if_given(1);
    Box::into_raw(Box::new([only, ptr::null_mut()]))
}

/// # Safety
///
/// `list` is null, or came from [`list_of`] and is not used again.
pub unsafe fn free_list<T>(list: *mut List<T>) {
    if !list.is_null() {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(list) });
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_list(count: Arg<c_int>) -> *mut List<objects::Device> {
    count.set_if_given(0);
    or_null("ibv_get_device_list", || {
        Instance::get()?;
        Ok(list_of(soft0(), &count))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_free_device_list(list: *mut List<objects::Device>) {
    // SAFETY: the call's contract.
    unsafe { free_list(list) }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_name(device: Arg<objects::Device>) -> *const c_char {
    or_value("ibv_get_device_name", ptr::null(), || {
        Ok(device.get("device")?.name.as_ptr())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_guid(_device: Arg<objects::Device>) -> u64 {
    or_value("ibv_get_device_guid", 0, || {
        Ok(Instance::get()?.device.context()?.query_device()?.node_guid)
    })
}

/// The kernel's index of the device: -1 stands for a kernel that gives none.
#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_index(_device: Arg<objects::Device>) -> c_int {
    -1
}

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

// Registration pins no pages, so `fork` needs no preparation.

#[unsafe(no_mangle)]
extern "C" fn ibv_fork_init() -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_is_fork_initialized() -> c_int {
    FORK_UNNEEDED
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dontfork_range(_base: *mut u8, _size: usize) -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dofork_range(_base: *mut u8, _size: usize) -> c_int {
    0
}
