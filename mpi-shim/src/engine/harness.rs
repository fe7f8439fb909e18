//! Runs a job as threads of this process, for tests.

use std::time::Duration;

use settings::Settings;

use super::rank::Engine;
use crate::pmi::InMemory;

/// After this long, every wait in the job fails.
const DEADLINE: Duration = Duration::from_secs(180);

/// Starts `size` ranks, each on a thread with its own device, and returns what `rank` makes of
/// each. It should finalize the engine: one that is only dropped looks dead to the others.
///
/// # Panics
///
/// If an engine cannot start, or a rank panics. The other ranks' waits then fail.
pub fn run_threads<T: Send>(
    size: usize,
    settings: &Settings,
    rank: impl Fn(Engine) -> T + Sync,
) -> Vec<T> {
    std::thread::scope(|scope| {
        let spawn = |member| {
            scope.spawn(|| match Engine::start(settings, Box::new(member)) {
                Ok(engine) => rank(engine),
                Err(error) => panic!("{error}"),
            })
        };
        let members = InMemory::job(size, Some(DEADLINE));
        let threads: Vec<_> = members.into_iter().map(spawn).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
