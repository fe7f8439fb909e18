//! Decides when each rank's bytes are written, so that ranks never mix within a line.
//!
//! Whole lines go out at once. The start of a line is held for its end, unless it may be a prompt.
//! Once such a start is out, other ranks' lines wait for its end, for a while.

use std::io::{self, Write};
use std::time::{Duration, Instant};

/// A stream holds no more than this, so a longer line is forwarded in pieces.
const MAX_HELD: usize = 1 << 20;
/// An unfinished line that is this old may be a prompt. A person does not notice the delay.
const PROMPT_AGE: Duration = Duration::from_millis(100);
/// How long lines wait for another rank to finish its own, where nobody is watching.
const PATIENCE: Duration = Duration::from_secs(5);

/// The launcher's standard output or error, or both if they are one file.
pub struct Sink<W> {
    writer: W,
    is_terminal: bool,
    /// The rank that wrote last, if it has not finished its line.
    open_line: Option<OpenLine>,
    pub error: Option<io::Error>,
}

#[derive(Clone, Copy)]
struct OpenLine {
    rank: usize,
    /// Whether its stream has ended, so that waiting is of no use.
    is_abandoned: bool,
}

impl<W: Write> Sink<W> {
    pub fn new(writer: W, is_terminal: bool) -> Self {
        Self {
            writer,
            is_terminal,
            open_line: None,
            error: None,
        }
    }

    fn write(&mut self, rank: usize, label: &str, bytes: &[u8]) {
        if bytes.is_empty() || self.error.is_some() {
            return;
        }
        let mut text = Vec::new();
        if self.open_line.take_if(|open| open.rank != rank).is_some() {
            text.push(b'\n');
        }
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if self.open_line.take().is_none() {
                text.extend(label.as_bytes());
            }
            text.extend(line);
        }
        self.error = self.writer.write_all(&text).err();
        self.open_line = (!bytes.ends_with(b"\n")).then_some(OpenLine {
            rank,
            is_abandoned: false,
        });
    }
}

/// What one rank has sent to one sink, and that is not yet written.
pub struct Held {
    rank: usize,
    /// What each of its lines starts with.
    label: String,
    bytes: Vec<u8>,
    /// How many of `bytes` are whole lines.
    whole: usize,
    /// When `bytes` began to wait.
    since: Instant,
    has_ended: bool,
}

impl Held {
    pub fn new(rank: usize, is_labelled: bool) -> Self {
        Self {
            rank,
            label: if is_labelled {
                format!("[{rank}] ")
            } else {
                String::new()
            },
            bytes: Vec::new(),
            whole: 0,
            since: Instant::now(),
            has_ended: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn add(&mut self, bytes: &[u8], now: Instant) {
        if self.is_empty() {
            self.since = now;
        }
        if let Some(newline) = bytes.iter().rposition(|&byte| byte == b'\n') {
            self.whole = self.bytes.len() + newline + 1;
        }
        self.bytes.extend(bytes);
    }

    /// Notes that no more will come.
    pub fn end(&mut self) {
        self.has_ended = true;
    }

    /// When there will be something to write, if nothing else happens first.
    pub fn due<W>(&self, sink: &Sink<W>) -> Option<Instant> {
        let is_full = self.bytes.len() > MAX_HELD;
        let is_complete = self.whole > 0 || self.has_ended;
        // Only rank 0 can read an answer, but a person also wants to see the others' progress.
        let may_be_prompt = self.rank == 0 || sink.is_terminal;
        let must_wait =
            |open: OpenLine| open.rank != self.rank && !open.is_abandoned && !sink.is_terminal;
        let delay = match sink.open_line {
            _ if self.is_empty() || !(is_full || is_complete || may_be_prompt) => return None,
            _ if is_full => Duration::ZERO,
            Some(open) if must_wait(open) => PATIENCE,
            _ if is_complete => Duration::ZERO,
            _ => PROMPT_AGE,
        };
        Some(self.since + delay)
    }

    /// Writes everything, due or not.
    pub fn flush<W: Write>(&mut self, sink: &mut Sink<W>) {
        sink.write(self.rank, &self.label, &std::mem::take(&mut self.bytes));
        self.whole = 0;
    }

    /// Writes what is due.
    pub fn release<W: Write>(&mut self, sink: &mut Sink<W>, now: Instant) {
        if self.due(sink).is_some_and(|due| due <= now) {
            let keeps_rest = self.whole > 0 && !self.has_ended;
            let length = if keeps_rest {
                self.whole
            } else {
                self.bytes.len()
            };
            sink.write(self.rank, &self.label, &self.bytes[..length]);
            self.bytes.drain(..length);
            (self.whole, self.since) = (0, now);
        }
        if let Some(open) = sink
            .open_line
            .as_mut()
            .filter(|open| open.rank == self.rank)
        {
            open.is_abandoned |= self.has_ended;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays `(milliseconds, rank, text)` to a pipe, and gives what was written after each.
    fn play(is_labelled: bool, events: &[(u64, usize, &str)]) -> Vec<String> {
        let (start, mut sink) = (Instant::now(), Sink::new(Vec::new(), false));
        let mut ranks = [0, 1].map(|rank| Held::new(rank, is_labelled));
        let step = |&(time, rank, text): &(u64, usize, &str)| {
            let now = start + Duration::from_millis(time);
            ranks[rank].add(text.as_bytes(), now);
            ranks
                .iter_mut()
                .for_each(|held| held.release(&mut sink, now));
            String::from_utf8(std::mem::take(&mut sink.writer)).unwrap()
        };
        events.iter().map(step).collect()
    }

    #[test]
    fn other_lines_wait_for_the_end_of_a_prompt() {
        let events = [
            (0, 0, "a\nsteps? "),
            (100, 0, ""),
            (200, 1, "b\n"),
            (3000, 0, "7\n"),
        ];
        assert_eq!(
            play(true, &events),
            ["[0] a\n", "[0] steps? ", "", "7\n[1] b\n"]
        );
    }

    #[test]
    fn a_prompt_that_stays_open_is_ended_for_other_lines() {
        let events = [
            (0, 0, "steps? "),
            (100, 1, "b\n"),
            (5100, 1, ""),
            (6000, 0, "7\n"),
        ];
        assert_eq!(play(false, &events), ["", "steps? ", "\nb\n", "7\n"]);
    }

    #[test]
    fn a_rank_without_input_keeps_its_line_whole_however_slow() {
        let events = [(0, 1, "one "), (60_000, 0, "a\n"), (90_000, 1, "line\n")];
        assert_eq!(play(false, &events), ["", "a\n", "one line\n"]);
    }

    #[test]
    fn a_rank_is_never_made_to_hold_more_than_the_limit() {
        let flood = "b\n".repeat(MAX_HELD);
        let written = play(false, &[(0, 0, "steps? "), (100, 0, ""), (101, 1, &flood)]);
        assert!(written[2] == format!("\n{flood}"));
    }
}
