//! Errors that reach the user even if the program has no logger, and say which limit to raise.

use std::fmt;
use std::io::Write;

/// As `log::error!`, but writes to standard error if no logger is installed.
#[macro_export]
macro_rules! error {
    ($($message:tt)+) => {
        $crate::report(module_path!(), format_args!($($message)+))
    };
}

/// The body of [`error!`]. It installs no logger, as the program may yet want to.
#[cold]
pub fn report(target: &str, message: fmt::Arguments<'_>) {
    // Until a logger is installed, the level is off and the stand-in has no fields.
    if log::max_level() != log::LevelFilter::Off || size_of_val(log::logger()) > 0 {
        return log::error!(target: target, "{message}");
    }
    // In one piece, so that processes do not mix their lines.
    let line = format!("farside[{}] error: {message}\n", std::process::id());
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// What to add to the text of an error that one of the process's limits has caused. Empty for any other.
pub fn limit_advice(errno: i32) -> &'static str {
    let is_limited = |resource| {
        let mut limit = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        // SAFETY: the call writes only to `limit`.
        unsafe { libc::getrlimit(resource, &mut limit) };
        limit.rlim_cur != libc::RLIM_INFINITY
    };
    match errno {
        libc::EMFILE => "; raise the limit with `ulimit -n`",
        libc::EFBIG if is_limited(libc::RLIMIT_FSIZE) => "; raise the limit with `ulimit -f`",
        libc::ENOMEM if is_limited(libc::RLIMIT_AS) => "; `ulimit -v` may be too low",
        _ => "",
    }
}
