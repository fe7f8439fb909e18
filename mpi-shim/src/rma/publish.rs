//! Sets up this rank's part of a new window for origins that have not mapped it, and describes it to them.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use settings::{Progress, Rma};

use super::allocator::{Exposed, Pages};
use super::hints::Hints;
use super::lock::Control;
use super::paths::keyed_paths;
use super::route::Rules;
use super::scheme::server;
use super::segment::Segment;
use super::service::{RmaComm, register};
use super::window::OwnPart;
use crate::base::LentMut;
use crate::engine::{Atomics, Locality, RemoteAddress, WorldRank};
use crate::error::Result;

/// A part of at most this size holds counters and locks rather than arrays.
const FEW_WORDS: usize = 256;

/// Where this rank's part comes from.
pub(super) enum Source {
    /// The program's memory, and whatever keeps it alive.
    Given(LentMut<'static>, Box<dyn Send + Sync>),
    Allocated(usize),
    /// The memory of its host's ranks.
    Mapped(Arc<Segment>),
    Attached,
}

/// What a rank tells the others about its part. It does not say whose it is: they know that.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Descriptor {
    /// The data and the control words, where the rules say that a device reaches them.
    pub data: RemoteAddress,
    pub control: RemoteAddress,
    pub len: usize,
    pub unit: usize,
    pub serial: u32,
    /// The server that runs messages about it, if this names a server.
    pub server: WorldRank,
    pub rules: u32,
}

/// Makes this rank's part, and has it served.
pub(super) fn publish(
    comm: &RmaComm,
    source: Source,
    unit: usize,
    hints: Hints,
) -> Result<(OwnPart, Descriptor)> {
    let (engine, service) = (comm.engine(), comm.service());
    let id = service.new_id(engine);
    let described = Descriptor {
        unit,
        serial: id.serial,
        server: id.owner,
        ..Descriptor::default()
    };
    if let Source::Allocated(len) = source
        && engine.mapping().rma == Rma::Server
        && comm.size() > 1
    {
        match server::allocate(engine, &service.outstanding, id, len, hints.may_conflict) {
            Ok((segment, session)) => {
                let descriptor = Descriptor {
                    len,
                    server: session.peer,
                    ..described
                };
                let mut part = OwnPart::new(comm, id, segment);
                part.server = Some(session);
                return Ok((part, descriptor));
            }
            Err(error) => log::warn!("a window will be served by its own rank: {error}"),
        }
    }
    let is_dynamic = matches!(source, Source::Attached);
    let paths = keyed_paths(comm);
    let (segment, allocated, control) = make_segment(comm, source, paths, hints)?;
    let mut part = OwnPart::new(comm, id, Arc::clone(&segment));
    let (is_allocated, memory) = (allocated.is_some(), segment.memory());
    let expose = |memory: LentMut| {
        // SAFETY: the part drops its keys before its segment.
        let memory = unsafe { memory.extend() };
        (!memory.is_empty()).then(|| register(engine, memory, paths))?
    };
    let data = allocated.or_else(|| expose(memory));
    let control = control.or_else(|| expose(segment.control_memory()));
    let keys = Keys {
        has_data: data.is_some(),
        has_control: control.is_some(),
        is_allocated,
        is_dynamic,
    };
    let address = |exposed: &Option<Exposed>| exposed.as_ref().map(|it| it.start);
    let descriptor = Descriptor {
        data: address(&data).unwrap_or_default(),
        control: address(&control).unwrap_or_default(),
        len: memory.len(),
        rules: choose_rules(comm, paths, memory, keys, hints).bits(),
        ..described
    };
    part.keys = [data, control];
    service.parts.serve(id, segment);
    Ok((part, descriptor))
}

/// The segment, and the keys that its data and its control words have already.
fn make_segment(
    comm: &RmaComm,
    source: Source,
    paths: &[Locality],
    hints: Hints,
) -> Result<(Arc<Segment>, Option<Exposed>, Option<Exposed>)> {
    let (engine, service) = (comm.engine(), comm.service());
    let (memory, exposed, owner): (_, _, Box<dyn Send + Sync>) = match source {
        Source::Mapped(segment) => return Ok((segment, None, None)),
        Source::Attached => (None, None, Box::new(())),
        Source::Given(memory, owner) => (Some(memory), service.allocated(memory, paths), owner),
        Source::Allocated(len) => {
            let pages = Pages::new(engine, len)?;
            // SAFETY: the segment keeps the pages.
            let memory = unsafe { LentMut::new(pages.as_ptr(), len) };
            (Some(memory), pages.exposed(0, paths), Box::new(pages))
        }
    };
    let control = Pages::new(engine, size_of::<Control>())?;
    let (start, exposed_control) = (control.as_ptr(), control.exposed(0, paths));
    // SAFETY: new pages are zeroed, and the segment keeps them; the program keeps what it gives or
    // attaches. Only C and Fortran programs turn `may_conflict` off, and the standard binds them.
    let segment = unsafe { Segment::new(memory, start, hints.may_conflict, (control, owner)) };
    Ok((segment, exposed, exposed_control))
}

/// What a device can reach of a part.
struct Keys {
    has_data: bool,
    has_control: bool,
    /// Whether the data is in memory from the device.
    is_allocated: bool,
    is_dynamic: bool,
}

/// One set of rules must suit every origin, so it goes by the weakest of the paths to them.
fn choose_rules(
    comm: &RmaComm,
    paths: &[Locality],
    memory: LentMut,
    keys: Keys,
    hints: Hints,
) -> Rules {
    if comm.size() == 1 {
        return Rules::CPU_ATOMICS;
    } else if paths.is_empty() {
        return Rules::empty();
    }
    let engine = comm.engine();
    let paths = paths.iter().map(|&path| engine.path(path));
    let atomics = paths.clone().map(|path| path.atomics).min();
    let atomics = atomics.filter(|&it| it != Atomics::None && keys.has_control);
    let is_direct = keys.is_allocated && paths.clone().all(|path| path.direct);
    // A message beats a lock, a READ and a WRITE where those too would keep this CPU busy. But
    // under `poll`, only the device works while the application computes.
    let is_passive = is_direct
        || paths.clone().any(|path| !path.needs_cpu)
        || engine.mapping().progress == Progress::Poll;
    let has_data_atomics = keys.has_data && atomics.is_some();
    // A device's atomics may meet a CPU's accumulates in one part only if they are atomic with them.
    let is_coherent = atomics == Some(Atomics::Global);
    let has_few_words = hints.single_elements || memory.len() <= FEW_WORDS;
    let holds_counters = has_few_words && memory.as_ptr().cast::<u64>().is_aligned();

    let mut rules = Rules::empty();
    rules.set(Rules::EXPOSED, keys.has_data);
    rules.set(Rules::ATTACHED, keys.is_dynamic);
    rules.set(Rules::DIRECT, is_direct);
    rules.set(Rules::DEVICE_LOCKS, atomics.is_some());
    rules.set(Rules::DEVICE_ACCUMULATES, has_data_atomics && is_passive);
    rules.set(
        Rules::ELEMENT_ATOMICS,
        has_data_atomics && holds_counters && (is_passive || is_coherent),
    );
    rules.set(Rules::CPU_ATOMICS, is_coherent);
    rules
}
