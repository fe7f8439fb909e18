//! Writes a rank's record as it runs.

mod application;
mod brief;
mod clock;
mod hooks;
mod log;
mod numbers;
mod steps;
#[cfg(test)]
mod tests;

pub use hooks::{Mark, Recorder, Section, become_progress_thread};
pub use log::Key;
