//! One rank's process: starting it, talking to it, and making sure that it ends.

use std::io::{self, IoSliceMut, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::socket::{
    ControlMessageOwned, MsgFlags, UnixCredentials, recvmsg, setsockopt, sockopt,
};
use nix::unistd::Pid;

use super::pmi::MAX_LINE;

/// `fcntl`'s command to choose the signal that announces I/O, which `libc` lacks.
const F_SETSIG: libc::c_int = 10;

/// A rank, which leads a process group so that a job that fails takes its children along.
pub struct Process {
    pub child: Child,
    pub status: Option<ExitStatus>,
    /// The PMI connection, until the rank closes it.
    socket: Option<UnixStream>,
    /// The start of a request whose newline has not come.
    unfinished: Vec<u8>,
    /// When this closes, even because the launcher was killed, the kernel kills the rank's group.
    _lifeline: PipeWriter,
    /// The rank's end of the lifeline, whose flags the rank and its children share.
    ranks_lifeline: PipeReader,
}

impl Process {
    pub fn start(mut command: Command, core: Option<CpuSet>) -> io::Result<Self> {
        let (socket, ranks_socket) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        setsockopt(&socket, sockopt::PassCred, &true)?;
        let (ranks_lifeline, lifeline) = io::pipe()?;
        let (pmi, watched) = (ranks_socket.as_raw_fd(), ranks_lifeline.as_raw_fd());
        command.env("PMI_FD", pmi.to_string()).process_group(0);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        // SAFETY: `prepare` only makes system calls, which is allowed between fork and exec.
        unsafe { command.pre_exec(move || prepare(pmi, watched, core.as_ref())) };
        Ok(Self {
            child: command.spawn()?,
            status: None,
            socket: Some(socket),
            unfinished: Vec::new(),
            _lifeline: lifeline,
            ranks_lifeline,
        })
    }

    pub fn socket(&self) -> Option<BorrowedFd<'_>> {
        self.socket.as_ref().map(AsFd::as_fd)
    }

    /// The requests that have arrived, each with the process that sent it, which under a wrapper
    /// script is not the child. A line that is too long is cut off there.
    pub fn requests(&mut self) -> Vec<(String, Option<Pid>)> {
        let mut requests = Vec::new();
        while let Some(socket) = &self.socket {
            let mut bytes = [0; MAX_LINE];
            let (length, sender) = match receive(socket, &mut bytes) {
                Err(Errno::EAGAIN) => break,
                Ok((0, _)) | Err(_) => {
                    self.socket = None;
                    break;
                }
                Ok(received) => received,
            };
            for &byte in &bytes[..length] {
                if byte == b'\n' || self.unfinished.len() == MAX_LINE {
                    requests.push((String::from_utf8_lossy(&self.unfinished).into(), sender));
                    self.unfinished.clear();
                } else {
                    self.unfinished.push(byte);
                }
            }
            if !requests.is_empty() {
                break;
            }
        }
        requests
    }

    /// Sends a line. A rank that is gone, or that has stopped reading replies, is cut off.
    pub fn reply(&mut self, line: &str) {
        self.socket
            .take_if(|socket| socket.write_all(line.as_bytes()).is_err());
    }

    /// Lets the processes that the rank has left in the background outlive the launcher.
    pub fn spare_children(&self) -> nix::Result<()> {
        fcntl(&self.ranks_lifeline, FcntlArg::F_SETFL(OFlag::empty())).map(drop)
    }

    /// Signals the rank's group, unless the rank was reaped and its number may be another's.
    pub fn signal(&self, signal: Signal) {
        if self.status.is_none() {
            // The only failure is that nothing is left to signal.
            let _ = killpg(Pid::from_raw(self.child.id() as i32), signal);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        let _ = self.child.wait();
    }
}

fn receive(socket: &UnixStream, bytes: &mut [u8]) -> nix::Result<(usize, Option<Pid>)> {
    let mut control = nix::cmsg_space!(UnixCredentials);
    let mut parts = [IoSliceMut::new(bytes)];
    let flags = MsgFlags::empty();
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut control), flags)?;
    let sender = message.cmsgs()?.find_map(|item| match item {
        ControlMessageOwned::ScmCredentials(sender) => Some(Pid::from_raw(sender.pid())),
        _ => None,
    });
    Ok((message.bytes, sender))
}

/// Runs in the new process, before it executes the user's program.
fn prepare(pmi: RawFd, lifeline: RawFd, core: Option<&CpuSet>) -> io::Result<()> {
    let steps = [
        (pmi, libc::F_SETFD, 0),
        (lifeline, libc::F_SETFD, 0),
        (lifeline, libc::F_SETOWN, -Pid::this().as_raw()),
        (lifeline, F_SETSIG, libc::SIGKILL),
        (lifeline, libc::F_SETFL, libc::O_ASYNC),
    ];
    for (descriptor, command, value) in steps {
        // SAFETY: each of these commands takes an integer, and touches no memory.
        Errno::result(unsafe { libc::fcntl(descriptor, command, value) })?;
    }
    // For a program that closes the descriptors that it inherits.
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    SigSet::empty().thread_set_mask()?;
    if let Some(core) = core {
        // A rank that cannot be pinned still runs correctly.
        let _ = sched_setaffinity(Pid::this(), core);
    }
    Ok(())
}
