//! How Farside's libraries live in a program's process: through forks, with standard streams
//! closed, with no logger, and under debugging tools.
//!
//! **This crate is internal.** Any release may change it.

pub mod fork;
mod report;
pub mod sanitizer;
pub mod streams;
pub mod valgrind;

pub use report::{limit_advice, report};
