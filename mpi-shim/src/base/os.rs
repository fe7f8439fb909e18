//! What the engine asks of the operating system.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

use smallvec::SmallVec;

use super::lent::LentMut;

/// Waits until a descriptor is readable or closed, and sets bit `i` of the result if the `i`th is. A
/// signal ends the wait.
pub fn wait_readable(descriptors: impl IntoIterator<Item = RawFd>, timeout: Duration) -> u32 {
    let entry = |fd| libc::pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    };
    let mut entries: SmallVec<[_; 8]> = descriptors.into_iter().map(entry).collect();
    let timeout = libc::timespec {
        tv_sec: timeout.as_secs() as _,
        tv_nsec: timeout.subsec_nanos() as _,
    };
    let (first, count) = (entries.as_mut_ptr(), entries.len() as _);
    // SAFETY: there are that many entries, and the timeout outlives the call.
    unsafe { libc::ppoll(first, count, &timeout, std::ptr::null()) };
    let bit = |(index, entry): (usize, &libc::pollfd)| u32::from(entry.revents != 0) << index;
    entries.iter().enumerate().map(bit).sum()
}

fn descriptor(made: RawFd) -> io::Result<OwnedFd> {
    match made {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new.
        fd => Ok(runtime::streams::lift(unsafe { OwnedFd::from_raw_fd(fd) })),
    }
}

/// A descriptor with which one thread wakes another.
#[derive(Debug)]
pub struct EventFd(OwnedFd);

impl EventFd {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer.
        descriptor(unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) }).map(Self)
    }

    pub fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    pub fn wake(&self) {
        // SAFETY: the call takes no pointer.
        unsafe { libc::eventfd_write(self.descriptor(), 1) };
    }

    pub fn clear(&self) {
        // SAFETY: the call writes only the one count.
        unsafe { libc::eventfd_read(self.descriptor(), &mut 0) };
    }
}

/// A set of descriptors that one thread sleeps on, and that others can change without waking it.
#[derive(Debug)]
pub struct Epoll(OwnedFd);

impl Epoll {
    pub fn new(descriptors: impl IntoIterator<Item = RawFd>) -> io::Result<Self> {
        // SAFETY: the call takes no pointer.
        let set = Self(descriptor(unsafe {
            libc::epoll_create1(libc::EPOLL_CLOEXEC)
        })?);
        for fd in descriptors {
            set.control(libc::EPOLL_CTL_ADD, fd, true)?;
        }
        Ok(set)
    }

    /// Says whether `fd`, which is in the set, ends a wait.
    pub fn enable(&self, fd: RawFd, is_enabled: bool) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_MOD, fd, is_enabled)
    }

    /// Sleeps until a descriptor is readable, and returns it.
    pub fn wait(&self, timeout: Option<Duration>) -> Option<RawFd> {
        let mut event = libc::epoll_event { events: 0, u64: 0 };
        let milliseconds = timeout.map_or(-1, |timeout| timeout.as_micros().div_ceil(1000) as i32);
        // SAFETY: there is room for the one event.
        let count = unsafe { libc::epoll_wait(self.0.as_raw_fd(), &mut event, 1, milliseconds) };
        (count == 1).then_some(event.u64 as RawFd)
    }

    fn control(&self, operation: i32, fd: RawFd, is_enabled: bool) -> io::Result<()> {
        let mut event = libc::epoll_event {
            events: if is_enabled { libc::EPOLLIN as u32 } else { 0 },
            u64: fd as u64,
        };
        // SAFETY: the call reads only the event.
        match unsafe { libc::epoll_ctl(self.0.as_raw_fd(), operation, fd, &mut event) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// Bits that no other process can guess or will repeat.
pub fn random() -> u64 {
    getrandom::u64().expect("Linux has a source of random numbers")
}

/// The bytes in a page.
pub fn page_size() -> usize {
    rustix::param::page_size()
}

/// Gives pages their memory now, as registering them on a card does. A refusal only costs faults later.
pub fn populate(pages: LentMut<'_>) {
    // SAFETY: this advice changes no contents, and fails on what is not mapped.
    unsafe {
        libc::madvise(
            pages.as_ptr().cast(),
            pages.len(),
            libc::MADV_POPULATE_WRITE,
        )
    };
}

/// The first core that this thread may run on, and how many it may.
pub fn cores() -> (usize, usize) {
    // SAFETY: a set is plain data of the size given, and each index is below `CPU_SETSIZE`.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        let first = (0..libc::CPU_SETSIZE as usize).find(|&core| libc::CPU_ISSET(core, &set));
        let count = std::thread::available_parallelism().map_or(1, usize::from);
        (first.unwrap_or(0), count)
    }
}

thread_local! {
    static IS_HELPER: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Whether this thread is the library's own, on which the application expects none of its code.
pub fn is_helper() -> bool {
    IS_HELPER.get()
}

/// Makes this thread a good guest in an application: it takes none of its signals, may run on any
/// core of the process's cpuset, and has a short slice, with which it preempts a computing thread.
/// Where the kernel refuses any of it, the thread is only slower.
pub fn become_helper() {
    // `struct sched_attr`, as its first version has it.
    #[repr(C)]
    #[derive(Default)]
    struct Attributes {
        size: u32,
        policy: u32,
        flags: u64,
        nice: i32,
        priority: u32,
        runtime_deadline_period: [u64; 3],
    }

    IS_HELPER.set(true);
    // SAFETY: each call is given plain data of the size that it is told or expects.
    unsafe {
        let mut signals: libc::sigset_t = std::mem::zeroed();
        libc::sigfillset(&mut signals);
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL] {
            libc::sigdelset(&mut signals, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
        let every_core = [u8::MAX; size_of::<libc::cpu_set_t>()];
        libc::syscall(
            libc::SYS_sched_setaffinity,
            0,
            every_core.len(),
            every_core.as_ptr(),
        );
        let attributes = Attributes {
            size: size_of::<Attributes>() as u32,
            nice: libc::getpriority(libc::PRIO_PROCESS, 0),
            runtime_deadline_period: [100_000, 0, 0],
            ..Attributes::default()
        };
        libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
    }
}
