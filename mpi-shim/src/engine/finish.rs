//! The end of a job, and the counters that it leaves.

use std::fmt::Write;
use std::path::Path;
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use super::background::Background;
use super::{Engine, Error, Result};

/// How often a rank that serves its peers asks whether all of them have finished.
const ASK_EVERY: Duration = Duration::from_millis(1);

impl Engine {
    /// Finishes this rank's sends, serves peers until all have called this, and stops.
    pub fn finalize(&self) -> Result<()> {
        self.lock().check()?;
        self.wait_until(|core| (!core.is_sending()).then_some(()))?;
        self.lock().wire.closing = true;
        self.bootstrap().enter_barrier()?;
        let mut asked_at = None::<Instant>;
        self.wait_until(|_| {
            if asked_at.is_some_and(|then| then.elapsed() < ASK_EVERY) {
                return None;
            }
            asked_at = Some(Instant::now());
            self.bootstrap()
                .leave_barrier(Duration::ZERO)
                .map(|all| all.then_some(()))
                .transpose()
        })??;
        self.stop();
        if let Some(folder) = &self.stats
            && let Err(error) = self.write_stats(folder)
        {
            eprintln!(
                "farside: warning: cannot write the counters to {}: {error}",
                folder.display()
            );
        }
        self.bootstrap().finalize()
    }

    /// Asks the launcher to end the job. The caller then exits.
    pub fn abort(&self, code: i32) {
        self.bootstrap().abort(code);
    }

    fn stop(&self) {
        let background = self
            .background
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take();
        if background.as_ref().is_some_and(Background::is_inherited) {
            // The thread may have held the lock at the fork. Its share of the core is never dropped.
            return std::mem::forget(background);
        }
        self.lock().fail(Error::Finalized);
        if let Some(background) = background {
            background.stop();
        }
    }

    fn write_stats(&self, folder: &Path) -> std::io::Result<()> {
        let (mapping, counters, rank) = (self.mapping(), self.counters(), self.rank());
        let is_server = rank.index() >= self.size() - mapping.servers;
        let mut json = format!(
            r#"{{"rank":{rank},"server":{is_server},"device":{:?},"eager":"{}","rendezvous":"{}","rma":"{}","progress":"{}""#,
            self.device_name(),
            mapping.eager,
            mapping.rendezvous,
            mapping.rma,
            mapping.progress,
        );
        let named: Vec<_> = counters
            .iter()
            .map(|(name, count)| format!(r#""{name}":{count}"#))
            .collect();
        let _ = writeln!(
            json,
            r#","counters":{{{}}},"message_sizes":{:?}}}"#,
            named.join(","),
            counters.message_sizes
        );
        std::fs::write(folder.join(format!("rank-{rank}.json")), json)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.stop();
    }
}
