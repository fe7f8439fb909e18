//! Registrations of the application's memory, and its share of the limit on locked memory.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use verbs::raw::Region;
use verbs::{LocalKey, RemoteKey};

use crate::base::{Failure, Result, os};

/// What the application's memory may pin. The rest of the limit is for the library's own buffers
/// and queues, which have no slower way to fall back on.
pub struct Allowance {
    total: usize,
    left: AtomicUsize,
}

/// A part of an [`Allowance`], which dropping gives back.
pub struct Charge(Arc<Allowance>, usize);

impl Allowance {
    pub fn new(total: usize) -> Arc<Self> {
        let left = total.into();
        Arc::new(Self { total, left })
    }

    /// Fails if `len` bytes would not fit even with nothing else pinned.
    pub fn check(&self, len: usize) -> Result<()> {
        match pages(len) <= self.total {
            true => Ok(()),
            false => Err(self.refusal(len)),
        }
    }

    pub fn charge(self: &Arc<Self>, len: usize) -> Result<Charge> {
        let bytes = pages(len);
        let take = |left: usize| left.checked_sub(bytes);
        match self.left.try_update(Relaxed, Relaxed, take) {
            Ok(_) => Ok(Charge(Arc::clone(self), bytes)),
            Err(_) => Err(self.refusal(len)),
        }
    }

    fn refusal(&self, len: usize) -> Failure {
        Failure::Memory(format!(
            "cannot pin {len} bytes: beside MPI's own buffers, the memlock limit (`ulimit -l`) \
             leaves {} KiB, of which {} KiB are free",
            self.total >> 10,
            self.left.load(Relaxed) >> 10
        ))
    }
}

/// The most that `len` bytes pin, wherever they start.
fn pages(len: usize) -> usize {
    (len.div_ceil(os::page_size()) + 1).saturating_mul(os::page_size())
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.left.fetch_add(self.1, Relaxed);
    }
}

/// A registration. Dropping it revokes its keys, or else aborts the process.
pub struct Pinned {
    pub local: LocalKey,
    pub remote: RemoteKey,
    region: Option<Region>,
    _charge: Option<Charge>,
}

impl Pinned {
    pub fn new(region: Region, charge: Option<Charge>) -> Self {
        Self {
            local: region.local_key(),
            remote: region.remote_key(),
            region: Some(region),
            _charge: charge,
        }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.region.take().map(Region::deregister) {
            abort_unless_stopped(&error);
        }
    }
}

/// Ends the process, since a device that cannot be stopped may still write memory that safe code
/// is about to get back.
#[cold]
pub(super) fn abort_unless_stopped(error: &verbs::Error) -> ! {
    use std::io::Write;
    // The logger is the application's, and might unwind.
    let _ = writeln!(
        std::io::stderr(),
        "farside: aborting, since the device will not let go of the program's memory: {error}"
    );
    std::process::abort()
}
