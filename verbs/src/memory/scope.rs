//! Lending borrowed memory to the device for the length of a closure.

use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::{fmt, mem, process};

use super::region::{Backing, Region, check_rights};
use crate::sync::lock;
use crate::{Access, Buffer, Error, Lent, ProtectionDomain, Result};

/// Registers memory that is borrowed for `'env`. See [`ProtectionDomain::scope`].
pub struct Scope<'env> {
    pd: ProtectionDomain,
    loans: Mutex<Vec<(Region, Arc<Backing>)>>,
    /// Invariant, so that no shorter borrow can pass for `'env`.
    env: PhantomData<fn(&'env ()) -> &'env ()>,
}

impl ProtectionDomain {
    /// Runs `work`, which may lend borrowed memory to the device, and takes the memory back.
    ///
    /// Poll the completion of every request that holds lent memory before `work` returns. A queue
    /// pair that still holds some is destroyed, which is the only sure way to stop it. If the
    /// device refuses to let go, the process aborts.
    ///
    /// ```
    /// use verbs::Access;
    ///
    /// let (mut a, b) = verbs::pair()?;
    /// let source = b.pd.allocate_exposed(4, Access::REMOTE_READ)?;
    /// source.write_at(0, b"ping");
    /// let mut on_the_stack = [0; 4];
    /// a.pd.clone().scope(|scope| {
    ///     let sink = scope.lend_mut(&mut on_the_stack, a.pd.read_sink_access())?;
    ///     a.qp.read(1, sink, source.remote())?;
    ///     a.complete()
    /// })?;
    /// assert_eq!(&on_the_stack, b"ping");
    /// # Ok::<(), verbs::Error>(())
    /// ```
    pub fn scope<'env, T>(&self, work: impl FnOnce(&Scope<'env>) -> T) -> T {
        // `work` sees only a reference, so this drop runs on return and on unwinding.
        let scope = Scope {
            pd: self.clone(),
            loans: Mutex::default(),
            env: PhantomData,
        };
        work(&scope)
    }
}

impl<'env> Scope<'env> {
    /// Lends `bytes` as the source of SENDs and WRITEs, and with `Access::REMOTE_READ` of peers'
    /// READs. No other right is allowed, and a request that would fill them is refused.
    pub fn lend(&self, bytes: &'env [u8], access: Access) -> Result<Buffer<Lent>> {
        if !Access::REMOTE_READ.contains(access) {
            let reason = "a shared borrow can only be read; use `lend_mut`";
            return Err(self.pd.call("lend memory").invalid(reason));
        }
        self.register(bytes.into(), access)
    }

    /// Lends `bytes` to any request, and to peers with the rights in `access`.
    pub fn lend_mut(&self, bytes: &'env mut [u8], access: Access) -> Result<Buffer<Lent>> {
        let access = check_rights(&self.pd, access)? | Access::LOCAL_WRITE;
        self.register(bytes.into(), access)
    }

    fn register(&self, bytes: NonNull<[u8]>, access: Access) -> Result<Buffer<Lent>> {
        let (start, len) = (bytes.cast::<u8>(), bytes.len());
        if len == 0 {
            return Err(self.pd.call("lend memory").invalid("the slice is empty"));
        }
        // SAFETY: the borrow allows what `access` does, and outlasts `drop`, which stops every
        // request that names the region and then deregisters it.
        let region = unsafe { self.pd.register(start.as_ptr(), len, access) }?;
        let mut backing = Backing::describing(&region, start, len);
        backing.is_read_only = !access.contains(Access::LOCAL_WRITE);
        let buffer = Buffer::new(backing);
        lock(&self.loans).push((region, buffer.span.backing.clone()));
        Ok(buffer)
    }

    /// Destroys the queue pairs that hold memory of a scope that has ended.
    fn stop_holders(&self) -> Result<()> {
        let known = lock(&self.pd.0.queue_pairs);
        let queue_pairs: Vec<_> = known.values().filter_map(Weak::upgrade).collect();
        drop(known);
        let mut holders = queue_pairs.iter().filter(|qp| qp.holds_expired_loan());
        holders.try_for_each(|qp| {
            log::warn!("destroying a queue pair that holds memory of a scope that has ended");
            qp.stop()
        })
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        // A logger that panics must not cut this short.
        let unwinding = AbortOnDrop;
        let loans = mem::take(&mut *lock(&self.loans));
        let mut escaped = false;
        for (_, backing) in &loans {
            // A post reads this under its queue's lock, which `stop_holders` takes afterwards.
            backing.domain.store(0, Relaxed);
            escaped |= Arc::strong_count(backing) > 1;
        }
        if escaped {
            self.stop_holders().unwrap_or_else(|error| abort(error));
        }
        for (region, _) in loans {
            region.deregister().unwrap_or_else(|error| abort(error));
        }
        mem::forget(unwinding);
    }
}

struct AbortOnDrop;

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        process::abort()
    }
}

fn abort(error: Error) -> ! {
    eprintln!("farside: aborting, as a device may still reach borrowed memory: {error}");
    process::abort()
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scope").field(&self.pd).finish()
    }
}
