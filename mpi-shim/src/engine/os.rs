//! What the engine asks of the operating system.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

/// Waits until a descriptor is readable or closed, and says which are. A signal ends the wait.
pub(crate) fn wait_readable<const N: usize>(
    descriptors: [RawFd; N],
    patience: Option<Duration>,
) -> [bool; N] {
    let mut entries = descriptors.map(|fd| libc::pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    });
    let timeout = patience.map(|patience| libc::timespec {
        tv_sec: patience.as_secs() as _,
        tv_nsec: patience.subsec_nanos() as _,
    });
    let timeout = timeout
        .as_ref()
        .map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: there are `N` entries, and the timeout is null or outlives the call.
    unsafe { libc::ppoll(entries.as_mut_ptr(), N as _, timeout, std::ptr::null()) };
    entries.map(|entry| entry.revents != 0)
}

/// Wakes a thread from [`wait_readable`].
#[derive(Debug)]
pub(super) struct Bell(OwnedFd);

impl Bell {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer.
        match unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) } {
            -1 => {
                let cause = io::Error::last_os_error();
                let advice = cause.raw_os_error().map_or("", runtime::limit_advice);
                Err(io::Error::other(format!("{cause}{advice}")))
            }
            // SAFETY: the descriptor is new.
            fd => Ok(Self(runtime::streams::lift(unsafe {
                OwnedFd::from_raw_fd(fd)
            }))),
        }
    }

    pub fn ring(&self) {
        // SAFETY: the call takes no pointer.
        unsafe { libc::eventfd_write(self.0.as_raw_fd(), 1) };
    }

    /// Sleeps until the bell rings or one of `others` is readable, and says which of those are.
    pub fn wait(&self, others: [RawFd; 2], patience: Option<Duration>) -> [bool; 2] {
        let [rung, readable @ ..] =
            wait_readable([self.0.as_raw_fd(), others[0], others[1]], patience);
        if rung {
            // SAFETY: the call writes only the one count.
            unsafe { libc::eventfd_read(self.0.as_raw_fd(), &mut 0) };
        }
        readable
    }

    /// Sleeps until the bell rings, and leaves the ring for the next `wait` to hear.
    pub fn nap(&self, patience: Duration) {
        wait_readable([self.0.as_raw_fd()], Some(patience));
    }
}

/// Bits that no other process can guess or will repeat.
pub(crate) fn random() -> u64 {
    getrandom::u64().expect("Linux has a source of random numbers")
}

/// Gives pages their memory now, as registering them on a card does. A refusal only costs faults later.
pub(crate) fn populate(pages: *mut [u8]) {
    // SAFETY: this advice changes no contents, and fails on what is not mapped.
    unsafe { libc::madvise(pages.cast(), pages.len(), libc::MADV_POPULATE_WRITE) };
}

/// The first core that this thread may run on, and how many it may.
pub(super) fn cores() -> (usize, usize) {
    // SAFETY: a set is plain data of the size given, and each index is below `CPU_SETSIZE`.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        let first = (0..libc::CPU_SETSIZE as usize).find(|&core| libc::CPU_ISSET(core, &set));
        let count = std::thread::available_parallelism().map_or(1, usize::from);
        (first.unwrap_or(0), count)
    }
}

/// Makes this thread a good guest in an application: it takes none of its signals, may run on any
/// core of the process's cpuset, and has a short slice, with which it preempts a computing thread.
/// Where the kernel refuses any of it, the thread is only slower.
pub(super) fn become_helper() {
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
