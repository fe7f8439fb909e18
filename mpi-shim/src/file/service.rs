//! What all of a process's files share.
#![forbid(unsafe_code)]

use std::sync::{Arc, Mutex};

use super::representation::{Conversion, Representation};
use super::shared_pointer::Counters;
use crate::base::locked;
use crate::engine::Engine;
use crate::error::{Class, Error, Result};

/// The data representations, and the counters behind shared pointers.
pub struct Service {
    representations: Mutex<Vec<Arc<Representation>>>,
    pub(super) counters: Counters,
}

impl Service {
    /// Starts to serve other ranks' requests.
    pub(crate) fn start(engine: &Engine) -> Self {
        Self {
            representations: Representation::predefined().into(),
            counters: Counters::start(engine),
        }
    }

    /// `MPI_Register_datarep`.
    pub fn register(&self, name: &[u8], conversion: Conversion) -> Result<()> {
        let mut known = locked(&self.representations);
        if known.iter().any(|it| it.name() == name) {
            let message = format!("the data representation \"{}\" exists", name.escape_ascii());
            return Err(Error::new(Class::DupDatarep, message));
        }
        known.push(Representation::new(name, Some(conversion)));
        Ok(())
    }

    /// The representation called `name`. ROMIO takes the standard's in capitals too.
    pub(super) fn representation(&self, name: &[u8]) -> Result<Arc<Representation>> {
        let known = locked(&self.representations);
        let called = |name: &[u8]| known.iter().find(|it| it.name() == name).cloned();
        let found = called(name).or_else(|| called(&name.to_ascii_lowercase()));
        found.ok_or_else(|| {
            let message = format!(
                "there is no data representation \"{}\"",
                name.escape_ascii()
            );
            Error::new(Class::UnsupportedDatarep, message)
        })
    }
}
