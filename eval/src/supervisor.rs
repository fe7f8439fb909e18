//! Runs one launcher at a time, and ends it on a timeout or an interrupt. It sleeps meanwhile, so
//! that it takes no core from the ranks.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// How long a launcher has to end its ranks before it is killed.
const GRACE: Duration = Duration::from_secs(3);
/// How much is kept from the end of each output stream.
const KEPT: u64 = 1 << 20;

static HAS_HAD_SIGNAL: AtomicBool = AtomicBool::new(false);

/// Whether the process has been asked to end.
pub fn is_asked_to_end() -> bool {
    HAS_HAD_SIGNAL.load(Ordering::Relaxed)
}

enum Event {
    Exited,
    Interrupt,
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(ExitStatus),
    TimedOut,
    Interrupted,
}

#[derive(Debug)]
pub struct Finished {
    pub ending: Ending,
    pub elapsed: Duration,
    pub stdout: String,
    pub stderr: String,
    /// Both streams, whole.
    files: [File; 2],
}

impl Finished {
    /// Whether `text` is anywhere in either stream, however long that is.
    pub fn printed(&self, text: &str) -> io::Result<bool> {
        let text = text.as_bytes();
        for mut file in &self.files {
            file.rewind()?;
            let mut bytes = Vec::new();
            while file.take(KEPT).read_to_end(&mut bytes)? > 0 {
                if memchr::memmem::find(&bytes, text).is_some() {
                    return Ok(true);
                }
                bytes.drain(..bytes.len().saturating_sub(text.len()));
            }
        }
        Ok(false)
    }
}

pub struct Supervisor {
    sender: Sender<Event>,
    events: Receiver<Event>,
}

impl Supervisor {
    /// Takes over the signals that ask the process to end.
    pub fn new() -> io::Result<Self> {
        let (sender, events) = channel();
        let (mut signals, notify) = (Signals::new([SIGINT, SIGTERM, SIGHUP])?, sender.clone());
        std::thread::Builder::new().spawn(move || {
            signals
                .forever()
                .inspect(|_| HAS_HAD_SIGNAL.store(true, Ordering::Relaxed))
                .try_for_each(|_| notify.send(Event::Interrupt))
        })?;
        Ok(Self { sender, events })
    }

    pub fn was_interrupted(&self) -> bool {
        is_asked_to_end()
    }

    /// Runs `command` with no input, and leaves nothing of its process group behind.
    pub fn run(&mut self, mut command: Command, limit: Duration) -> io::Result<Finished> {
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        command
            .stdin(Stdio::null())
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?);
        // SAFETY: the closure makes one system call, which is allowed between fork and exec.
        unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)) };
        let start = Instant::now();
        let mut child = command.process_group(0).spawn()?;
        let (group, notify) = (Pid::from_raw(child.id() as i32), self.sender.clone());
        std::thread::Builder::new().spawn(move || {
            // The child stays unreaped, so that its group's number cannot become another's.
            let _ = waitid(Id::Pid(group), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT);
            notify.send(Event::Exited)
        })?;

        let in_time = self.exits_within(limit);
        let elapsed = start.elapsed();
        let exited = in_time || killpg(group, Signal::SIGTERM).is_ok() && self.exits_within(GRACE);
        // This fails only if nothing is left to kill.
        let _ = killpg(group, Signal::SIGKILL);
        while !exited && !self.exits_within(GRACE) {}
        let status = child.wait()?;
        let ending = match (in_time, is_asked_to_end()) {
            (true, _) => Ending::Exited(status),
            (false, true) => Ending::Interrupted,
            (false, false) => Ending::TimedOut,
        };
        Ok(Finished {
            ending,
            elapsed,
            stdout: tail(&stdout)?,
            stderr: tail(&stderr)?,
            files: [stdout, stderr],
        })
    }

    /// Waits for the child's end, and gives up at an interrupt.
    fn exits_within(&self, limit: Duration) -> bool {
        matches!(self.events.recv_timeout(limit), Ok(Event::Exited))
    }
}

fn tail(mut file: &File) -> io::Result<String> {
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(KEPT)))?;
    let mut bytes = Vec::new();
    file.take(KEPT).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[test]
fn text_is_found_in_output_that_is_too_long_to_keep() {
    let script = format!(
        "head -c {} /dev/zero; echo energy; head -c {KEPT} /dev/zero",
        KEPT - 3
    );
    let mut command = Command::new("sh");
    command.args(["-c", &script]);
    let (sender, events) = channel();
    let mut supervisor = Supervisor { sender, events };
    let finished = supervisor.run(command, Duration::from_secs(180)).unwrap();
    assert!(!finished.stdout.contains("energy"));
    assert!(finished.printed("energy").unwrap() && !finished.printed("entropy").unwrap());
}
