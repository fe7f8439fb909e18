//! What all of a process's windows and active messages share.

use std::ops::Deref;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::allocator::{Allocator, Exposed, remote};
use super::dispatcher::{Dispatcher, Endpoints};
use super::paths::keyed_paths;
use super::protocol::header::{APPLICATION, PartId, REPLY, REQUEST};
use super::protocol::origin::Outstanding;
use super::protocol::target::{RequestHandler, ServedParts};
use super::route::WORTH_A_LOOKUP;
use super::scheme::native::Scratch;
use crate::base::{LentMut, locked};
use crate::comm::Comm;
use crate::engine::{Engine, Locality};
use crate::error::Result;

/// The most keys that attached regions may take. Devices have 32,768 or more, and the engine must
/// never be left without.
const MOST_ATTACHED_KEYS: usize = 4096;

/// One process's state for windows, active messages and `MPI_Alloc_mem`.
#[derive(Default)]
pub struct Service {
    pub(super) outstanding: Outstanding,
    pub(super) parts: ServedParts,
    pub(super) endpoints: Endpoints,
    pub(super) scratch: Scratch,
    allocator: Mutex<Allocator>,
    /// Each key of an attached region holds a share of this.
    attached_keys: Arc<()>,
    serial: AtomicU32,
}

impl Service {
    /// Starts to serve other ranks' requests.
    pub(crate) fn start(engine: &Engine) -> Self {
        let (service, mut core) = (Self::default(), engine.lock());
        core.set_handler(
            REQUEST,
            Box::new(RequestHandler::new(service.parts.clone())),
        );
        core.set_handler(REPLY, Box::new(service.outstanding.clone()));
        core.set_handler(
            APPLICATION,
            Box::new(Dispatcher::new(service.endpoints.clone())),
        );
        service
    }

    /// `MPI_Alloc_mem`.
    pub fn allocate(&self, engine: &Engine, len: usize) -> Result<*mut u8> {
        locked(&self.allocator).allocate(engine, len)
    }

    /// `MPI_Free_mem`.
    pub fn free(&self, start: *mut u8) -> Result<()> {
        locked(&self.allocator).free(start)
    }

    pub(super) fn new_id(&self, engine: &Engine) -> PartId {
        PartId {
            owner: engine.rank(),
            serial: self.serial.fetch_add(1, Relaxed),
        }
    }

    /// How peers reach `memory`, if it is from `MPI_Alloc_mem` and so has a key already.
    pub(super) fn allocated(&self, memory: LentMut, paths: &[Locality]) -> Option<Exposed> {
        locked(&self.allocator).exposed(memory, paths)
    }

    /// Lets peers reach attached `memory`, if they would ask for its key and one can be spared.
    pub(super) fn expose_attached(&self, comm: &Comm, memory: LentMut<'static>) -> Option<Exposed> {
        if memory.len() < WORTH_A_LOOKUP {
            return None;
        }
        let paths = keyed_paths(comm);
        self.allocated(memory, paths).or_else(|| {
            let share = Some(Arc::clone(&self.attached_keys));
            let share = share.filter(|it| Arc::strong_count(it) <= MOST_ATTACHED_KEYS + 1)?;
            let exposed = register(comm.engine(), memory, paths)?;
            Some(Exposed::new(exposed.start, (exposed, share)))
        })
    }
}

/// A communicator with its process's [`Service`]: what windows and endpoints are made on.
#[derive(Clone)]
pub struct RmaComm {
    /// It has memory of the engine's, so it goes first.
    service: Arc<Service>,
    comm: Comm,
}

impl RmaComm {
    pub(crate) fn new(service: Arc<Service>, comm: Comm) -> Self {
        Self { service, comm }
    }

    pub(crate) fn service(&self) -> &Service {
        &self.service
    }

    /// Another communicator of the same process.
    pub(crate) fn sibling(&self, comm: Comm) -> Self {
        Self::new(Arc::clone(&self.service), comm)
    }
}

impl Deref for RmaComm {
    type Target = Comm;

    #[inline(always)]
    fn deref(&self) -> &Comm {
        &self.comm
    }
}

/// Lets the peers on `paths` reach `memory`, if their devices agree.
pub(super) fn register(
    engine: &Engine,
    memory: LentMut<'static>,
    paths: &[Locality],
) -> Option<Exposed> {
    let memory = engine.expose(memory);
    Some(Exposed::new(remote(&memory, paths)?, memory))
}
