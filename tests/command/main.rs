//! The `farside` command, as a user runs it.

mod basics;
mod calibrate;
mod cards;
mod doctor;
mod eval;
mod killed;
mod mpirun;
mod mpirun_flags;

use std::process::Command;

use testkit::{Background, until};

/// The deadline of every command.
const SECONDS: u64 = 180;

/// The command that cargo built, which has no C libraries beside it, with `words` as its arguments.
fn farside(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_farside"));
    command.args(words.split_whitespace());
    command
}

/// Waits until `count` lines of the output are `pid NUMBER`, and returns the numbers.
fn announced(job: &mut Background, count: usize) -> Vec<i32> {
    let read = |job: &Background| -> Vec<i32> {
        let output = job.stdout();
        output
            .lines()
            .filter_map(|line| line.strip_prefix("pid ")?.parse().ok())
            .collect()
    };
    job.wait_for("the ranks to start", SECONDS, |job| {
        read(job).len() >= count
    });
    read(job)
}

/// A process's state as `ps` shows it, if it has not ended.
fn state(pid: i32) -> Option<char> {
    let line = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    line.rsplit_once(") ")?
        .1
        .chars()
        .next()
        .filter(|&state| state != 'Z')
}

#[track_caller]
fn assert_all_end(pids: &[i32]) {
    until(SECONDS, "the ranks to end", || {
        pids.iter().all(|&pid| state(pid).is_none()).then_some(())
    });
}
