//! Carries the ranks' output from their pipes to the launcher's own. It has a thread of its own,
//! so that a slow reader never delays the ending of a failed job.

use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::process::Child;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Context;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout, fork};

use super::lines::{Held, Sink};

const READ_BYTES: usize = 1 << 16;
/// Enough reads to empty the largest pipe that an ordinary user can have, and to see its end.
const LAST_READS: usize = (1 << 20) / READ_BYTES + 1;

/// The forwarding thread.
pub struct Forwarder {
    thread: JoinHandle<io::Result<Streams>>,
    /// Closing this tells the thread that every rank has ended.
    running: PipeWriter,
}

impl Forwarder {
    pub fn start<'a>(
        children: impl Iterator<Item = &'a mut Child>,
        label_lines: bool,
    ) -> io::Result<Self> {
        let mut streams = Streams::new(children, label_lines)?;
        let (ended, running) = io::pipe()?;
        let forward = move || streams.forward_job(&ended).map(|()| streams);
        let thread = std::thread::Builder::new().spawn(forward)?;
        Ok(Self { thread, running })
    }

    /// Forwards what the ended ranks left in their pipes. If their children `live_on` and hold a
    /// pipe, a process stays behind to serve it.
    pub fn finish(self, live_on: bool) -> anyhow::Result<()> {
        drop(self.running);
        let finish = || {
            let mut streams = self.thread.join().expect("forwarding does not panic")?;
            streams.take_error()?;
            match live_on && streams.has_open_pipes() {
                true => streams.forward_in_background(),
                false => Ok(()),
            }
        };
        finish().context("cannot write the ranks' output")
    }
}

/// A file whose writes wait for room, even if the launcher's parent has made it non-blocking.
struct Blocking(File);

impl Write for Blocking {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    let room = PollFd::new(self.0.as_fd(), PollFlags::POLLOUT);
                    poll(&mut [room], PollTimeout::NONE)?;
                }
                written => return written,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One rank's standard output or error.
struct Stream {
    /// An index into the sinks.
    sink: usize,
    pipe: Option<File>,
    held: Held,
}

struct Streams {
    streams: Vec<Stream>,
    sinks: Vec<Sink<Blocking>>,
    buffer: Vec<u8>,
}

impl Streams {
    fn new<'a>(
        children: impl Iterator<Item = &'a mut Child>,
        label_lines: bool,
    ) -> io::Result<Self> {
        let own = |stream: BorrowedFd| stream.try_clone_to_owned().map(File::from);
        let mut files = vec![own(io::stdout().as_fd())?, own(io::stderr().as_fd())?];
        let identity = |file: &File| file.metadata().map(|found| (found.dev(), found.ino()));
        if identity(&files[0])? == identity(&files[1])? {
            files.pop();
        }
        let mut streams = Vec::new();
        for (rank, child) in children.enumerate() {
            let pipes = [
                (0, child.stdout.take().map(OwnedFd::from)),
                (files.len() - 1, child.stderr.take().map(OwnedFd::from)),
            ];
            streams.extend(pipes.map(|(sink, pipe)| Stream {
                sink,
                pipe: pipe.map(File::from),
                held: Held::new(rank, label_lines),
            }));
        }
        let sink = |file: File| {
            let is_terminal = file.is_terminal();
            Sink::new(Blocking(file), is_terminal)
        };
        Ok(Self {
            streams,
            sinks: files.into_iter().map(sink).collect(),
            buffer: vec![0; READ_BYTES],
        })
    }

    fn has_open_pipes(&self) -> bool {
        self.streams.iter().any(|stream| stream.pipe.is_some())
    }

    /// Forwards until `ended` closes, and then what is already in the pipes.
    fn forward_job(&mut self, ended: &PipeReader) -> io::Result<()> {
        while !self.step(Some(ended.as_fd()))? {}
        for _ in 0..LAST_READS {
            self.step(Some(ended.as_fd()))?;
        }
        // The ranks will not finish their lines now.
        self.flush();
        Ok(())
    }

    /// Returns at once, and leaves a process that forwards until the last pipe is closed. Without
    /// it, a rank's child would be killed by its next write.
    fn forward_in_background(mut self) -> io::Result<()> {
        // SAFETY: the only other thread relays a terminal, and holds no lock that the child takes:
        // the child reads and writes its own files, and the C library keeps `malloc` usable.
        if unsafe { fork() }?.is_parent() {
            return Ok(());
        }
        // Whoever reads a stream that no child has must see its end.
        if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
            let _ = (dup2_stdin(&null), dup2_stdout(&null), dup2_stderr(&null));
        }
        while self.has_open_pipes() && self.drop_unused_sink().step(None).is_ok() {}
        self.flush();
        // SAFETY: this ends the process, and runs none of the launcher's code a second time.
        unsafe { libc::_exit(0) }
    }

    fn drop_unused_sink(&mut self) -> &mut Self {
        let first = self.streams.first().map(|stream| stream.sink);
        if let Some(used) =
            first.filter(|&first| self.streams.iter().all(|stream| stream.sink == first))
        {
            self.sinks = vec![self.sinks.swap_remove(used)];
            self.streams.iter_mut().for_each(|stream| stream.sink = 0);
        }
        self
    }

    /// Waits for something to do and does it. Returns whether `ended` has closed.
    fn step(&mut self, ended: Option<BorrowedFd>) -> io::Result<bool> {
        let mut ready = self.wait(ended)?.into_iter();
        let now = Instant::now();
        for Stream { sink, pipe, held } in &mut self.streams {
            let sink = &mut self.sinks[*sink];
            if let Some(file) = pipe
                && ready.next() == Some(true)
            {
                let length = file.read(&mut self.buffer).unwrap_or(0);
                held.add(&self.buffer[..length], now);
                // With nowhere to write, the rank gets the broken pipe that it would have got alone.
                if length == 0 || sink.error.is_some() {
                    *pipe = None;
                    held.end();
                }
            }
            held.release(sink, now);
        }
        self.streams
            .retain(|stream| stream.pipe.is_some() || !stream.held.is_empty());
        Ok(ready.next() == Some(true))
    }

    /// Sleeps until held bytes are due, and says which of the open pipes and `ended` can be read.
    fn wait(&self, ended: Option<BorrowedFd>) -> io::Result<Vec<bool>> {
        let pipes = self.streams.iter().flat_map(|stream| &stream.pipe);
        let sources = pipes.map(AsFd::as_fd).chain(ended);
        let mut watched: Vec<_> = sources
            .map(|source| PollFd::new(source, PollFlags::POLLIN))
            .collect();
        let due = |stream: &Stream| stream.held.due(&self.sinks[stream.sink]);
        let due = self.streams.iter().filter_map(due).min();
        poll(
            &mut watched,
            timeout(due.map(|due| due.saturating_duration_since(Instant::now()))),
        )?;
        Ok(watched
            .iter()
            .map(|source| source.any() == Some(true))
            .collect())
    }

    /// Writes whatever is held.
    fn flush(&mut self) {
        for Stream { sink, held, .. } in &mut self.streams {
            held.flush(&mut self.sinks[*sink]);
        }
    }

    /// The first failure to write, unless it only means that the reader has left.
    fn take_error(&mut self) -> io::Result<()> {
        let is_serious = |error: &mut io::Error| error.kind() != io::ErrorKind::BrokenPipe;
        let mut sinks = self.sinks.iter_mut();
        sinks
            .find_map(|sink| sink.error.take_if(is_serious))
            .map_or(Ok(()), Err)
    }
}

/// `pause` for `poll`, rounded up so that it has passed afterwards.
pub fn timeout(pause: Option<Duration>) -> PollTimeout {
    let milliseconds = |pause: Duration| pause.as_micros().div_ceil(1000).try_into();
    pause.map_or(PollTimeout::NONE, |pause| {
        milliseconds(pause).unwrap_or(PollTimeout::MAX)
    })
}
