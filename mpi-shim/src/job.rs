//! Start-up: puts the process together with the services that run on its engine.
#![forbid(unsafe_code)]

use std::sync::Arc;

use settings::Settings;

use crate::collective::watch_for_mismatches;
use crate::comm::{Comm, Process};
use crate::construct::watch_tags;
use crate::engine::Engine;
use crate::error::{Class, Error, Result};
use crate::rma::{RmaComm, Service};
use crate::{file, pmi};

/// This rank's part in a job: its process, and what serves other ranks there.
pub struct Job {
    /// It has memory of the engine's, so it goes first.
    rma: Arc<Service>,
    files: Arc<file::Service>,
    process: Arc<Process>,
}

impl Job {
    /// Joins the launcher's job, or makes a job of one rank if there is no launcher. In a hidden
    /// server it does not return: the process serves until the job ends, and exits.
    pub fn start(settings: &Settings) -> Result<Self> {
        let job = Self::of(Process::new(Engine::start(settings, pmi::from_env()?)?));
        if job.process.is_server() {
            job.process.finish()?;
            std::process::exit(0);
        }
        Ok(job)
    }

    /// Joins the job again, after [`Process::try_finish`] has stopped this rank. Every rank must call it.
    pub fn restart(&self, settings: &Settings) -> Result<Self> {
        let engine = self.process.engine();
        if engine.mapping().servers > 0 {
            let message = "the servers of FARSIDE_RMA=server ended with MPI_Finalize; \
                           open a session before that call";
            return Err(Error::new(Class::UnsupportedOperation, message));
        }
        Ok(Self::of(Process::new(engine.restart(settings)?)))
    }

    /// Starts the services of `process`.
    pub(crate) fn of(process: Process) -> Self {
        watch_for_mismatches(process.engine(), &process.contexts);
        watch_tags(&process);
        Self {
            rma: Arc::new(Service::start(process.engine())),
            files: Arc::new(file::Service::start(process.engine())),
            process: Arc::new(process),
        }
    }

    /// What all of this rank's communicators have in common.
    #[inline]
    pub fn process(&self) -> &Arc<Process> {
        &self.process
    }

    /// What its windows and active messages share.
    pub fn rma(&self) -> &Service {
        &self.rma
    }

    /// What its files share.
    pub fn files(&self) -> &Arc<file::Service> {
        &self.files
    }

    /// `comm`, for making windows and endpoints.
    pub fn rma_comm(&self, comm: &Comm) -> RmaComm {
        RmaComm::new(Arc::clone(&self.rma), comm.clone())
    }
}
