//! The request of a task, which advances during anyone's progress.

use super::{Operation, Request};
use crate::comm::Process;
use crate::engine::{Core, Engine, RequestId, Task};
use crate::error::Result;
use crate::types::Status;

struct Spawned<Report> {
    /// `None` once the task has finished.
    id: Option<RequestId>,
    report: Report,
}

impl<Report: FnMut(&mut Status) -> Result<()> + Send> Operation for Spawned<Report> {
    fn is_complete(&mut self, core: &mut Core) -> bool {
        self.id = self.id.filter(|&id| core.take(id).is_none());
        self.id.is_none()
    }

    fn status(&mut self, status: &mut Status) -> Result<()> {
        (self.report)(status)
    }

    fn free(self: Box<Self>, process: &Process) -> Result<()> {
        if let Some(id) = self.id {
            process.engine().lock().detach(id);
        }
        Ok(())
    }
}

impl Request {
    /// Starts `task`. Once that has finished, `report` says how it ended.
    pub(crate) fn of_task(
        engine: &Engine,
        task: impl Task + 'static,
        report: impl FnMut(&mut Status) -> Result<()> + Send + 'static,
    ) -> Self {
        let id = Some(engine.lock().spawn(Box::new(task)));
        Self::custom(Spawned { id, report })
    }
}
