//! Keeps a forked child from harming its parent, whose queues and descriptors it shares, and
//! gives it the memory that the library has allocated.

use std::ptr::{self, NonNull};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use provider::{Error, Result};
use runtime::fork::{Memory, track, untrack};

use super::library::Verbs;
use super::status::check;

/// How many forks lie between the process that first opened a device and this one. It changes
/// only while a new child has a single thread, so no ordering is needed.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Whether libibverbs keeps registered pages from children.
static WITHHOLDS_PAGES: AtomicBool = AtomicBool::new(false);

/// Prepares for `fork`; called before any memory is registered.
pub(super) fn protect(verbs: &Verbs) {
    const IBV_FORK_DISABLED: i32 = 0;
    const IBV_FORK_UNNEEDED: i32 = 2;
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }

    static ONCE: Once = Once::new();
    // SAFETY: the handler is safe in a signal handler, and the other calls take no arguments.
    ONCE.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
        // Since Linux 5.12 the kernel copies pinned pages for a child. Before, the parent's first
        // write would move it off the pages that the device uses, unless the child lacks them.
        let status = verbs.ibv_is_fork_initialized;
        if status.is_none_or(|status| status() == IBV_FORK_DISABLED)
            && let Err(error) = check((verbs.ibv_fork_init)())
        {
            log::warn!("fork may corrupt registered memory: ibv_fork_init: {error}");
        }
        // These make libibverbs withhold them on any kernel.
        let is_forced = ["RDMAV_FORK_SAFE", "IBV_FORK_SAFE"]
            .iter()
            .any(|name| std::env::var_os(name).is_some());
        let is_needed = status.is_none_or(|status| status() != IBV_FORK_UNNEEDED);
        WITHHOLDS_PAGES.store(is_forced || is_needed, Relaxed);
    });
}

/// Whether a forked child lacks the pages that are registered with a card, as before Linux 5.12 or
/// under `RDMAV_FORK_SAFE`. It is known once a card has been opened.
pub fn withholds_pages_from_children() -> bool {
    WITHHOLDS_PAGES.load(Relaxed)
}

/// Zeroed pages, of which a child has a copy even while they are registered.
pub(super) fn allocate(len: usize) -> Result<NonNull<u8>> {
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new anonymous mapping overlaps nothing.
    let memory = unsafe { libc::mmap(ptr::null_mut(), len, protection, flags, -1, 0) };
    let Some(memory) = NonNull::new(memory.cast()).filter(|_| memory != libc::MAP_FAILED) else {
        let cause = std::io::Error::last_os_error();
        return Err(Error::os(format_args!("cannot map {len} bytes"), cause));
    };
    if WITHHOLDS_PAGES.load(Relaxed) {
        // SAFETY: it stays mapped until `free`.
        unsafe { track(memory, len, Memory::Pinned) };
    }
    Ok(memory)
}

/// # Safety
/// The memory must be one whole result of [`allocate`], and is not used again.
pub(super) unsafe fn free(memory: NonNull<u8>, len: usize) {
    untrack(memory);
    // SAFETY: the caller's promise.
    unsafe { libc::munmap(memory.as_ptr().cast(), len) };
}

/// The process that opened a device.
#[derive(Clone, Copy)]
pub(super) struct Owner(usize);

impl Owner {
    pub fn this_process() -> Self {
        Self(FORKS.load(Relaxed))
    }

    #[inline]
    pub fn is_this_process(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }

    /// Fails in a child of the owner.
    #[inline]
    pub fn check(self) -> Result<()> {
        if self.is_this_process() {
            return Ok(());
        }
        let reason = "the device was opened before a fork; open it again in the child";
        Err(Error::new(libc::EBADF, reason))
    }

    /// Runs `destroy` and checks its status, but in a child leaves the object to the parent.
    pub fn destroy(self, destroy: impl FnOnce() -> i32) -> Result<()> {
        self.check().map_or(Ok(()), |()| check(destroy()))
    }
}
