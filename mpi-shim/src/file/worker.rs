//! A thread that carries out non-blocking accesses in order, while the application computes.
#![forbid(unsafe_code)]

use std::sync::Mutex;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;

use crate::base::{locked, os};
use crate::error::{Class, Error, Result};

pub(super) type Job = Box<dyn FnOnce() + Send>;

/// The thread starts with the first job.
#[derive(Default)]
pub(super) struct Worker(Mutex<Option<(Sender<Job>, JoinHandle<()>)>>);

impl Worker {
    /// Has `job`, which does not panic, run once all earlier ones have.
    pub fn submit(&self, job: Job) -> Result<()> {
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
