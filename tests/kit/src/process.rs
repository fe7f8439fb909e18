//! Commands that have a deadline and cannot outlive their test.

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::{env, fmt};

use crate::deadline::retry;
use crate::ports::is_listening;

const ROLE: &str = "TESTKIT_ROLE";

/// Runs a [`Command`] in a process group of its own, with its output captured.
pub trait Run {
    /// Starts the command.
    fn background(&mut self) -> Background;

    /// Runs the command to its end, whatever its status. Panics with its output after `seconds`.
    #[track_caller]
    fn finishes_within(&mut self, seconds: u64) -> Finished {
        self.background().finishes_within(seconds)
    }

    /// As [`Self::finishes_within`], and panics with the output unless the status is 0.
    #[track_caller]
    fn succeeds_within(&mut self, seconds: u64) -> Finished {
        self.background().succeeds_within(seconds)
    }
}

impl Run for Command {
    #[track_caller]
    fn background(&mut self) -> Background {
        let group = Group::new();
        let command = format!("{self:?}");
        self.stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        // A shell that starts the tests in the background has them ignore these, and children inherit that.
        let heed_signals = || {
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP] {
                // SAFETY: the default action needs no handler.
                unsafe { libc::signal(signal, libc::SIG_DFL) };
            }
            Ok(())
        };
        // SAFETY: `signal` may be called between a fork and an exec.
        unsafe { self.pre_exec(heed_signals) };
        let mut child = match self.process_group(group.id()).spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start {command}: {error}"),
        };
        Background {
            command,
            stdout: Capture::start(child.stdout.take().expect("piped above")),
            stderr: Capture::start(child.stderr.take().expect("piped above")),
            child,
            group,
        }
    }
}

/// A bash script that stops at its first failure. Further arguments become `$1`, `$2` and so on.
pub fn shell(script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-euo", "pipefail", "-c", script, "bash"]);
    command
}

/// A command that runs the current test again in a new process, where [`role`] gives `role`.
pub fn rerun_as(role: &str) -> Command {
    let thread = thread::current();
    let test = thread.name().expect("not called on a test's thread");
    let mut command = Command::new(env::current_exe().expect("the test binary has no path"));
    command
        .args([test, "--exact", "--include-ignored", "--nocapture"])
        .env(ROLE, role);
    command
}

/// What [`rerun_as`] started this process as, if it did.
pub fn role() -> Option<String> {
    env::var(ROLE).ok()
}

/// A running command. Its whole process group is killed when this is dropped or the test dies.
pub struct Background {
    command: String,
    child: Child,
    group: Group,
    stdout: Capture,
    stderr: Capture,
}

impl Background {
    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Whether the command has not ended yet.
    pub fn is_running(&mut self) -> bool {
        self.status().is_none()
    }

    /// What it has written to standard output so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// What it has written to standard error so far.
    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Writes to its standard input, which stays open until the test waits for the command's end.
    #[track_caller]
    pub fn send(&mut self, input: impl AsRef<[u8]>) {
        let stdin = self.child.stdin.as_mut().expect("open until the end");
        if let Err(error) = stdin.write_all(input.as_ref()) {
            panic!("cannot write to the command: {error}\n{self}");
        }
    }

    /// Sends `signal` to the command alone.
    #[track_caller]
    pub fn signal(&mut self, signal: i32) {
        assert!(self.is_running(), "it has already ended\n{self}");
        send_signal(self.id() as i32, signal);
    }

    /// Sends `signal` to its whole process group, as a terminal does.
    pub fn signal_group(&self, signal: i32) {
        send_signal(-self.group.id(), signal);
    }

    /// Waits until `text` has appeared on standard output or standard error.
    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str, seconds: u64) {
        self.wait_for(&format!("{text:?}"), seconds, |this| {
            this.stdout().contains(text) || this.stderr().contains(text)
        });
    }

    /// Waits, without connecting, until TCP `port` has a listener in the command's network.
    #[track_caller]
    pub fn wait_for_port(&mut self, port: u16, seconds: u64) {
        self.wait_for(&format!("port {port}"), seconds, |this| {
            is_listening(this.id(), port)
        });
    }

    /// Waits until `ready` holds. Panics with the output if the command ends first or time is up.
    #[track_caller]
    pub fn wait_for(&mut self, what: &str, seconds: u64, mut ready: impl FnMut(&Self) -> bool) {
        let outcome = retry(seconds, || {
            let silent = !self.is_running() && self.output_has_ended();
            if ready(self) {
                Some(true)
            } else {
                silent.then_some(false)
            }
        });
        match outcome {
            Some(true) => {}
            Some(false) => panic!("ended ({:?}) before {what}\n{self}", self.status()),
            None => panic!("waited {seconds} s for {what}\n{self}"),
        }
    }

    /// Closes its input and waits for its end. Panics with its output after `seconds`.
    #[track_caller]
    pub fn finishes_within(mut self, seconds: u64) -> Finished {
        self.child.stdin = None;
        let status = retry(seconds, || self.status());
        self.signal_group(libc::SIGKILL);
        // A descendant that left the group may hold the pipes open for ever.
        retry(2, || self.output_has_ended().then_some(()));
        let Some(status) = status else {
            panic!("still running after {seconds} s\n{self}");
        };
        Finished {
            command: self.command.clone(),
            status,
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    /// As [`Self::finishes_within`], and panics with the output unless the status is 0.
    #[track_caller]
    pub fn succeeds_within(self, seconds: u64) -> Finished {
        let finished = self.finishes_within(seconds);
        assert!(finished.status.success(), "{finished}");
        finished
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("cannot wait for a child")
    }

    fn output_has_ended(&self) -> bool {
        self.stdout.reader.is_finished() && self.stderr.reader.is_finished()
    }
}

impl fmt::Display for Background {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        transcript(f, &self.command, &self.stdout(), &self.stderr())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // Neither fails for a child of ours, whether it runs or has been reaped.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A command that has ended. It prints as its command line, output and status.
#[derive(Debug)]
pub struct Finished {
    command: String,
    /// How it ended.
    pub status: ExitStatus,
    /// All of its standard output.
    pub stdout: String,
    /// All of its standard error.
    pub stderr: String,
}

impl Finished {
    /// Panics with the output unless `text` is on standard output or standard error.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        let found = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(found, "the output lacks {text:?}\n{self}");
        self
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        transcript(f, &self.command, &self.stdout, &self.stderr)?;
        write!(f, "--- {}", self.status)
    }
}

fn transcript(f: &mut fmt::Formatter<'_>, command: &str, out: &str, err: &str) -> fmt::Result {
    writeln!(f, "--- {command}\n--- stdout\n{out}\n--- stderr\n{err}")
}

/// A process group. Its leader is a shell that kills the group when its input closes, which
/// happens however the test ends. The group's id is ours until that leader is reaped.
struct Group(Child);

impl Group {
    fn new() -> Self {
        let leader = Command::new("/bin/sh")
            .args(["-c", "trap '' HUP INT QUIT TERM; read _; kill -KILL 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        Self(leader.expect("cannot start /bin/sh"))
    }

    fn id(&self) -> i32 {
        self.0.id() as i32
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        send_signal(-self.id(), libc::SIGKILL);
        let _ = self.0.wait();
    }
}

fn send_signal(target: i32, signal: i32) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(target, signal) };
}

/// What a pipe has delivered so far.
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn start(mut pipe: impl Read + Send + 'static) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let mut chunk = [0; 16 * 1024];
            while let Ok(len @ 1..) = pipe.read(&mut chunk) {
                sink.lock().unwrap().extend_from_slice(&chunk[..len]);
            }
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn input_output_and_status_are_carried() {
        let mut running = shell("read -r line; echo $line; echo late >&2; exit 3").background();
        running.send("hello\n");
        let finished = running.finishes_within(60);
        assert_eq!(
            (&*finished.stdout, &*finished.stderr),
            ("hello\n", "late\n")
        );
        assert_eq!(finished.status.code(), Some(3));
    }

    #[test]
    #[should_panic(expected = "still running after 0 s")]
    fn a_command_that_hangs_fails() {
        shell("sleep 600").finishes_within(0);
    }

    #[test]
    fn a_grandchild_dies_with_a_test_that_is_killed() {
        if role().is_some() {
            let mut running = shell("sleep 600 & echo pid=$!.; wait").background();
            running.wait_for_output(".", 60);
            println!("{}", running.stdout().replace('.', ";"));
            running.finishes_within(60);
            return;
        }
        let mut test = rerun_as("victim").background();
        test.wait_for_output(";", 60);
        let output = test.stdout();
        let pid = output.split(['=', ';']).nth(1).unwrap();
        test.signal(libc::SIGKILL);
        crate::until(60, "the grandchild's death", || {
            let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"));
            stat.map_or(true, |stat| stat.contains(") Z")).then_some(())
        });
    }
}
