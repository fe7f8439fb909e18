//! Registering memory, publishing it to same-host peers, and taking it back from them.

use std::time::{Duration, Instant};

use provider::abi::Access;
use provider::{Error, Result};

use super::state::Engine;
use crate::memory::{Domain, Held, PRIVATE, Published, Terms, guard};
use crate::wire::Key;

/// How long a peer that is in the middle of a direct access is waited for.
const PATIENCE: Duration = Duration::from_secs(5);

/// What a region covers, once it has been checked.
pub struct Extent {
    memory: *mut u8,
    len: usize,
    iova: u64,
    rights: Access,
}

impl Extent {
    pub fn new(memory: *mut u8, len: usize, iova: u64, access: Access) -> Result<Self> {
        let access = access - (Access::OPTIONAL - Access::RELAXED_ORDERING);
        let is_implicit = memory.is_null() && len == usize::MAX;
        let iova = if access.contains(Access::ZERO_BASED) {
            0
        } else {
            iova
        };
        if Access::from_bits(access.bits()).is_none() {
            return Err(Error::invalid(format!(
                "access flags {:#x} have bits that soft0 does not know",
                access.bits()
            )));
        } else if access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC)
            && !access.contains(Access::LOCAL_WRITE)
        {
            return Err(Error::invalid(
                "a region with REMOTE_WRITE or REMOTE_ATOMIC needs LOCAL_WRITE too",
            ));
        } else if memory.addr().checked_add(len).is_none() || iova.checked_add(len as u64).is_none()
        {
            return Err(Error::invalid(format!(
                "a region of {len} bytes at {iova:#x} runs past the end of memory"
            )));
        } else if is_implicit && access.intersects(Access::REMOTE | Access::MW_BIND) {
            return Err(Error::unsupported(
                "a region over all of memory may have only local rights",
            ));
        } else if guard::is_installed() && len > 0 && !access.contains(Access::ON_DEMAND) {
            guard::check_mapped(memory, len, access.contains(Access::LOCAL_WRITE))?;
        }
        Ok(Self {
            memory,
            len,
            iova,
            rights: access,
        })
    }
}

/// # Safety
/// The memory must stay valid for its rights until it is deregistered, or else be guarded.
pub unsafe fn register(engine: &Engine, domain: Domain, extent: &Extent) -> Result<Key> {
    let &Extent {
        memory,
        len,
        iova,
        rights,
    } = extent;
    let keys = &engine.transport.shared.keys;
    // SAFETY: the caller's promise.
    let key = unsafe {
        keys.write()
            .register(domain, memory, len as u64, iova, rights)
    }?;
    publish(engine, key, domain, extent);
    Ok(key)
}

/// Changes a region and keeps its key. Returns the domain that it had.
///
/// # Safety
/// As for [`register`].
pub unsafe fn reregister(
    engine: &Engine,
    key: Key,
    domain: Domain,
    extent: &Extent,
) -> Result<Domain> {
    withdraw(engine, key)?;
    let (
        &Extent {
            memory,
            len,
            iova,
            rights,
        },
        mut keys,
    ) = (extent, engine.transport.shared.keys.write());
    let earlier = keys.revoke(key)?;
    // SAFETY: the caller's promise.
    unsafe { keys.reinstate(key, domain, memory, len as u64, iova, rights) };
    drop(keys);
    publish(engine, key, domain, extent);
    Ok(earlier)
}

/// Returns the region's domain. After a failure the key stays revoked, and the caller may try again.
pub fn deregister(engine: &Engine, key: Key) -> Result<Domain> {
    let keys = &engine.transport.shared.keys;
    let domain = keys.write().revoke(key)?;
    withdraw(engine, key)?;
    keys.write().remove(key);
    Ok(domain)
}

/// Lets same-host peers reach a region directly. One outside the heap they can only read.
fn publish(engine: &Engine, key: Key, domain: Domain, extent: &Extent) {
    let (
        &Extent {
            memory,
            len,
            iova,
            rights,
        },
        shared,
    ) = (extent, &engine.transport.shared);
    if rights.intersects(Access::REMOTE)
        && !(engine.links.is_tapped || shared.rules.is_card || shared.meter.is_some())
    {
        let offset = engine.links.fabric().node.heap.offset_of(memory, len);
        let offset = offset.unwrap_or(PRIVATE | memory.addr() as u64);
        let (terms, len) = (Terms { domain, rights }, len as u64);
        shared.directory.open_key(
            key,
            &Published {
                terms,
                iova,
                len,
                offset,
            },
        );
    }
}

fn withdraw(engine: &Engine, key: Key) -> Result<()> {
    let directory = &engine.transport.shared.directory;
    if !directory.close_key(key) {
        return Ok(());
    }
    wait_out(engine, Held::Key(key)).inspect_err(|_| directory.quarantine_key(key))
}

/// Waits until no peer is using something whose gate has been closed.
pub fn wait_out(engine: &Engine, held: Held) -> Result<()> {
    let mut since = None;
    loop {
        let Some(peer) = engine.links.fabric().holder(held) else {
            return Ok(());
        };
        if since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            let reason = format!(
                "the process in {peer} is stopped in the middle of an access to this one's memory"
            );
            return Err(Error::new(libc::EBUSY, reason));
        }
        std::thread::yield_now();
    }
}
