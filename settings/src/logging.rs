//! Sends Farside's log to standard error.

use std::io::Write;

use log::LevelFilter;

/// Writes log records of `level` and above to standard error, unless the program already has a
/// logger.
pub fn log_to_stderr(level: LevelFilter) {
    // The only failure is that a logger is installed already, which then gets the records.
    let _ = env_logger::Builder::new()
        .filter_level(level)
        .format(|out, record| {
            let level = record.level().as_str().to_lowercase();
            let pid = std::process::id();
            writeln!(out, "farside[{pid}] {level}: {}", record.args())
        })
        .try_init();
}
