//! One request for a send and a receive.

use super::{Operation, Request};
use crate::comm::Process;
use crate::engine::Core;
use crate::error::{Class, Error, Result};
use crate::types::Status;

struct Exchange {
    send: Request,
    receive: Request,
}

impl Operation for Exchange {
    fn is_complete(&mut self, core: &mut Core) -> bool {
        self.receive.check(core) && self.send.check(core)
    }

    fn status(&mut self, status: &mut Status) -> Result<()> {
        let sent = self.send.0.report(status);
        self.receive.0.report(status).and(sent)
    }

    fn cancel(&mut self, _: &Process) -> Result<()> {
        // A status could not say that only one of them was cancelled.
        let message = "a send and a receive in one request cannot be cancelled";
        Err(Error::new(Class::Request, message))
    }

    fn free(self: Box<Self>, process: &Process) -> Result<()> {
        self.receive.free(process).and(self.send.free(process))
    }
}

impl Request {
    /// A request that completes when both have, with the status of `receive`.
    pub(crate) fn exchange(send: Self, receive: Self) -> Self {
        Self::custom(Exchange { send, receive })
    }
}
