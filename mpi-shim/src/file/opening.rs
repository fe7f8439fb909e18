//! How ranks open a file together: rank 0 creates it, and then the others open it.
#![forbid(unsafe_code)]

use std::io;

use bytemuck::{Pod, Zeroable};

use super::descriptor::Descriptor;
use super::executor::Storage;
use super::hints::{Hints, Info};
use super::members::{Members, check_same};
use super::mode::Mode;
use super::name::{Name, errno_of};
use crate::comm::{Comm, Route};
use crate::construct::Purpose;
use crate::error::Result;

pub(super) struct Opened {
    pub members: Members,
    /// A second communicator of the same ranks.
    pub background_members: Members,
    pub storage: Storage,
    pub hints: Hints,
    /// Where the pointers start.
    pub position: u64,
}

/// What a rank tells the others before they open the file.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Ballot {
    /// Its route in the second communicator.
    route: Route,
    hints: Hints,
    mode: i32,
    /// How opening the file went, and its size if the mode appends. Only rank 0 knows.
    errno: i32,
    size: u64,
}

pub(super) fn open(comm: &Comm, name: &[u8], mode: Mode, info: Info) -> Result<Opened> {
    comm.require_intra()?;
    let (members, name) = (Members(comm.duplicate_for(Purpose::File)?), Name::new(name));
    let hints = Hints::new(members.default_aggregator_count()).amended(info, comm.size());
    let open = |mode| Descriptor::open(&name, mode, hints.permissions(), members.span_hosts());

    let (mut descriptor, mut size) = (None, 0);
    let (lease, route) = members.0.new_route();
    let own = mode.check().map(|()| {
        let outcome = members.on_first(|| -> io::Result<()> {
            let created = descriptor.insert(open(mode)?);
            if mode.contains(Mode::APPEND) {
                size = created.size()?;
            }
            Ok(())
        });
        Ballot {
            route,
            hints,
            mode: mode.bits(),
            errno: errno_of(&outcome),
            size,
        }
    });
    let ballots = members.gather(own)?;
    check_same("mode", ballots.iter().map(|it| it.mode))?;
    name.check_ranks("open", [ballots[0].errno])?;

    let descriptor = descriptor.map_or_else(|| open(mode - Mode::CREATE), Ok);
    name.check_ranks("open", members.gather(Ok(errno_of(&descriptor)))?)?;
    let descriptor = descriptor.map_err(|cause| name.error("open", &cause))?;
    let routes: Vec<_> = ballots.iter().map(|it| it.route).collect();
    Ok(Opened {
        background_members: Members(members.0.copy_with(lease, &routes)),
        storage: Storage { name, descriptor },
        hints: ballots[0].hints,
        position: ballots[0].size,
        members,
    })
}
