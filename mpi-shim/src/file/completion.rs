//! The request of a non-blocking access.
#![forbid(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use super::data::Data;
use super::worker::Job;
use crate::base::locked;
use crate::comm::Process;
use crate::error::{Class, Error, Result};
use crate::request::{Callbacks, Request};
use crate::types::Status;

/// The data of an access that has been carried out, and how many of its bytes have moved.
pub(super) type Moved = Result<(Data, usize)>;

/// Makes the requests of one file.
#[derive(Default)]
pub(super) struct Completions {
    unreported: Arc<Mutex<Option<Error>>>,
}

impl Completions {
    /// A request, and the job that completes it by doing `work`.
    pub fn of(
        &self,
        process: &Arc<Process>,
        work: impl FnOnce() -> Moved + Send + 'static,
    ) -> (Request, Job) {
        let outcome = Arc::new(Outcome {
            moved: Mutex::default(),
            unreported: Arc::clone(&self.unreported),
        });
        let (request, completer) = Request::generalized(Completion {
            outcome: Arc::clone(&outcome),
            bytes: Ok(0),
        });
        let process = Arc::clone(process);
        let job = move || {
            let panicked = |_| Err(Error::new(Class::Intern, "an access to a file panicked"));
            let moved = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked);
            *locked(&outcome.moved) = Some(moved);
            completer.complete(&process);
        };
        (request, Box::new(job))
    }

    /// Fails, once, if an access has failed whose request was freed.
    pub fn report_freed(&self) -> Result<()> {
        locked(&self.unreported).take().map_or(Ok(()), Err)
    }
}

/// What a job leaves for its request.
struct Outcome {
    moved: Mutex<Option<Moved>>,
    unreported: Arc<Mutex<Option<Error>>>,
}

impl Drop for Outcome {
    fn drop(&mut self) {
        if let Some(Err(error)) = locked(&self.moved).take() {
            locked(&self.unreported).get_or_insert(error);
        }
    }
}

/// The end of an access, on the thread that asks for its status: it may call the application's code.
struct Completion {
    outcome: Arc<Outcome>,
    bytes: Result<usize>,
}

impl Callbacks for Completion {
    fn query(&mut self, status: &mut Status) -> Result<()> {
        if let Some(moved) = locked(&self.outcome.moved).take() {
            self.bytes = moved.and_then(|(data, len)| data.finish(len));
        }
        status.bytes = self.bytes.clone()?;
        Ok(())
    }

    fn free(&mut self) -> Result<()> {
        Ok(())
    }

    fn cancel(&mut self, _: bool) -> Result<()> {
        Ok(())
    }
}
