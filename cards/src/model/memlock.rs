//! Counts the memory that a card would lock, as Linux does: in pages, for each process, and each
//! range in full even where it overlaps another.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use provider::{Error, Result};

use crate::Memlock;

/// A process id, and below it that process's pages. A forked child starts from none.
static COUNT: AtomicU64 = AtomicU64::new(0);
/// Linux's process ids fit in the rest.
const PAGE_BITS: u32 = 42;
const MOST_PAGES: u64 = (1 << PAGE_BITS) - 1;

/// Pages that count against the limit until this is dropped.
#[derive(Default)]
pub struct Locked {
    pages: u64,
    process: u64,
}

impl Locked {
    /// Counts the pages of `len` bytes at `address`, or fails with `ENOMEM`.
    pub fn new(Memlock(limit): Memlock, address: usize, len: usize) -> Result<Self> {
        let Some(limit) = limit else {
            return Ok(Self::default());
        };
        // SAFETY: the call touches no memory.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
        let pages = (address as u64 % page)
            .saturating_add(len as u64)
            .div_ceil(page);
        let process = u64::from(std::process::id());
        let held = |count: u64| match count >> PAGE_BITS == process {
            true => count & MOST_PAGES,
            false => 0,
        };
        let add = |count| {
            let total = held(count) + pages;
            (total <= MOST_PAGES.min(limit / page)).then_some(process << PAGE_BITS | total)
        };
        match COUNT.try_update(Relaxed, Relaxed, add) {
            Ok(_) => Ok(Self { pages, process }),
            Err(count) => {
                let [more, held] = [pages, held(count)].map(|pages| pages * (page / 1024));
                let reason = format!(
                    "the card would lock {more} KiB beside this process's {held} KiB, and the card \
                     file's memlock limit is {} KiB (on a card, that is `ulimit -l`)",
                    limit / 1024
                );
                Err(Error::new(libc::ENOMEM, reason))
            }
        }
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        if self.pages > 0 && self.process == u64::from(std::process::id()) {
            COUNT.fetch_sub(self.pages, Relaxed);
        }
    }
}
