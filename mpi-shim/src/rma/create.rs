//! Makes the four kinds of window, and chooses the route to each of their ranks.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use settings::{Progress, Rma};

use super::Hints;
use super::locks::Control;
use super::pool::Block;
use super::protocol::{Line, WindowId};
use super::route::mapped::{Delegate, Mapped};
use super::route::message::Message;
use super::route::native::{Native, Reach};
use super::route::{Route, server};
use super::segment::{Exposed, Segment};
use super::shared::{Invitation, SharedMemory};
use super::window::{Flavor, Listing, Part, Peer, Window};
use crate::collective::Exchange;
use crate::comm::{Comm, Purpose};
use crate::engine::{Atomics, RemoteAddress, WorldRank};
use crate::{Class, Element, Error, Rank, Result};

const PAGE: usize = 4096;
/// A part of at most this size holds counters and locks rather than arrays.
const FEW_WORDS: usize = 256;

/// Whatever keeps some memory alive.
type Owner = Box<dyn Send + Sync>;

/// Where this rank's part comes from.
enum Source {
    /// The program's memory.
    Given(*mut u8, usize, Owner),
    Allocated(usize),
    Attached,
}

/// What each rank tells the others about its part.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Notice {
    /// The data and the control words, where `reach` says that they can be reached.
    addresses: [RemoteAddress; 2],
    len: u64,
    unit: u64,
    id: WindowId,
    /// Who runs messages about it.
    agent: WorldRank,
    reach: u32,
}

/// This rank's part, before the others know of it.
struct Prepared {
    segment: Arc<Segment>,
    notice: Notice,
}

impl Window {
    /// `MPI_Win_create`. Collective.
    ///
    /// # Safety
    /// Other ranks may read and write the memory until the window is freed.
    pub unsafe fn create(
        comm: &Comm,
        start: *mut u8,
        len: usize,
        unit: usize,
        hints: Hints,
    ) -> Result<Self> {
        Self::open(
            comm,
            Flavor::Create,
            Source::Given(start, len, Box::new(())),
            unit,
            hints,
        )
    }

    /// A window over `items`, which it keeps until no operation can reach them. Collective.
    pub(super) fn adopt<T: Element>(comm: &Comm, mut items: Vec<T>, hints: Hints) -> Result<Self> {
        let (start, len) = (items.as_mut_ptr().cast(), size_of_val(&items[..]));
        let source = Source::Given(start, len, Box::new(items));
        Self::open(comm, Flavor::Create, source, size_of::<T>(), hints)
    }

    /// `MPI_Win_allocate`. Collective.
    pub fn allocate(comm: &Comm, len: usize, unit: usize, hints: Hints) -> Result<Self> {
        Self::open(comm, Flavor::Allocate, Source::Allocated(len), unit, hints)
    }

    /// `MPI_Win_create_dynamic`. Collective.
    pub fn dynamic(comm: &Comm, hints: Hints) -> Result<Self> {
        Self::open(comm, Flavor::Dynamic, Source::Attached, 1, hints)
    }

    /// `MPI_Win_allocate_shared`. Parts follow each other with no gap if every rank asks for that;
    /// otherwise each starts on a page. Collective.
    pub fn allocate_shared(
        comm: &Comm,
        len: usize,
        unit: usize,
        contiguous: bool,
        hints: Hints,
    ) -> Result<Self> {
        let listing = list(comm, Flavor::Shared)?;
        let comm = &listing.comm;
        let wishes = agree(
            comm,
            Exchange::WindowSizes,
            Ok([len, unit, usize::from(contiguous)]),
        )?;
        let alignment = if wishes.iter().all(|wish| wish[2] != 0) {
            1
        } else {
            PAGE
        };
        let mut end = (wishes.len() * size_of::<Control>()).next_multiple_of(PAGE);
        let place = |&[len, unit, _]: &[usize; 3]| {
            let address = end.checked_next_multiple_of(alignment)?;
            end = address.checked_add(len)?;
            Some(Part { address, len, unit })
        };
        let parts: Option<Vec<_>> = wishes.iter().map(place).collect();
        let parts = parts.ok_or_else(|| Error::new(Class::NoMem, "the window is too large"))?;
        let memory = Arc::new(share(comm, end)?);

        let base = memory.address();
        let place_in_memory = |(index, part): (usize, &Part)| {
            let address = base + part.address;
            let control = base + index * size_of::<Control>();
            // SAFETY: both lie in `memory`, which was made zeroed and which the segment keeps.
            let segment = unsafe {
                Segment::new(
                    Some(address..address + part.len),
                    control,
                    hints.may_conflict,
                    Arc::clone(&memory),
                )
            };
            (Part { address, ..*part }, segment)
        };
        let placed: Vec<_> = parts.iter().enumerate().map(place_in_memory).collect();
        let own = Arc::clone(&placed[comm.rank().index()].1);
        let peers = placed.into_iter().map(|(part, segment)| {
            let (by_words, delegate) = (false, Delegate::Nothing);
            peer(
                part,
                Mapped {
                    segment,
                    by_words,
                    delegate,
                },
            )
        });
        Ok(Self::new(
            listing,
            Flavor::Shared,
            own,
            peers.collect(),
            hints,
        ))
    }

    fn open(
        comm: &Comm,
        flavor: Flavor,
        source: Source,
        unit: usize,
        hints: Hints,
    ) -> Result<Self> {
        let mut listing = list(comm, flavor)?;
        let prepared = prepare(&mut listing, source, hints);
        let (id, unit) = (listing.id, unit as u64);
        let notice = prepared.as_ref().map(|it| Notice {
            id,
            unit,
            ..it.notice
        });
        let notices = agree(
            &listing.comm,
            Exchange::WindowParts,
            notice.map_err(Error::clone),
        )?;
        let segment = prepared?.segment;
        let (own, members) = (listing.comm.rank().index(), listing.comm.group().members());
        let mut notices = notices;
        for (notice, &owner) in notices.iter_mut().zip(members) {
            notice.id.owner = owner;
        }
        let connect = |(rank, notice)| connect(&listing, notice, (rank == own).then_some(&segment));
        let peers = notices.iter().enumerate().map(connect).collect();
        Ok(Self::new(listing, flavor, segment, peers, hints))
    }
}

fn list(comm: &Comm, flavor: Flavor) -> Result<Listing> {
    let purpose = match flavor {
        Flavor::Create => Purpose::CreatedWindow,
        Flavor::Allocate => Purpose::AllocatedWindow,
        Flavor::Dynamic => Purpose::DynamicWindow,
        Flavor::Shared => Purpose::SharedWindow,
    };
    let comm = private_copy(comm, purpose)?;
    let id = comm.process().rma().new_id(comm.process().engine());
    Ok(Listing {
        comm,
        id,
        server: None,
    })
}

/// A duplicate of `comm`, which must be an intracommunicator.
pub(super) fn private_copy(comm: &Comm, purpose: Purpose) -> Result<Comm> {
    comm.require_intra()?;
    comm.duplicate_for(purpose)
}

/// Gives every rank each rank's value; if any rank has an error instead, they all fail.
pub(super) fn agree<T: Pod>(comm: &Comm, exchange: Exchange, own: Result<T>) -> Result<Vec<T>> {
    let entry = Entry(own.is_ok().into(), *own.as_ref().unwrap_or(&T::zeroed()));
    let entries = comm.all_gather_values(exchange, entry)?;
    own?;
    let read = |(rank, Entry(is_ok, value))| match is_ok {
        0 => Err(Error::new(
            Class::Other,
            format!("the call failed on rank {rank}"),
        )),
        _ => Ok(value),
    };
    entries.into_iter().enumerate().map(read).collect()
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Entry<T>(u8, T);

/// `len` bytes that the first rank makes and every rank maps.
fn share(comm: &Comm, len: usize) -> Result<SharedMemory> {
    let unshared = |cause: std::io::Error| {
        let message =
            format!("the ranks cannot share {len} bytes, as ranks of one host can: {cause}");
        Error::new(Class::RmaShared, message)
    };
    let created = (comm.rank() == Rank(0))
        .then(|| SharedMemory::create(len))
        .transpose();
    let created = created.map_err(unshared);
    let own = created
        .as_ref()
        .map(|it| it.as_ref().map_or_else(Invitation::default, |it| it.1));
    let invitation = agree(comm, Exchange::WindowParts, own.map_err(Error::clone))?[0];
    let (memory, _file) = match created? {
        Some((memory, _, file)) => (Ok(memory), Some(file)),
        None => (SharedMemory::open(invitation).map_err(unshared), None),
    };
    let mismatch = || Error::new(Class::RmaShared, "the ranks disagree on the window's size");
    let memory = memory.and_then(|it| (it.len() == len).then_some(it).ok_or_else(mismatch));
    let mapped = memory.as_ref().map(|_| 0_u8).map_err(Error::clone);
    agree(comm, Exchange::WindowStatus, mapped)
        .map_err(|error| Error::new(Class::RmaShared, error.to_string()))?;
    memory
}

/// The addresses of `len` bytes at `start`.
pub(super) fn addresses(start: *mut u8, len: usize) -> Result<Range<usize>> {
    let start = start.expose_provenance();
    let end = start.checked_add(len).filter(|_| start != 0 || len == 0);
    let bad = || {
        Error::new(
            Class::Base,
            format!("there cannot be {len} bytes at {start:#x}"),
        )
    };
    Ok(start..end.ok_or_else(bad)?)
}

/// Whether other ranks of `comm` would use a key if they had one.
fn wants_keys(comm: &Comm) -> bool {
    comm.size() > 1 && comm.process().engine().mapping().rma == Rma::Native
}

/// Lets the ranks of `comm` reach the program's memory with WRITE and READ, if they would and can.
///
/// # Safety
/// The memory outlives the result.
pub(super) unsafe fn expose(comm: &Comm, start: *mut u8, len: usize) -> Option<Exposed> {
    if len == 0 || !wants_keys(comm) {
        return None;
    }
    let process = comm.process();
    // SAFETY: the contract is the same.
    let register = || unsafe { process.engine().expose(start, len) }.map(Arc::new);
    let memory = process
        .rma()
        .pool
        .find(start, len)
        .map_or_else(register, Ok);
    let memory = memory
        .inspect_err(|error| log::warn!("a window will be reached by messages: {error}"))
        .ok()?;
    let offset = start.addr() - memory.as_ptr().addr();
    Some(Exposed {
        start: memory.remote().offset(offset as u64),
        _memory: memory,
    })
}

/// Sets up this rank's part, and has it served.
fn prepare(listing: &mut Listing, source: Source, hints: Hints) -> Result<Prepared> {
    let process = listing.comm.process();
    let (engine, service) = (process.engine(), process.rma());
    let has_server = engine.mapping().rma == Rma::Server && listing.comm.size() > 1;
    if let (&Source::Allocated(len), true) = (&source, has_server) {
        match server::lend(engine, &service.ledger, listing.id, len, hints.may_conflict) {
            Ok((segment, line)) => {
                let (len, agent) = (len as u64, listing.server.insert(line).agent());
                let notice = Notice {
                    len,
                    agent,
                    ..Notice::default()
                };
                return Ok(Prepared { segment, notice });
            }
            Err(error) => log::warn!("a window will be served by its own rank: {error}"),
        }
    }
    let prepared = prepare_here(&listing.comm, source, hints)?;
    service
        .windows
        .serve(listing.id, Arc::clone(&prepared.segment));
    Ok(prepared)
}

fn prepare_here(comm: &Comm, source: Source, hints: Hints) -> Result<Prepared> {
    let (engine, service) = (comm.process().engine(), comm.process().rma());
    let (memory, exposed, is_allocated, owner): (_, _, _, Owner) = match source {
        Source::Attached => (None, None, false, Box::new(())),
        Source::Given(start, len, owner) => {
            let memory = addresses(start, len)?;
            // SAFETY: `Window::create`'s caller keeps the memory until the window is freed.
            let exposed = unsafe { expose(comm, start, len) };
            let is_allocated = service.pool.find(start, len).is_some();
            (Some(memory), exposed, is_allocated, owner)
        }
        Source::Allocated(len) => {
            let block = Block::new(engine, len)?;
            let memory = addresses(block.as_ptr(), len)?;
            let exposed = block.registered().map(|memory| Exposed {
                start: memory.remote(),
                _memory: memory,
            });
            (Some(memory), exposed, true, Box::new(block))
        }
    };
    let control = engine.allocate(size_of::<Control>())?;
    let data = exposed.as_ref().map(|exposed| exposed.start);
    let reach = match &memory {
        _ if !wants_keys(comm) => Reach::empty(),
        None => lock_reach(comm) | Reach::ATTACHED,
        Some(_) if data.is_none() => lock_reach(comm),
        Some(memory) => lock_reach(comm) | data_reach(comm, memory, is_allocated, hints),
    };
    let notice = Notice {
        addresses: [data.unwrap_or_default(), control.remote()],
        len: memory.as_ref().map_or(0, Range::len) as u64,
        agent: engine.rank(),
        reach: reach.bits(),
        ..Notice::default()
    };
    let words = control.as_ptr().expose_provenance();
    // SAFETY: allocated memory is zeroed, and the segment keeps it; the program keeps its own.
    let segment =
        unsafe { Segment::new(memory, words, hints.may_conflict, (control, exposed, owner)) };
    Ok(Prepared { segment, notice })
}

fn lock_reach(comm: &Comm) -> Reach {
    match comm.process().engine().atomics() {
        Atomics::None => Reach::empty(),
        Atomics::Device | Atomics::Global => Reach::LOCKS,
    }
}

/// Decides how the `native` mapping treats this rank's exposed `memory`.
fn data_reach(comm: &Comm, memory: &Range<usize>, is_allocated: bool, hints: Hints) -> Reach {
    let (engine, service) = (comm.process().engine(), comm.process().rma());
    let is_here = |rank| engine.host_of(rank) == engine.host_of(engine.rank());
    let mut members = (0..comm.size()).map(|index| comm.world_rank(Rank::from(index)));
    let is_direct =
        is_allocated && service.shares_memory && members.all(|it| it.is_ok_and(is_here));
    // A message beats a lock, a READ and a WRITE where those too would keep this CPU busy. But
    // under `poll`, only the device works while the application computes.
    let is_passive =
        is_direct || !service.is_software || engine.mapping().progress == Progress::Poll;
    let has_atomics = engine.atomics() != Atomics::None;
    let has_few_words = hints.single_elements || memory.len() <= FEW_WORDS;
    let is_aligned = memory.start.is_multiple_of(size_of::<u64>());
    // Device atomics may meet a CPU's accumulates in one window only if they are atomic with them.
    let may_use_atomics = has_atomics && (is_passive || engine.atomics() == Atomics::Global);

    let mut reach = Reach::EXPOSED;
    reach.set(Reach::DIRECT, is_direct);
    reach.set(Reach::ACCUMULATES, has_atomics && is_passive);
    reach.set(Reach::WORDS, may_use_atomics && has_few_words && is_aligned);
    reach
}

fn peer(part: Part, route: impl Route + 'static) -> Peer {
    Peer {
        part,
        route: Arc::new(route),
        exposed: None,
        access: Default::default(),
    }
}

/// The route to the rank that gave `notice`. If that is this rank, `own` is its segment.
fn connect(listing: &Listing, notice: &Notice, own: Option<&Arc<Segment>>) -> Peer {
    let process = listing.comm.process();
    let (engine, service) = (process.engine(), process.rma());
    let part = Part {
        address: 0,
        len: notice.len as usize,
        unit: notice.unit as usize,
    };
    let reach = Reach::from_bits_truncate(notice.reach);
    let message = || Message(Line::new(&service.ledger, notice.agent, notice.id));
    let native = || {
        Native::new(
            notice.id.owner,
            reach,
            notice.addresses,
            message(),
            &service.workspace,
        )
    };
    let Some(own) = own else {
        if reach.is_empty() {
            return peer(part, message());
        }
        let route = native();
        return Peer {
            exposed: route.exposed(),
            ..peer(part, route)
        };
    };
    let delegate = if listing.comm.size() == 1 {
        Delegate::Nothing
    } else if !reach.contains(Reach::LOCKS) {
        Delegate::Locks(Box::new(message()))
    } else if engine.atomics() == Atomics::Global {
        Delegate::Nothing
    } else if reach.contains(Reach::ACCUMULATES) {
        Delegate::LocksAndUpdates(Box::new(native()))
    } else {
        Delegate::Locks(Box::new(native()))
    };
    let route = Mapped {
        segment: Arc::clone(own),
        by_words: reach.contains(Reach::WORDS),
        delegate,
    };
    peer(
        Part {
            address: own.base(),
            ..part
        },
        route,
    )
}
