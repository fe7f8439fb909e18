//! How a back end reports a failed call.

use std::borrow::Cow;
use std::{fmt, io};

/// The result of a call on a device.
pub type Result<T> = std::result::Result<T, Error>;

/// A failed call: the `errno` that libibverbs would give, and the cause in words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// Always positive. `EOPNOTSUPP` means that the device lacks the feature.
    pub errno: i32,
    /// Why, as far as the back end knows; may be empty.
    pub reason: Cow<'static, str>,
}

impl Error {
    /// An error with a known cause.
    #[cold]
    pub fn new(errno: i32, reason: impl Into<Cow<'static, str>>) -> Self {
        let reason = reason.into();
        Self { errno, reason }
    }

    /// An `EINVAL`.
    #[cold]
    pub fn invalid(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::new(libc::EINVAL, reason)
    }

    /// An `EOPNOTSUPP`.
    #[cold]
    pub fn unsupported(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::new(libc::EOPNOTSUPP, reason)
    }

    /// The operating system refused `what`.
    #[cold]
    pub fn os(what: impl fmt::Display, cause: io::Error) -> Self {
        let errno = cause.raw_os_error().unwrap_or(libc::EIO);
        Self::new(
            errno,
            format!("{what}: {cause}{}", runtime::limit_advice(errno)),
        )
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.reason.is_empty() {
            let cause = io::Error::from_raw_os_error(self.errno);
            write!(f, "{cause}{}", runtime::limit_advice(self.errno))
        } else {
            f.write_str(&self.reason)
        }
    }
}

impl std::error::Error for Error {}

/// A list of work requests was cut short. Those before `first_refused` were accepted.
#[derive(Debug)]
pub struct PostError<Request> {
    /// The first request that the device did not accept.
    pub first_refused: *const Request,
    /// Why.
    pub error: Error,
}
