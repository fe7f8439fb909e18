//! Forwards the ranks' output in whole lines. It has a thread of its own, so that a slow reader
//! never delays the ending of a failed job.

use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::Child;
use std::thread::JoinHandle;

use anyhow::Context;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// A line longer than this is forwarded in pieces.
const MAX_LINE: usize = 1 << 20;
/// After this much silence, a terminal is shown unfinished lines, which may be prompts.
const PROMPT_MILLISECONDS: u16 = 100;

/// The forwarding thread.
pub struct Forwarder {
    thread: JoinHandle<io::Result<()>>,
    /// Closing this tells the thread that every rank has ended.
    running: PipeWriter,
}

impl Forwarder {
    pub fn start<'a>(children: impl Iterator<Item = &'a mut Child>) -> io::Result<Self> {
        let sinks = [Sink::new(io::stdout())?, Sink::new(io::stderr())?];
        let mut streams = Vec::new();
        for (rank, child) in children.enumerate() {
            let pipes = [
                child.stdout.take().map(OwnedFd::from),
                child.stderr.take().map(OwnedFd::from),
            ];
            for (sink, pipe) in pipes.into_iter().enumerate() {
                let pipe = pipe.map(File::from);
                streams.push(Stream {
                    rank,
                    sink,
                    pipe,
                    held: Vec::new(),
                });
            }
        }
        let (ended, running) = io::pipe()?;
        let thread = std::thread::Builder::new().spawn(move || forward(streams, sinks, &ended))?;
        Ok(Self { thread, running })
    }

    /// Forwards what the ended ranks left in their pipes.
    pub fn finish(self) -> anyhow::Result<()> {
        drop(self.running);
        let written = self.thread.join().expect("forwarding does not panic");
        written.context("cannot write the ranks' output")
    }
}

/// The launcher's standard output or error.
struct Sink {
    file: File,
    is_terminal: bool,
    /// The rank that wrote last, if it has not finished its line.
    open_line: Option<usize>,
    error: Option<io::Error>,
}

impl Sink {
    fn new(stream: impl AsFd + IsTerminal) -> io::Result<Self> {
        Ok(Self {
            file: stream.as_fd().try_clone_to_owned()?.into(),
            is_terminal: stream.is_terminal(),
            open_line: None,
            error: None,
        })
    }

    fn write(&mut self, rank: usize, bytes: &[u8]) {
        if bytes.is_empty() || self.error.is_some() {
            return;
        }
        let interrupts = self.open_line.is_some_and(|writer| writer != rank);
        let separator: &[u8] = if interrupts { b"\n" } else { b"" };
        let written = self.file.write_all(separator);
        self.error = written.and_then(|()| self.file.write_all(bytes)).err();
        self.open_line = (!bytes.ends_with(b"\n")).then_some(rank);
    }
}

/// One rank's standard output or error.
struct Stream {
    rank: usize,
    sink: usize,
    pipe: Option<File>,
    /// The start of a line.
    held: Vec<u8>,
}

impl Stream {
    fn read(&mut self, sink: &mut Sink, buffer: &mut [u8]) {
        let length = self
            .pipe
            .as_ref()
            .and_then(|mut pipe| pipe.read(buffer).ok());
        let bytes = &buffer[..length.unwrap_or(0)];
        let whole = bytes.iter().rposition(|&byte| byte == b'\n');
        let (lines, rest) = bytes.split_at(whole.map_or(0, |newline| newline + 1));
        if !lines.is_empty() {
            self.held.extend(lines);
            self.flush(sink);
        }
        self.held.extend(rest);
        if bytes.is_empty() || self.held.len() > MAX_LINE {
            self.flush(sink);
        }
        // With nowhere to write, the rank gets the broken pipe that it would have got alone.
        if bytes.is_empty() || sink.error.is_some() {
            self.pipe = None;
        }
    }

    fn flush(&mut self, sink: &mut Sink) {
        sink.write(self.rank, &self.held);
        self.held.clear();
    }
}

fn forward(mut streams: Vec<Stream>, mut sinks: [Sink; 2], ended: &PipeReader) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    while !streams.is_empty() {
        let may_be_prompt =
            |stream: &Stream| !stream.held.is_empty() && sinks[stream.sink].is_terminal;
        let timeout = streams
            .iter()
            .any(may_be_prompt)
            .then_some(PROMPT_MILLISECONDS);
        let (ready, job_ended) = wait(&streams, ended, timeout.into())?;
        let silent = !ready.contains(&true);
        for (stream, ready) in streams.iter_mut().zip(ready) {
            let sink = &mut sinks[stream.sink];
            if ready {
                stream.read(sink, &mut buffer);
            } else if job_ended {
                // A daemon that the rank started still holds the pipe.
                stream.flush(sink);
                stream.pipe = None;
            } else if silent && sink.is_terminal {
                stream.flush(sink);
            }
        }
        streams.retain(|stream| stream.pipe.is_some());
    }
    let mut errors = sinks.into_iter().filter_map(|sink| sink.error);
    let serious = errors.find(|error| error.kind() != io::ErrorKind::BrokenPipe);
    serious.map_or(Ok(()), Err)
}

/// Returns which streams can be read, and whether the job had ended before they were looked at.
fn wait(
    streams: &[Stream],
    ended: &PipeReader,
    timeout: PollTimeout,
) -> io::Result<(Vec<bool>, bool)> {
    let pipes = streams
        .iter()
        .flat_map(|stream| &stream.pipe)
        .map(AsFd::as_fd);
    let sources = std::iter::once(ended.as_fd()).chain(pipes);
    let mut watched: Vec<_> = sources
        .map(|source| PollFd::new(source, PollFlags::POLLIN))
        .collect();
    poll(&mut watched, timeout)?;
    let mut ready = watched.iter().map(|source| source.any() == Some(true));
    let job_ended = ready.next() == Some(true);
    Ok((ready.collect(), job_ended))
}
