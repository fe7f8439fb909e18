//! Hides the libraries' own work from ThreadSanitizer.
//!
//! It sees their calls of `memcpy` and `free`, but not the atomics that order them, and would report
//! races. Declaring their locks to it would order all the threads that call them, and hide the
//! program's own races. So it is told to ignore a thread's accesses while the thread works for them.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::sync::LazyLock;

/// Takes the file and line to blame.
type Annotation = extern "C" fn(*const c_char, c_int);

/// Those that start and stop ignoring, if the program has the sanitizer. They cover writes too.
static ANNOTATIONS: LazyLock<Option<[Annotation; 2]>> = LazyLock::new(|| {
    let find = |name: &CStr| {
        // SAFETY: the name is terminated, and what has it is an `Annotation`.
        unsafe {
            let symbol = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
            std::mem::transmute::<*mut c_void, Option<Annotation>>(symbol)
        }
    };
    let found = find(c"AnnotateIgnoreReadsBegin").zip(find(c"AnnotateIgnoreReadsEnd"));
    // SAFETY: it only clears this thread's error, which the program would take for its own.
    unsafe { libc::dlerror() };
    found.map(Into::into)
});

thread_local! {
    static IS_IGNORED: Cell<bool> = const { Cell::new(false) };
}

/// Whether the program was built with ThreadSanitizer.
#[inline]
pub fn is_present() -> bool {
    ANNOTATIONS.is_some()
}

/// While it lives, the thread's accesses are ignored.
pub struct Ignored(PhantomData<*const ()>);

/// `None` if there is no sanitizer, or it ignores this thread already.
#[inline]
#[must_use]
pub fn ignore() -> Option<Ignored> {
    (is_present() && set_ignored(true)).then(|| Ignored(PhantomData))
}

/// Ends any [`ignore`] of this thread. The sanitizer fails a process that exits during one.
pub fn stop_ignoring() {
    set_ignored(false);
}

impl Drop for Ignored {
    fn drop(&mut self) {
        stop_ignoring();
    }
}

/// Says whether that changed anything.
#[cold]
fn set_ignored(wanted: bool) -> bool {
    let changes = IS_IGNORED.replace(wanted) != wanted;
    if let (true, Some([start, stop])) = (changes, *ANNOTATIONS) {
        (if wanted { start } else { stop })(c"farside".as_ptr(), 0);
    }
    changes
}
