//! Collectives that are recorded once and started many times.
//!
//! Making one counts as the communicator's collective call, and sends nothing. Its messages have a
//! tag of their own for as long as it lives, so ranks may start several in any order.
#![forbid(unsafe_code)]

use std::sync::{Arc, Mutex};

use super::arguments::Collective;
use super::label::Label;
use super::reducer::Reducer;
use super::runner::{Recording, Runner, Step};
use super::schedule::Schedule;
use crate::base::locked;
use crate::comm::{Call, Channel, Comm};
use crate::engine::{Core, Task};
use crate::error::Result;
use crate::request::Request;

/// Its call counts as running until it is dropped. So peers wait for a start however late it comes,
/// and get an error if none can come any more.
struct Prepared {
    recording: Recording,
    /// What each start reduces with. A recording drops its own when it ends.
    reducer: Reducer,
    call: Call,
}

impl Prepared {
    fn rewind(&mut self) {
        let mut runner = Runner::new();
        runner.allows_short = self.recording.runner.allows_short;
        runner.reducer = self.reducer.clone();
        self.recording.runner = runner;
        self.recording.done = 0;
        self.recording.failure = Arc::default();
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        let stage = Call::FINISHED;
        (self.recording.context.history()).note(Call { stage, ..self.call }, false);
    }
}

/// One start. The lock is taken after the engine's, or alone.
struct Replay(Arc<Mutex<Prepared>>);

impl Task for Replay {
    fn advance(&mut self, core: &mut Core) -> bool {
        locked(&self.0).recording.advance(core)
    }

    fn runs_in_background(&self) -> bool {
        locked(&self.0).recording.runs_in_background()
    }
}

impl Comm {
    /// `MPI_Bcast_init` and its like.
    #[inline(never)]
    pub fn prepare(&self, collective: Collective<'_>) -> Result<Request> {
        let label = Label {
            channel: Channel::PersistentCollective,
            ..collective.label(self)
        };
        let (mut recording, call) = Schedule::recording(self, label, |it| it.plan(collective))?;
        recording.steps.retain(|it| !matches!(it, Step::Reach(_)));
        let prepared = Arc::new(Mutex::new(Prepared {
            reducer: recording.runner.reducer.clone(),
            recording,
            call,
        }));
        let process = Arc::clone(self.process());
        Ok(Request::persistent(move || {
            let report = {
                let mut prepared = locked(&prepared);
                prepared.rewind();
                prepared.recording.reporter()
            };
            let replay = Replay(Arc::clone(&prepared));
            Ok(Request::of_task(process.engine(), replay, report))
        }))
    }
}
