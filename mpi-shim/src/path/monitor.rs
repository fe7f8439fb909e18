//! Learns from userfaultfd when addresses lose their pages, so that a kept registration is never stale.
//!
//! Memory is registered in write-protect mode and never protected, so no access to it ever waits.
//! But whoever unmaps it waits until the event has been read, and may hold the allocator's lock
//! meanwhile. So the thread that reads events takes no lock and allocates nothing, and it never ends.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

use memmap2::MmapMut;

use crate::base::{locked, os};

// From <linux/userfaultfd.h>. Each request takes a few 64-bit words.
const USER_MODE_ONLY: i32 = 1;
const API: u64 = 0xaa;
const HANDSHAKE: u32 = 0x3f;
const REGISTER: u32 = 0;
const REGISTER_WRITE_PROTECT: u64 = 1 << 1;
const WRITE_PROTECT: u32 = 6;
const UNPROTECT_WITHOUT_WAKING: u64 = 1 << 1;
const EVENT_REMAP: u8 = 0x14;
/// Write protection, and the events of `mremap`, `madvise` and `munmap`. The last bit is only a sign
/// of Linux 5.18: some older kernels lose count of the changes that are in flight at once.
const FEATURES: u64 = 1 | 1 << 2 | 1 << 3 | 1 << 6 | 1 << 11;

/// The changes that are remembered. A reader that has missed more takes everything to have changed.
const REMEMBERED: usize = 1024;

/// There is one in a process, since a mapping can have only one.
pub struct Monitor {
    events: File,
    /// A watched page of its own, with which to ask the kernel whether a change is in flight.
    probe: MmapMut,
    /// Whether events may have been read that are not in `changes` yet.
    is_reading: AtomicBool,
    /// How many changes there have been, and the start and end of the latest.
    count: AtomicUsize,
    changes: [[AtomicUsize; 2]; REMEMBERED],
}

impl Monitor {
    /// This process's monitor, or why it can have none.
    pub fn get() -> Result<Arc<Self>, String> {
        type Started = (u32, Result<Arc<Monitor>, String>);
        static STARTED: Mutex<Option<Started>> = Mutex::new(None);
        let (mut started, process) = (locked(&STARTED), std::process::id());
        // A forked child's is its parent's.
        started.take_if(|(owner, _)| *owner != process);
        let start = || (process, Self::start().map_err(|error| error.to_string()));
        started.get_or_insert_with(start).1.clone()
    }

    fn start() -> io::Result<Arc<Self>> {
        if verbs::raw::withholds_pages_from_children() {
            let reason = "libibverbs keeps registered pages from forked children";
            return Err(io::Error::other(reason));
        }
        let blame = |error: io::Error| {
            io::Error::other(format!(
                "userfaultfd of Linux 5.18 is not to be had: {error}"
            ))
        };
        let monitor = Arc::new(Self::open().map_err(blame)?);
        let is_running = Arc::new(Barrier::new(2));
        let shared = (Arc::clone(&monitor), Arc::clone(&is_running));
        let run = move || {
            let _ignored = runtime::sanitizer::ignore();
            os::become_helper();
            shared.1.wait();
            while shared.0.read_events() {}
        };
        let thread = std::thread::Builder::new().name("farside-unmaps".into());
        thread.spawn(run)?;
        // Starting a thread allocates.
        is_running.wait();
        monitor.register(monitor.probe_range()).map_err(blame)?;
        Ok(monitor)
    }

    fn open() -> io::Result<Self> {
        let flags = libc::O_CLOEXEC | libc::O_NONBLOCK | USER_MODE_ONLY;
        // SAFETY: the call takes no pointer.
        let events = match unsafe { libc::syscall(libc::SYS_userfaultfd, flags) } {
            -1 => return Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new.
            fd => runtime::streams::lift(unsafe { OwnedFd::from_raw_fd(fd as i32) }),
        };
        let monitor = Self {
            events: events.into(),
            probe: MmapMut::map_anon(os::page_size())?,
            is_reading: false.into(),
            count: 0.into(),
            changes: [const { [const { AtomicUsize::new(0) }; 2] }; REMEMBERED],
        };
        monitor.ask(HANDSHAKE, [API, FEATURES, 0])?;
        Ok(monitor)
    }

    /// Has every later change to the pages of `bytes` reported, and says whether it will be. Only
    /// private anonymous memory can be watched: a file's pages change in ways that raise no event.
    pub fn watch(&self, bytes: Range<usize>) -> bool {
        // Watching a part would split its mapping, and `mremap` then refuses to move the whole.
        private_mappings(bytes).is_some_and(|mappings| self.register(mappings).is_ok())
    }

    /// Whether [`Self::changes_since`] now has every change that has begun. The kernel reports an
    /// unmapping only once another thread can map the address again.
    pub fn is_settled(&self) -> bool {
        let probe = self.probe_range();
        let words = [
            probe.start as u64,
            probe.len() as u64,
            UNPROTECT_WITHOUT_WAKING,
        ];
        // It refuses this from the start of a change until its event has been read.
        self.ask(WRITE_PROTECT, words).is_ok() && !self.is_reading.load(SeqCst)
    }

    /// Visits the addresses that have changed since `seen` was last brought up to date.
    pub fn changes_since(&self, seen: &mut usize, mut visit: impl FnMut(Range<usize>)) {
        let count = self.count.load(SeqCst);
        for number in (*seen..count).take(REMEMBERED) {
            let [start, end] = &self.changes[number % REMEMBERED];
            visit(start.load(SeqCst)..end.load(SeqCst));
        }
        if self.count.load(SeqCst) - std::mem::replace(seen, count) >= REMEMBERED {
            visit(0..usize::MAX);
        }
    }

    /// Waits for events and notes them. It fails only if the program has closed the descriptor,
    /// and then nothing is ever settled again.
    fn read_events(&self) -> bool {
        os::wait_readable([self.events.as_raw_fd()], Duration::from_secs(1 << 20));
        self.is_reading.store(true, SeqCst);
        let mut events = [[0usize; 4]; 16];
        let len = match (&self.events).read(bytemuck::bytes_of_mut(&mut events)) {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return false,
            read => read.unwrap_or(0),
        };
        for &[kind, start, end, moved] in &events[..len / size_of_val(&events[0])] {
            let is_remap = kind.to_ne_bytes()[0] == EVENT_REMAP;
            let change = &self.changes[self.count.load(SeqCst) % REMEMBERED];
            change[0].store(start, SeqCst);
            change[1].store(if is_remap { start + moved } else { end }, SeqCst);
            self.count.fetch_add(1, SeqCst);
        }
        self.is_reading.store(false, SeqCst);
        true
    }

    fn probe_range(&self) -> Range<usize> {
        self.probe.as_ptr().addr()..self.probe.as_ptr().addr() + self.probe.len()
    }

    fn register(&self, pages: Range<usize>) -> io::Result<()> {
        let (start, len) = (pages.start as u64, pages.len() as u64);
        self.ask(REGISTER, [start, len, REGISTER_WRITE_PROTECT, 0])
    }

    fn ask<const N: usize>(&self, request: u32, mut words: [u64; N]) -> io::Result<()> {
        let request = libc::_IOWR::<[u64; N]>(API as u32, request);
        // SAFETY: the request's number holds the size of `words`, and none of them changes memory.
        match unsafe { libc::ioctl(self.events.as_raw_fd(), request, words.as_mut_ptr()) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// The whole of the mappings that hold `bytes`, if all are private, anonymous and writable.
fn private_mappings(bytes: Range<usize>) -> Option<Range<usize>> {
    let mut found: Option<Range<usize>> = None;
    for line in BufReader::new(File::open("/proc/self/maps").ok()?).split(b'\n') {
        let line = line.ok()?;
        let line = String::from_utf8_lossy(&line);
        let mut fields = line.split([' ', '-']);
        let mut address = || usize::from_str_radix(fields.next()?, 16).ok();
        let (start, end) = (address()?, address()?);
        if end <= bytes.start {
            continue;
        }
        let [_, rights, _, _, inode, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_next = start <= found.as_ref().map_or(bytes.start, |found| found.end);
        (is_next && matches!(rights, "rw-p" | "rwxp") && inode == "0").then_some(())?;
        found.get_or_insert(start..end).end = end;
        if end >= bytes.end {
            return found;
        }
    }
    None
}
