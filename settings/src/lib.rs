//! Farside's settings. Each is an environment variable, a command-line flag and a builder method,
//! and all three come from the one table in this crate.
//!
//! ```
//! use settings::{Link, Settings};
//!
//! let mut settings = Settings::default().with_link(Link::Tcp);
//! settings.set("eager-limit", "16384")?;
//! assert_eq!(settings.eager_limit, Some(16384));
//! assert!(settings.set("link", "carrier-pigeon").is_err());
//! # Ok::<(), settings::Error>(())
//! ```
//!
//! Programs reach this crate as `verbs::settings` or `mpi_shim::settings`.
#![forbid(unsafe_code)]

mod check;
mod choices;
mod faults;
mod logging;
mod table;
mod value;

pub use check::{Check, Rule};
pub use choices::{Eager, Io, Link, Progress, Registration, Rendezvous, Rma};
pub use faults::Faults;
#[doc(hidden)]
pub use logging::log_to_stderr;
pub use table::Settings;
#[doc(hidden)]
pub use table::{Entry, TABLE};
pub use value::Secret;
#[doc(hidden)]
pub use value::bytes as parse_bytes;

/// A setting was given a value that it cannot take.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The value does not parse.
    #[error("{variable} cannot be {value:?}: expected {expected}")]
    #[non_exhaustive]
    BadValue {
        /// The setting's environment variable.
        variable: &'static str,
        /// What it was given.
        value: String,
        /// The values that it takes.
        expected: String,
    },
    /// No setting has this name.
    #[error("there is no setting called {0:?}")]
    UnknownName(String),
}
