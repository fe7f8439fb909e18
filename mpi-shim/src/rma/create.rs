//! Makes the four kinds of window.

use std::sync::Arc;

use bytemuck::Pod;
use settings::Rma;

use super::allocator::LARGEST_PAGE;
use super::hints::Hints;
use super::host_parts::{MappedPart, PartSize, map_host_parts};
use super::paths::{keyed_paths, link_to};
use super::protocol::header::PartId;
use super::protocol::origin::Session;
use super::publish::{Descriptor, Source, publish};
use super::route::{Route, Rules};
use super::scheme::message::Message;
use super::scheme::native::Native;
use super::scheme::server::servers;
use super::scheme::shared::Shared;
use super::segment::Segment;
use super::service::RmaComm;
use super::window::{Flavor, OwnPart, Peer, Window, check_memory};
use crate::base::LentMut;
use crate::base::os::page_size;
use crate::collective::Exchange;
use crate::construct::Purpose;
use crate::engine::{Locality, WorldRank};
use crate::error::{Error, Result};

/// Each of these is collective, and fails on all ranks if it fails on one.
impl Window {
    /// `MPI_Win_create`.
    ///
    /// # Safety
    /// Other ranks may read and write the memory until the window is freed. It must be freed, and not
    /// only dropped, if the memory is from `MPI_Alloc_mem`.
    pub unsafe fn create(
        comm: &RmaComm,
        start: *mut u8,
        len: usize,
        unit: usize,
        hints: Hints,
    ) -> Result<Self> {
        // SAFETY: the contract is the same.
        let given = |()| Source::Given(unsafe { LentMut::new(start, len) }, Box::new(()));
        let (comm, source) = (
            private(comm, Flavor::Create)?,
            check_memory(start, len).map(given),
        );
        Self::open(&comm, Flavor::Create, source, Vec::new(), unit, hints)
    }

    /// A window over `items`, which it keeps until no operation can reach them.
    pub(crate) fn adopt<T: Pod + Send + Sync>(
        comm: &RmaComm,
        mut items: Vec<T>,
        hints: Hints,
    ) -> Result<Self> {
        // SAFETY: the items do not move with their vector, and any bytes are a `T`.
        let memory =
            unsafe { LentMut::new(items.as_mut_ptr().cast(), items.len() * size_of::<T>()) };
        let (comm, source) = (
            private(comm, Flavor::Create)?,
            Source::Given(memory, Box::new(items)),
        );
        Self::open(
            &comm,
            Flavor::Create,
            Ok(source),
            Vec::new(),
            size_of::<T>(),
            hints,
        )
    }

    /// `MPI_Win_create_dynamic`.
    pub fn dynamic(comm: &RmaComm, hints: Hints) -> Result<Self> {
        let comm = private(comm, Flavor::Dynamic)?;
        Self::open(
            &comm,
            Flavor::Dynamic,
            Ok(Source::Attached),
            Vec::new(),
            1,
            hints,
        )
    }

    /// `MPI_Win_allocate`.
    pub fn allocate(comm: &RmaComm, len: usize, unit: usize, hints: Hints) -> Result<Self> {
        let comm = &private(comm, Flavor::Allocate)?;
        if comm.engine().mapping().rma == Rma::Shared && comm.size() > 1 {
            let size = PartSize {
                len,
                unit,
                alignment: LARGEST_PAGE,
            };
            match map_host_parts(comm, size, hints.may_conflict, false) {
                Ok(mapped) => return Self::over(comm, Flavor::Allocate, mapped, hints),
                Err(error) => log::warn!("a window will be reached as under `native`: {error}"),
            }
        }
        Self::open(
            comm,
            Flavor::Allocate,
            Ok(Source::Allocated(len)),
            Vec::new(),
            unit,
            hints,
        )
    }

    /// `MPI_Win_allocate_shared`. Parts follow each other with no gap if every rank asks for that;
    /// otherwise each starts on a page.
    pub fn allocate_shared(
        comm: &RmaComm,
        len: usize,
        unit: usize,
        contiguous: bool,
        hints: Hints,
    ) -> Result<Self> {
        let comm = &private(comm, Flavor::Shared)?;
        let alignment = if contiguous { 1 } else { page_size() };
        let size = PartSize {
            len,
            unit,
            alignment,
        };
        let mapped = map_host_parts(comm, size, hints.may_conflict, true)?;
        Self::over(comm, Flavor::Shared, mapped, hints)
    }

    /// A window of which this rank has `mapped` its own part, and perhaps others.
    fn over(
        comm: &RmaComm,
        flavor: Flavor,
        mapped: Vec<Option<MappedPart>>,
        hints: Hints,
    ) -> Result<Self> {
        let (own, unit) = mapped[comm.rank().index()]
            .clone()
            .expect("it has mapped its own");
        if mapped.iter().any(Option::is_none) {
            return Self::open(comm, flavor, Ok(Source::Mapped(own)), mapped, unit, hints);
        }
        // Every rank has mapped every part, so none needs a key or serves a message.
        let peer = |(&owner, (segment, unit)): (_, MappedPart)| {
            let (len, rules) = (segment.memory().len(), Rules::CPU_ATOMICS.bits());
            let descriptor = Descriptor {
                len,
                unit,
                rules,
                ..Descriptor::default()
            };
            connect(comm, flavor, (owner, &[]), descriptor, Some(segment))
        };
        let peers = comm
            .group()
            .members()
            .iter()
            .zip(mapped.into_iter().flatten());
        let own = OwnPart::new(comm, comm.service().new_id(comm.engine()), own);
        Ok(Self::new(own, flavor, peers.map(peer).collect(), hints))
    }

    /// A window that some origins reach through devices or messages.
    fn open(
        comm: &RmaComm,
        flavor: Flavor,
        source: Result<Source>,
        mut mapped: Vec<Option<MappedPart>>,
        unit: usize,
        hints: Hints,
    ) -> Result<Self> {
        let published = source.and_then(|source| publish(comm, source, unit, hints));
        let descriptor = published.as_ref().map(|it| it.1).map_err(Error::clone);
        let descriptors = comm.agree(Exchange::WindowParts, descriptor)?;
        let (own, _) = published?;
        let paths = keyed_paths(comm);
        mapped.resize(comm.size(), None);
        mapped[comm.rank().index()] = Some((Arc::clone(&own.segment), unit));
        let peer = |((&owner, descriptor), mapped): (_, Option<MappedPart>)| {
            connect(
                comm,
                flavor,
                (owner, paths),
                descriptor,
                mapped.map(|it| it.0),
            )
        };
        let peers = comm.group().members().iter().zip(descriptors).zip(mapped);
        let mut peers: Vec<_> = peers.map(peer).collect();
        if flavor == Flavor::Create && comm.engine().mapping().rma == Rma::Shared {
            map_allocated(comm, &mut peers, hints)?;
        }
        Ok(Self::new(own, flavor, peers.into(), hints))
    }
}

/// Maps the parts of a window from `MPI_Win_create` that lie in memory from `MPI_Alloc_mem`. Their
/// rules let the CPU's atomics meet the device's, so each origin may succeed or fail by itself.
fn map_allocated(comm: &RmaComm, peers: &mut [Peer], hints: Hints) -> Result<()> {
    let is_mappable = |peer: &Peer| {
        peer.route
            .rules
            .contains(Rules::DIRECT | Rules::CPU_ATOMICS)
    };
    if !peers.iter().any(is_mappable) {
        return Ok(());
    }
    for (Peer { route, .. }, &owner) in (peers.iter_mut().zip(comm.group().members()))
        .filter(|(it, _)| is_mappable(it) && it.route.shared.is_none())
    {
        let (
            Native {
                link,
                data,
                control,
                ..
            },
            len,
        ) = (&route.native, route.len.unwrap_or(0));
        // SAFETY: only `Window::create` can be given such memory, and its caller keeps that until
        // every rank has freed the window.
        route.shared = unsafe {
            Shared::map(
                comm.engine(),
                (owner, *link),
                [*data, *control],
                len,
                hints.may_conflict,
            )
        }?;
    }
    // A rank that has left may accept no connection until its next call.
    comm.synchronize(Exchange::WindowStatus)
}

/// A communicator for a window alone, if every rank is making the same kind.
fn private(comm: &RmaComm, flavor: Flavor) -> Result<RmaComm> {
    comm.require_intra()?;
    let purpose = match flavor {
        Flavor::Create => Purpose::CreatedWindow,
        Flavor::Allocate => Purpose::AllocatedWindow,
        Flavor::Dynamic => Purpose::DynamicWindow,
        Flavor::Shared => Purpose::SharedWindow,
    };
    Ok(comm.sibling(comm.duplicate_for(purpose)?))
}

/// The part of `owner`, which gave `descriptor`. Its addresses are only ever sent back to `owner`,
/// whose device checks their keys.
fn connect(
    comm: &RmaComm,
    flavor: Flavor,
    (owner, paths): (WorldRank, &[Locality]),
    descriptor: Descriptor,
    mapped: Option<Arc<Segment>>,
) -> Peer {
    let Descriptor {
        data,
        control,
        len,
        unit,
        serial,
        server,
        rules,
    } = descriptor;
    let (service, part) = (comm.service(), PartId { owner, serial });
    let server = Some(server).filter(|it| servers(comm.engine()).contains(&it.index()));
    let route = Route {
        rules: Rules::from_bits_truncate(rules),
        len: (flavor != Flavor::Dynamic).then_some(len),
        shared: mapped.map(|segment| Shared { segment, owner }),
        native: Native {
            link: link_to(comm.engine(), owner, paths),
            data,
            control,
            scratch: service.scratch.clone(),
        },
        message: Message(Session::new(
            &service.outstanding,
            server.unwrap_or(owner),
            part,
        )),
    };
    Peer {
        unit,
        route,
        access: Default::default(),
    }
}
