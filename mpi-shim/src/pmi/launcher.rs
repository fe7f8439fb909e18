//! Plain values in the launcher's store, and decisions that all ranks take together.

use std::sync::{Arc, Mutex, MutexGuard};

use bytemuck::Pod;

use super::bootstrap::Bootstrap;
use crate::base::{Failure, Result, WorldRank, locked};

/// The longest reason for a failure that is passed on to the other ranks.
const MAX_REASON: usize = 480;

/// Whatever started this rank. Its lock is taken after the engine's, or alone, so that a rank can
/// abort whoever holds that.
#[derive(Clone)]
pub struct Launcher(Arc<Mutex<Box<dyn Bootstrap>>>);

impl Launcher {
    pub fn new(bootstrap: Box<dyn Bootstrap>) -> Self {
        Self(Arc::new(Mutex::new(bootstrap)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Box<dyn Bootstrap>> {
        locked(&self.0)
    }

    pub fn put<P: Pod>(&self, key: &str, value: &P) -> Result<()> {
        self.lock().put(key, &encode(Ok(value)))
    }

    pub fn get<P: Pod>(&self, key: &str) -> Result<P> {
        decode(&self.lock().get(key)?)
    }

    /// Has rank 0 `decide` from every rank's `own` value, and gives all ranks its verdict. If any
    /// rank has failed, or the decision does, all fail with the reason. Only rank 0 reads every
    /// value, so the requests grow in proportion to the job.
    pub fn agree<P: Pod, V: Pod>(
        &self,
        name: &str,
        own: std::result::Result<&P, &Failure>,
        decide: impl FnOnce(&[P]) -> Result<V>,
    ) -> Result<V> {
        let (rank, size) = {
            let bootstrap = self.lock();
            (bootstrap.rank(), bootstrap.size())
        };
        let (key, verdict) = (
            |rank| format!("farside-{name}-{rank}"),
            format!("farside-{name}"),
        );
        let exchange = || {
            self.lock().put(&key(rank.index()), &encode(own))?;
            self.lock().barrier()?;
            if rank == WorldRank(0) {
                let hear = |rank| {
                    let blame = |it| Failure::Startup(format!("on rank {rank}: {}", reason(&it)));
                    self.get(&key(rank)).map_err(blame)
                };
                let all = (0..size).map(hear).collect::<Result<Vec<P>>>();
                let decided = all.and_then(|all| decide(&all));
                self.lock().put(&verdict, &encode(decided.as_ref()))?;
            }
            self.lock().barrier()?;
            self.get(&verdict)
        };
        let verdict = exchange();
        own.map_err(|failure| Failure::Startup(reason(failure)))?;
        verdict
    }
}

fn reason(failure: &Failure) -> String {
    match failure {
        Failure::Startup(reason) | Failure::Device(reason) => reason.clone(),
        other => other.to_string(),
    }
}

fn encode<P: Pod>(value: std::result::Result<&P, &Failure>) -> String {
    match value.map_err(reason) {
        Ok(value) => hex::encode(bytemuck::bytes_of(value)),
        Err(text) => format!(
            "!{}",
            hex::encode(&text[..text.floor_char_boundary(MAX_REASON)])
        ),
    }
}

fn decode<P: Pod>(text: &str) -> Result<P> {
    if let Some(reason) = text.strip_prefix('!') {
        let reason = hex::decode(reason).map_err(|_| garbled())?;
        return Err(Failure::Startup(String::from_utf8_lossy(&reason).into()));
    }
    let mut value = P::zeroed();
    hex::decode_to_slice(text, bytemuck::bytes_of_mut(&mut value)).map_err(|_| garbled())?;
    Ok(value)
}

/// What another rank stored cannot be read.
pub fn garbled() -> Failure {
    let reason = "a rank's word makes no sense; do all ranks run the same version of Farside?";
    Failure::Startup(reason.into())
}
