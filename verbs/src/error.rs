//! How a call fails.

use std::borrow::Cow;
use std::{fmt, io};

use crate::{Capability, Memory, WcStatus};

/// The result of a call on a device.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kinds of failure that a program may want to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The device lacks a capability.
    Unsupported(Capability),
    /// No device, port or address fits.
    NotFound,
    /// An argument or a setting is wrong.
    InvalidInput,
    /// The queue has no free slot until a completion is polled.
    QueueFull,
    /// The queue pair is not ready for this yet, or has failed.
    WrongState,
    /// Something still uses the object or the address.
    Busy,
    /// Memory, or another resource of the device, has run out.
    Exhausted,
    /// The time given has passed.
    TimedOut,
    /// Nothing listens at the address.
    NoListener,
    /// The peer's program refused the connection; see [`Error::private_data`].
    Rejected,
    /// The peer cannot be reached, or left while connecting.
    Unreachable,
    /// A completion queue has overflowed, and has lost completions.
    Overflow,
    /// A request completed with this status.
    Completion(WcStatus),
    /// The device or the system refused for another reason; see [`Error::errno`].
    Other,
}

/// A failed call. It prints the call, the device and the cause.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    errno: i32,
    call: &'static str,
    device: &'static str,
    cause: Cause,
}

/// Static text keeps a full queue from allocating.
#[derive(Clone, Debug)]
enum Cause {
    Text(Cow<'static, str>),
    Rejection(Box<[u8]>),
}

impl Error {
    /// What kind of failure it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Adds what else is known of the cause.
    pub(crate) fn noting(mut self, note: Option<String>) -> Self {
        if let (Cause::Text(text), Some(note)) = (&mut self.cause, note) {
            *text = format!("{text}; {note}").into();
        }
        self
    }

    /// The `errno` that the device or the system gave, if the failure is theirs.
    pub fn errno(&self) -> Option<i32> {
        (self.errno != 0).then_some(self.errno)
    }

    /// What the peer sent with its rejection, which a device may have padded with zeros.
    pub fn private_data(&self) -> &[u8] {
        match &self.cause {
            Cause::Rejection(data) => data,
            Cause::Text(_) => &[],
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}", self.call)?;
        if !self.device.is_empty() {
            write!(f, " on {}", self.device)?;
        }
        match &self.cause {
            Cause::Text(text) => write!(f, ": {text}"),
            Cause::Rejection(_) => f.write_str(": the peer rejected the connection"),
        }
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind {
            ErrorKind::Unsupported(_) => io::ErrorKind::Unsupported,
            ErrorKind::NotFound => io::ErrorKind::NotFound,
            ErrorKind::InvalidInput => io::ErrorKind::InvalidInput,
            ErrorKind::QueueFull => io::ErrorKind::WouldBlock,
            ErrorKind::Busy => io::ErrorKind::ResourceBusy,
            ErrorKind::Exhausted => io::ErrorKind::OutOfMemory,
            ErrorKind::TimedOut => io::ErrorKind::TimedOut,
            ErrorKind::NoListener | ErrorKind::Rejected => io::ErrorKind::ConnectionRefused,
            ErrorKind::Unreachable => io::ErrorKind::HostUnreachable,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

/// A request that was not posted or did not succeed, with its memory.
#[derive(Debug)]
#[non_exhaustive]
pub struct Refused {
    /// Why.
    pub error: Error,
    /// The request's memory. It is [`Memory::None`] only if a driver refused a request that it
    /// may have queued, and either the completion queue has returned it or the driver keeps it.
    pub memory: Memory,
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for Refused {}

impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        refused.error
    }
}

/// What is being tried, and where: the part of an error that is known before it happens.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    /// Completes "cannot ...".
    pub what: &'static str,
    pub device: &'static str,
}

impl Call {
    #[cold]
    pub fn error(self, kind: ErrorKind, reason: impl Into<Cow<'static, str>>) -> Error {
        self.build(kind, 0, Cause::Text(reason.into()))
    }

    #[cold]
    pub fn invalid(self, reason: impl Into<Cow<'static, str>>) -> Error {
        self.error(ErrorKind::InvalidInput, reason)
    }

    #[cold]
    pub fn unsupported(self, capability: Capability) -> Error {
        let reason = format!("the device lacks {capability}");
        self.error(ErrorKind::Unsupported(capability), reason)
    }

    #[cold]
    pub fn rejected(self, private_data: Vec<u8>) -> Error {
        let cause = Cause::Rejection(private_data.into());
        self.build(ErrorKind::Rejected, 0, cause)
    }

    /// The back end refused.
    #[cold]
    pub fn failed(self, error: provider::Error) -> Error {
        let kind = match error.errno {
            libc::EINVAL | libc::EFAULT => ErrorKind::InvalidInput,
            libc::ENODEV | libc::EADDRNOTAVAIL => ErrorKind::NotFound,
            libc::EBUSY | libc::EADDRINUSE => ErrorKind::Busy,
            libc::ENOMEM | libc::EMFILE | libc::ENFILE => ErrorKind::Exhausted,
            libc::ETIMEDOUT => ErrorKind::TimedOut,
            libc::EHOSTUNREACH | libc::ENETUNREACH => ErrorKind::Unreachable,
            _ => ErrorKind::Other,
        };
        self.build(kind, error.errno, Cause::Text(error.to_string().into()))
    }

    /// As [`Self::failed`], for a call that a device may lack although its attributes don't say so.
    #[cold]
    pub fn failed_or_lacks(self, capability: Capability, error: provider::Error) -> Error {
        match error.errno {
            libc::EOPNOTSUPP => self.unsupported(capability),
            _ => self.failed(error),
        }
    }

    #[cold]
    pub fn os(self, error: io::Error) -> Error {
        let errno = error.raw_os_error().unwrap_or(libc::EIO);
        self.failed(provider::Error::new(
            errno,
            format!("{error}{}", runtime::limit_advice(errno)),
        ))
    }

    /// Fails if `asked` is over one of the device's limits.
    pub fn at_most(self, what: &str, asked: u32, limit: i32) -> Result<()> {
        match i64::from(asked) <= limit.into() {
            true => Ok(()),
            false => Err(self.invalid(format!("{asked} {what} are over its limit of {limit}"))),
        }
    }

    #[inline]
    pub fn check<T>(self, result: provider::Result<T>) -> Result<T> {
        result.map_err(|error| self.failed(error))
    }

    fn build(self, kind: ErrorKind, errno: i32, cause: Cause) -> Error {
        Error {
            kind,
            errno,
            call: self.what,
            device: self.device,
            cause,
        }
    }
}
