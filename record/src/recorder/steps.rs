//! Gathers the step that is under way, and writes it if it matters. Steps run under the engine's
//! lock, so there is one at a time.

use crate::{Action, Cause, Event, Nanos, Step, Writer};

#[derive(Default)]
pub struct Steps {
    open: Step,
    /// Whether something names the open step as its cause.
    is_named: bool,
    written: u64,
}

impl Steps {
    #[inline]
    pub fn spend(&mut self, work: Nanos) {
        self.open.work += work;
    }

    /// The cause that stands for the open step.
    pub fn name(&mut self) -> Cause {
        self.is_named = true;
        Cause::Step(self.written)
    }

    /// What it does from now on needs `cause`. What it has done so far does not.
    pub fn need(&mut self, out: &mut Writer, cause: Cause) {
        if cause == Cause::Step(self.written) || self.open.after.contains(&cause) {
            return;
        } else if !self.open.actions.is_empty() {
            let first_part = self.name();
            self.close(out);
            self.open.after.push(first_part);
        }
        self.open.after.push(cause);
    }

    pub fn act(&mut self, action: Action) {
        self.open.actions.push(action);
    }

    pub fn close(&mut self, out: &mut Writer) {
        let step = std::mem::take(&mut self.open);
        let is_arrival = |it: &Cause| matches!(it, Cause::Packet { .. } | Cause::Completion(_));
        if std::mem::take(&mut self.is_named)
            || !step.actions.is_empty()
            || step.after.iter().any(is_arrival)
        {
            out.write(&Event::Step(step));
            self.written += 1;
        }
    }
}
