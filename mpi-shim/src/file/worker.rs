//! A thread that carries out non-blocking accesses in order, while the application computes.
#![forbid(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use super::data::Data;
use crate::base::{locked, os};
use crate::comm::Process;
use crate::error::{Class, Error, Result};
use crate::request::{Callbacks, Request};
use crate::types::Status;

type Job = Box<dyn FnOnce() + Send>;

/// The data of an access that has been carried out, and how many of its bytes have moved.
pub(super) type Moved = Result<(Data, usize)>;

/// The thread starts with the first job.
#[derive(Default)]
pub(super) struct Worker(Mutex<Option<(Sender<Job>, JoinHandle<()>)>>);

impl Worker {
    /// The request of `work`, which begins once all earlier work is done.
    pub fn start(
        &self,
        process: &Arc<Process>,
        work: impl FnOnce() -> Moved + Send + 'static,
    ) -> Result<Request> {
        let (moved, process) = (Arc::new(Mutex::new(None)), Arc::clone(process));
        let (request, completer) = Request::generalized(Completion::new(Arc::clone(&moved)));
        self.submit(Box::new(move || {
            let panicked = |_| Err(Error::new(Class::Intern, "an access to a file panicked"));
            *locked(&moved) = Some(catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked));
            completer.complete(&process);
        }))?;
        Ok(request)
    }

    fn submit(&self, job: Job) -> Result<()> {
        let mut thread = locked(&self.0);
        let (jobs, _) = match &mut *thread {
            Some(running) => running,
            None => thread.insert(spawn()?),
        };
        let ended = |_| Error::new(Class::Intern, "the thread of a file has ended");
        jobs.send(job).map_err(ended)
    }

    /// Returns once all its work is done.
    pub fn finish(&self) {
        if let Some((jobs, thread)) = locked(&self.0).take() {
            drop(jobs);
            // Each job catches its own panic.
            let _ = thread.join();
        }
    }
}

fn spawn() -> Result<(Sender<Job>, JoinHandle<()>)> {
    let (jobs, queue) = channel::<Job>();
    let serve = move || {
        let _ignored = runtime::sanitizer::ignore();
        os::become_helper();
        queue.into_iter().for_each(|job| job());
    };
    let thread = std::thread::Builder::new().name("farside-file".into());
    let cannot = |error| Error::new(Class::Other, format!("cannot start a thread: {error}"));
    Ok((jobs, thread.spawn(serve).map_err(cannot)?))
}

/// The request of an access that has been carried out already.
pub(super) fn completed(process: &Process, moved: Moved) -> Request {
    let (request, completer) = Request::generalized(Completion::new(Arc::new(Some(moved).into())));
    completer.complete(process);
    request
}

/// The end of an access, on the thread that asks for its status: it may call the application's code.
struct Completion {
    moved: Arc<Mutex<Option<Moved>>>,
    bytes: Result<usize>,
}

impl Completion {
    fn new(moved: Arc<Mutex<Option<Moved>>>) -> Self {
        let bytes = Ok(0);
        Self { moved, bytes }
    }
}

impl Callbacks for Completion {
    fn query(&mut self, status: &mut Status) -> Result<()> {
        if let Some(moved) = locked(&self.moved).take() {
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
