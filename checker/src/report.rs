//! Reports, and the exit status that they give the process.

use std::backtrace::Backtrace;
use std::fmt::{self, Write as _};
use std::io::Write as _;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use settings::Rule;

/// The status of a process that has made a report.
pub const EXIT_STATUS: u8 = 66;
/// The variable that names a file to which each process that makes a report adds a line.
pub const REPORTS_VARIABLE: &str = "_FARSIDE_CHECK_REPORTS";

/// How many reports of one rule a process prints. A fault in a loop would bury all else.
const PRINTED: u32 = 5;

/// The process that the counts are of. A forked child starts afresh.
static REPORTER: AtomicU32 = AtomicU32::new(0);
static COUNTS: [AtomicU32; Rule::ALL.len()] = [const { AtomicU32::new(0) }; _];

/// A request as the program posted it.
pub struct Post {
    /// Such as `SEND`.
    pub verb: &'static str,
    pub id: u64,
    /// `None` for a shared receive queue.
    pub qp: Option<u32>,
    pub stack: Backtrace,
}

impl Post {
    pub fn report(&self, rule: Rule, what: fmt::Arguments<'_>) {
        report(rule, format_args!("{self}: {what}"), "posted", &self.stack);
    }
}

impl fmt::Display for Post {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.qp {
            Some(qp) => write!(f, "QP {qp:#x}")?,
            None => f.write_str("shared receive queue")?,
        }
        write!(f, ", {} with wr_id {1} ({1:#x})", self.verb, self.id)
    }
}

/// Prints a report, whatever the log's level, with the `stack` at which its subject was `done`.
pub fn report(rule: Rule, what: fmt::Arguments<'_>, done: &str, stack: &Backtrace) {
    let process = std::process::id();
    if REPORTER.swap(process, Relaxed) != process {
        COUNTS.iter().for_each(|count| count.store(0, Relaxed));
        tell_launcher(process);
        // SAFETY: the handler is a plain function, in a library that is never unloaded.
        unsafe { libc::atexit(fail_at_exit) };
    }
    if COUNTS[rule as usize].fetch_add(1, Relaxed) >= PRINTED {
        return;
    }
    let mut text = format!("farside[{process}] check: {rule}: {what}\n");
    let _ = writeln!(text, "  Rule: {}", statement(rule));
    let _ = writeln!(text, "  It was {done} at:");
    let stack = stack.to_string();
    for line in without_own_frames(&stack) {
        let _ = writeln!(text, "  {line}");
    }
    print(&text);
}

/// The lines of a printed stack, from the frame that called the device on.
fn without_own_frames(stack: &str) -> impl Iterator<Item = &str> {
    const OWN: [&str; 3] = [
        "checker::context::",
        "cards::model::",
        "farside_capi_verbs::",
    ];
    let is_own = |line: &str| OWN.iter().any(|path| line.contains(path));
    let last = stack
        .lines()
        .enumerate()
        .filter(|(_, it)| is_own(it))
        .last();
    let rest = stack.lines().skip(last.map_or(0, |(index, _)| index + 1));
    // A frame's line is followed by that of its source, if that is known.
    rest.skip_while(|line| line.trim_start().starts_with("at "))
}

fn statement(rule: Rule) -> &'static str {
    match rule {
        Rule::Reuse => {
            "a buffer that is not sent inline belongs to the device until the request's completion, \
             or a later one of its queue, has been polled."
        }
        Rule::Fence => {
            "a later request may overtake a READ or an atomic, unless it has IBV_SEND_FENCE or is \
             posted after the completion has been polled."
        }
        Rule::Deregister => "a region must stay registered until its requests have completed.",
        _ => {
            "a card keeps using the pages that were there at registration. Deregister memory \
             before freeing it, and register what takes its place."
        }
    }
}

/// In one piece, so that processes do not mix their lines.
fn print(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

fn tell_launcher(process: u32) {
    let Some(path) = std::env::var_os(REPORTS_VARIABLE) else {
        return;
    };
    // The launcher may have gone, and its file with it.
    let file = std::fs::File::options().append(true).open(path);
    let _ = file.and_then(|mut file| file.write_all(format!("{process}\n").as_bytes()));
}

extern "C" fn fail_at_exit() {
    let process = std::process::id();
    if REPORTER.load(Relaxed) != process {
        return;
    }
    let counts = Rule::ALL.iter().zip(&COUNTS);
    let counts = counts.map(|(rule, count)| (rule, count.swap(0, Relaxed)));
    let found = counts.filter(|&(_, count)| count > 0);
    let found = Vec::from_iter(found.map(|(rule, count)| format!("{count} of {rule}")));
    if found.is_empty() {
        return;
    }
    let found = found.join(", ");
    print(&format!(
        "farside[{process}] error: exiting with status {EXIT_STATUS} after the checker's reports: {found}\n"
    ));
    // SAFETY: glibc lets a handler call `exit`: it runs the remaining handlers, and uses the last status.
    unsafe { libc::exit(EXIT_STATUS.into()) }
}
