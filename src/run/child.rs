//! Runs a command as a child, in such a way that this process seems to be that command.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

/// Waits for `command`, and meanwhile passes on the signals that are sent to this process.
pub fn run(command: &mut Command) -> io::Result<ExitStatus> {
    let mut passed = SigSet::all();
    // The terminal stops both processes, and the shell must see this one stop.
    for stop in [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU] {
        passed.remove(stop);
    }
    let mask = passed.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let signals = SignalFd::with_flags(&passed, SfdFlags::SFD_CLOEXEC)?;
    // SAFETY: no handler is installed. Were the signal ignored, the child's status would be lost.
    let on_child = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl)? };
    // SAFETY: the closure makes only system calls, and puts back what this process inherited.
    unsafe {
        command.pre_exec(move || {
            // SIGKILL cannot be passed on.
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
            signal(Signal::SIGCHLD, on_child)?;
            Ok(mask.thread_set_mask()?)
        })
    };
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        // What the kernel sends, as for Ctrl-C, has a positive code and reaches the child by itself.
        if let Some(received) = signals.read_signal()?
            && received.ssi_code <= 0
            && received.ssi_pid != child.id()
        {
            // SAFETY: the call has no conditions. The child has not been reaped, so the id is still its own.
            unsafe { libc::kill(child.id() as i32, received.ssi_signo as i32) };
        }
    }
}

/// Ends as the child did: with its code, or by its signal.
pub fn imitate(status: ExitStatus) -> ExitCode {
    let Some(number) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or(1) as u8);
    };
    // A dump of this process would replace the child's.
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    // SAFETY: the calls install no handler, and the set is initialised before it is read.
    unsafe {
        let mut only = *SigSet::empty().as_ref();
        libc::sigaddset(&mut only, number);
        libc::signal(number, libc::SIG_DFL);
        libc::raise(number);
        libc::sigprocmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
    }
    ExitCode::from(128 + number as u8)
}
