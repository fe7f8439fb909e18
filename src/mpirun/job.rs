//! The launcher's event loop: serves PMI, passes signals on, and ends the job if a rank fails.

use std::io;
use std::os::fd::AsFd;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sched::CpuSet;
use nix::sys::signal::{SigHandler, SigSet, Signal, raise, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::failure::Failure;
use super::output::{Forwarder, timeout};
use super::pmi::{Action, Server, Stage};
use super::process::Process;
use super::{Rank, foreign, input};

/// What the surviving ranks are sent, and how long after a failure. The first pause lets a rank
/// that is about to fail for the same reason print it.
const ENDING: [(Duration, Signal); 2] = [
    (Duration::from_millis(300), Signal::SIGTERM),
    (Duration::from_millis(1200), Signal::SIGKILL),
];

/// The most failed ranks that are named.
const MAX_NAMED: usize = 4;

const HANDLED: [Signal; 9] = {
    use Signal::*;
    [
        SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT,
    ]
};

/// The status of a job that ran out of time, which is that of `timeout`.
const TIMED_OUT: u8 = 124;

/// What a job consists of, and how it is run.
pub struct Plan {
    /// For each process, the number of its program, which is its `MPI_APPNUM`.
    pub programs: Vec<usize>,
    /// How many of the processes are the application's; the rest are servers.
    pub ranks: usize,
    pub allow_foreign: bool,
    pub label_lines: bool,
    pub time_limit: Option<Duration>,
}

/// A running job. Dropping it kills whatever is left of it.
pub struct Job<'a> {
    plan: &'a Plan,
    size: usize,
    started_at: Instant,
    has_timed_out: bool,
    processes: Vec<Process>,
    server: Server,
    signals: SignalFd,
    /// The signals that were passed on to the ranks.
    forwarded: SigSet,
    /// The ranks that failed by themselves, in order.
    failures: Vec<(Rank, Failure)>,
    failed_at: Option<Instant>,
    /// How many steps of [`ENDING`] have been taken.
    ending_steps: usize,
}

impl<'a> Job<'a> {
    pub fn new(plan: &'a Plan) -> nix::Result<Self> {
        // SAFETY: this installs no handler. An inherited "ignore" would discard exit statuses.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let handled = SigSet::from_iter(HANDLED);
        handled.thread_block()?;
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        Ok(Self {
            plan,
            size: plan.programs.len(),
            started_at: Instant::now(),
            has_timed_out: false,
            processes: Vec::new(),
            server: Server::new(plan.programs.clone()),
            signals: SignalFd::with_flags(&handled, flags)?,
            forwarded: SigSet::empty(),
            failures: Vec::new(),
            failed_at: None,
            ending_steps: 0,
        })
    }

    /// Starts the next rank.
    pub fn start(&mut self, mut command: Command, core: Option<CpuSet>) -> io::Result<()> {
        let rank = self.processes.len();
        // The second of each pair is Hydra's, by which scripts share out a host's devices.
        command.envs(["PMI_RANK", "MPI_LOCALRANKID"].map(|name| (name, rank.to_string())));
        command.envs(["PMI_SIZE", "MPI_LOCALNRANKS"].map(|name| (name, self.size.to_string())));
        command.stdin(if rank == 0 {
            input::for_first_rank()?
        } else {
            Stdio::null()
        });
        self.processes.push(Process::start(command, core)?);
        Ok(())
    }

    /// Runs until every rank has ended and its output is written, and reports any failure.
    pub fn finish(mut self) -> anyhow::Result<ExitCode> {
        let children = self.processes.iter_mut().map(|process| &mut process.child);
        let output = Forwarder::start(children, self.plan.label_lines)?;
        while self.processes.iter().any(|rank| rank.status.is_none()) {
            self.step()?;
        }
        let has_succeeded = self.failed_at.is_none();
        if has_succeeded {
            self.processes
                .iter()
                .try_for_each(Process::spare_children)?;
        }
        self.processes.clear();
        // From here a signal ends the launcher, which may be stuck writing to a full pipe.
        SigSet::from_iter(HANDLED).thread_unblock()?;
        let written = output.finish(has_succeeded);
        let status = self.report()?;
        written?;
        Ok(status)
    }

    fn step(&mut self) -> io::Result<()> {
        for rank in self.wait()? {
            self.serve(rank);
        }
        while let Some(received) = self.signals.read_signal()? {
            self.on_signal(Signal::try_from(received.ssi_signo as i32)?)?;
        }
        if self.server.has_waiters() {
            for rank in self.each_rank() {
                if self.processes[rank.0].status.is_some() {
                    self.fail(rank, Failure::NeverInitialized);
                }
            }
        }
        if self.time_left() == Some(Duration::ZERO) {
            (self.has_timed_out, self.failed_at) = (true, Some(Instant::now()));
        }
        if let Some((Duration::ZERO, signal)) = self.next_ending_step() {
            self.ending_steps += 1;
            self.signal_all(signal);
        }
        Ok(())
    }

    /// Sleeps until there is something to do, and returns the ranks that have sent requests.
    fn wait(&self) -> io::Result<Vec<Rank>> {
        let socket = |rank: Rank| Some((rank, self.processes[rank.0].socket()?));
        let (ranks, mut sources): (Vec<_>, Vec<_>) = self.each_rank().filter_map(socket).unzip();
        sources.push(self.signals.as_fd());
        let watch = |source| PollFd::new(source, PollFlags::POLLIN);
        let mut watched: Vec<_> = sources.into_iter().map(watch).collect();
        let pause = self.next_ending_step().map(|(pause, _)| pause);
        poll(&mut watched, timeout(pause.or(self.time_left())))?;
        let ready = |(rank, source): (Rank, PollFd)| source.any()?.then_some(rank);
        Ok(ranks.into_iter().zip(watched).filter_map(ready).collect())
    }

    fn serve(&mut self, rank: Rank) {
        for (line, sender) in self.processes[rank.0].requests() {
            if let Some(library) = self.foreign_library(rank, sender) {
                return self.fail(rank, Failure::ForeignLibrary(library));
            }
            match self.server.handle(rank, &line) {
                Action::Reply(reply) => self.processes[rank.0].reply(&reply),
                Action::Wait => {}
                Action::Release(reply) => self.processes.iter_mut().for_each(|to| to.reply(reply)),
                Action::Abort(code) => self.fail(rank, Failure::Aborted(code)),
                Action::Refuse => self.fail(rank, Failure::BadRequest(line)),
            }
        }
    }

    /// Looks at a rank's libraries when it first speaks.
    fn foreign_library(&self, rank: Rank, sender: Option<Pid>) -> Option<String> {
        let first = self.server.stage(rank) == Stage::Started;
        foreign::loaded_by(sender.filter(|_| first && !self.plan.allow_foreign)?)
    }

    fn on_signal(&mut self, signal: Signal) -> io::Result<()> {
        match signal {
            Signal::SIGCHLD => self.reap()?,
            Signal::SIGINT if self.forwarded.contains(signal) => self.signal_all(Signal::SIGKILL),
            Signal::SIGTSTP => {
                self.signal_all(signal);
                raise(Signal::SIGSTOP)?;
            }
            _ => {
                self.forwarded.add(signal);
                self.signal_all(signal);
            }
        }
        Ok(())
    }

    fn reap(&mut self) -> io::Result<()> {
        for rank in self.each_rank() {
            let process = &mut self.processes[rank.0];
            if process.status.is_none()
                && let Some(status) = process.child.try_wait()?
            {
                process.status = Some(status);
                // Its last words may be an abort.
                self.serve(rank);
                if let Some(failure) = Failure::of_exit(status, self.server.stage(rank), self.size)
                {
                    self.fail(rank, failure);
                }
            }
        }
        Ok(())
    }

    /// Records a rank's first failure, unless the launcher brought it about.
    fn fail(&mut self, rank: Rank, failure: Failure) {
        if self.ending_steps == 0 && self.failures.iter().all(|(failed, _)| *failed != rank) {
            self.failures.push((rank, failure));
            self.failed_at.get_or_insert_with(Instant::now);
        }
    }

    /// The time until the job's limit, if it has one and is not ending already.
    fn time_left(&self) -> Option<Duration> {
        let is_running = self.processes.iter().any(|rank| rank.status.is_none());
        let limit = self
            .plan
            .time_limit
            .filter(|_| is_running && self.failed_at.is_none())?;
        Some(limit.saturating_sub(self.started_at.elapsed()))
    }

    /// The signal that the survivors of a failure get next, and the time until then.
    fn next_ending_step(&self) -> Option<(Duration, Signal)> {
        let (delay, signal) = ENDING.get(self.ending_steps)?;
        Some((delay.saturating_sub(self.failed_at?.elapsed()), *signal))
    }

    fn signal_all(&self, signal: Signal) {
        self.processes.iter().for_each(|rank| rank.signal(signal));
    }

    fn each_rank(&self) -> impl Iterator<Item = Rank> + use<> {
        (0..self.size).map(Rank)
    }

    /// Names the ranks that failed, and gives the status of the likeliest cause.
    fn report(&mut self) -> nix::Result<ExitCode> {
        if let Some(limit) = self.plan.time_limit.filter(|_| self.has_timed_out) {
            eprintln!("farside: the job timed out after {limit:?} (--timeout or MPIEXEC_TIMEOUT)");
            return Ok(ExitCode::from(TIMED_OUT));
        }
        // Failures of one kind stay in the order in which they happened.
        self.failures
            .sort_by_key(|(_, failure)| failure.precedence());
        let Some((_, cause)) = self.failures.first() else {
            return Ok(ExitCode::SUCCESS);
        };
        if let Failure::Killed(number) = *cause
            && let Ok(signal) = Signal::try_from(number)
            && self.forwarded.contains(signal)
        {
            // Die as the ranks did, so that a shell's loop sees the interrupt.
            raise(signal)?;
        }
        let shared_by_all = matches!(cause, Failure::ForeignLibrary(_));
        let named = if shared_by_all { 1 } else { MAX_NAMED };
        for (Rank(rank), failure) in self.failures.iter().take(named) {
            match rank.checked_sub(self.plan.ranks) {
                None => eprintln!("farside: rank {rank} {failure}"),
                Some(server) => eprintln!("farside: server {server} {failure}"),
            }
        }
        if self.failures.len() > named && !shared_by_all {
            eprintln!("farside: {} more failed too", self.failures.len() - named);
        }
        Ok(ExitCode::from(cause.status()))
    }
}
