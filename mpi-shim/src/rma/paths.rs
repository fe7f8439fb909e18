//! Which paths carry the WRITEs, READs and atomics of a window.

use settings::Rma;

use crate::comm::Comm;
use crate::engine::{Atomics, Engine, LinkId, Locality, WorldRank};

/// The paths on which the ranks of `comm` would use a key to a part if they had one.
///
/// A card's atomics may be atomic only with its own. All ranks of a window that spans hosts then go
/// through the card, neighbours too.
pub(super) fn keyed_paths(comm: &Comm) -> &'static [Locality] {
    let engine = comm.engine();
    let uses = |path| {
        let mut members = comm.group().members().iter();
        members.any(|&rank| engine.locality_of(rank) == path)
    };
    if comm.size() == 1 || !matches!(engine.mapping().rma, Rma::Native | Rma::Shared) {
        &[]
    } else if !uses(Locality::BetweenHosts) {
        &[Locality::WithinHost]
    } else if !uses(Locality::WithinHost)
        || engine.path(Locality::BetweenHosts).atomics == Atomics::Device
    {
        &[Locality::BetweenHosts]
    } else {
        &Locality::ALL
    }
}

/// The link to `owner`, in a window with those `paths`.
pub(super) fn link_to(engine: &Engine, owner: WorldRank, paths: &[Locality]) -> LinkId {
    match *paths {
        [only] if only != engine.locality_of(owner) => engine.lock().link_through(owner, only),
        _ => owner.into(),
    }
}
