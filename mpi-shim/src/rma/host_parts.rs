//! Puts the parts of a window that are on one host in one piece of memory, which all their ranks map.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::lock::Control;
use super::segment::Segment;
use super::shared_memory::{Receiver, Recipient, SharedMemory};
use crate::base::os::page_size;
use crate::collective::Exchange;
use crate::comm::Comm;
use crate::error::{Class, Error, Result};

/// What a rank wants its part to be.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct PartSize {
    pub len: usize,
    pub unit: usize,
    /// Parts start on multiples of the largest that any rank gives: 1 or a page.
    pub alignment: usize,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Member(PartSize, Recipient);

/// A part that this process has mapped, and its unit of displacement.
pub(super) type MappedPart = (Arc<Segment>, usize);

/// Each rank's part, if it shares memory with this rank. A window that `is_shared` has all its parts
/// mapped, whatever the settings. If one rank fails, all do. Collective.
pub(super) fn map_host_parts(
    comm: &Comm,
    own: PartSize,
    may_conflict: bool,
    is_shared: bool,
) -> Result<Vec<Option<MappedPart>>> {
    let (this, ranks) = (comm.rank().index(), comm.group().members());
    let is_here = |&index: &usize| {
        index == this || is_shared || comm.engine().shares_memory_with(ranks[index])
    };
    let here: Vec<_> = (0..ranks.len()).filter(is_here).collect();
    // The host's first rank makes the memory.
    let receiver = (here[0] != this).then(Receiver::open).transpose();
    let member = receiver.as_ref().map_err(Error::clone).map(|receiver| {
        Member(
            own,
            receiver
                .as_ref()
                .map_or_else(Recipient::default, |it| it.recipient),
        )
    });
    let members = comm
        .agree(Exchange::WindowSizes, member)
        .map_err(unshared)?;
    let placed = place(here.iter().map(|&index| members[index].0));
    let total = |places: &[Range<usize>]| places[places.len() - 1].end;
    let others = here[1..].iter().map(|&index| members[index].1);
    let memory = match receiver? {
        None => {
            let made = placed
                .clone()
                .and_then(|it| SharedMemory::create(total(&it), others));
            comm.synchronize(Exchange::WindowStatus).and(made)
        }
        Some(receiver) => {
            comm.synchronize(Exchange::WindowStatus)?;
            placed.clone().and_then(|it| receiver.receive(total(&it)))
        }
    };
    let status = memory.as_ref().map(|_| 0_u8).map_err(Error::clone);
    comm.agree(Exchange::WindowStatus, status)
        .map_err(unshared)?;
    let (memory, mut parts) = (Arc::new(memory?), vec![None; ranks.len()]);
    for (slot, (&index, data)) in here.iter().zip(placed?).enumerate() {
        if index == this && !is_shared {
            memory.copy_on_fork(data.clone());
        }
        let segment = Segment::in_shared_memory(&memory, slot, data, may_conflict);
        parts[index] = Some((segment, members[index].0.unit));
    }
    Ok(parts)
}

/// Where each part lies, after a [`Control`] for each.
fn place(sizes: impl ExactSizeIterator<Item = PartSize> + Clone) -> Result<Vec<Range<usize>>> {
    let alignment = sizes.clone().fold(1, |most, size| size.alignment.max(most));
    let mut end = (sizes.len() * size_of::<Control>()).next_multiple_of(page_size());
    let places = sizes.map(|size| {
        let start = end.checked_next_multiple_of(alignment)?;
        end = start.checked_add(size.len)?;
        Some(start..end)
    });
    let too_large = || Error::new(Class::NoMem, "the window is too large");
    places.collect::<Option<_>>().ok_or_else(too_large)
}

/// Gives another rank's failure the class that it has there.
fn unshared(error: Error) -> Error {
    match error.class() {
        Class::Other => Error::new(Class::RmaShared, error.to_string()),
        _ => error,
    }
}
