//! The collectives that the library runs for itself, on plain values.

use bytemuck::{Pod, Zeroable};

use super::chunk::{Chunk, Parts};
use super::label::{Exchange, Label};
use super::schedule::Schedule;
use crate::base::LentMut;
use crate::comm::{Channel, Comm, Route};
use crate::engine::MatchTag;
use crate::error::{Class, Error, Result};
use crate::request::Request;
use crate::types::Rank;

/// # Safety
/// The slice outlives the collective that is given the chunk.
unsafe fn chunk_of<T: Pod>(values: &mut [T]) -> Chunk {
    // SAFETY: the caller's promise, and any bytes are a `T`.
    Chunk(unsafe { LentMut::new(values.as_mut_ptr().cast(), size_of_val(values)) })
}

impl Comm {
    /// Waits until every rank has come to the same `exchange`.
    pub(crate) fn synchronize(&self, exchange: Exchange) -> Result<()> {
        Schedule::run(self, Label::of(exchange), Schedule::barrier)
    }

    /// Every member's `value`: the local group's, and then any remote group's.
    pub(crate) fn all_gather_values<T: Pod>(&self, exchange: Exchange, value: T) -> Result<Vec<T>> {
        self.gather_from_all(Label::of(exchange), None, value)
    }

    /// Gives every rank each rank's value; if any rank has an error instead, they all fail.
    pub(crate) fn agree<T: Pod>(&self, exchange: Exchange, own: Result<T>) -> Result<Vec<T>> {
        #[derive(Clone, Copy, Pod, Zeroable)]
        #[repr(C, packed)]
        struct Entry<T>(u8, T);

        let entry = own
            .as_ref()
            .map_or(Entry::zeroed(), |&value| Entry(1, value));
        let entries = self.all_gather_values(exchange, entry)?;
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

    /// As [`Comm::all_gather_values`], among a part of a communicator, whose calls only their `tag` tells apart.
    pub(crate) fn all_gather_in_subgroup<T: Pod>(&self, tag: MatchTag, value: T) -> Result<Vec<T>> {
        let label = Label {
            channel: Channel::Subgroup,
            ..Label::of(Exchange::Members)
        };
        self.gather_from_all(label, Some(tag), value)
    }

    fn gather_from_all<T: Pod>(
        &self,
        label: Label,
        tag: Option<MatchTag>,
        value: T,
    ) -> Result<Vec<T>> {
        let mut values = vec![value; self.routes().len()];
        // SAFETY: the vector outlives the collective.
        let table = unsafe { chunk_of(&mut values) };
        Schedule::run(self, label, |schedule| {
            tag.inspect(|&tag| schedule.set_tag(tag));
            schedule.share(table, size_of::<T>())
        })?;
        Ok(values)
    }

    /// Starts to give every member this rank's route in `copy`, a duplicate of this communicator,
    /// and to fill in theirs.
    pub(crate) fn start_sharing_routes(&self, copy: &Self) -> Result<Request> {
        let (owner, each) = (copy.shared_routes(), size_of::<Route>());
        // SAFETY: the collective keeps the cells alive, which may be written through a shared reference.
        let table =
            Chunk(unsafe { LentMut::new(owner.as_ptr().cast_mut().cast(), size_of_val(&*owner)) });
        let label = Label::of(Exchange::MembersLater);
        Schedule::start(self, label, Some(Box::new(owner)), |schedule| {
            schedule.share(table, each)
        })
    }

    /// Copies the `values` of `root`, a rank of this intracommunicator, to every other rank's.
    pub(crate) fn broadcast_values<T: Pod>(
        &self,
        exchange: Exchange,
        values: &mut [T],
        root: Rank,
    ) -> Result<()> {
        // SAFETY: the slice outlives the collective.
        let data = unsafe { chunk_of(values) };
        Schedule::run(self, Label::of(exchange), |schedule| {
            schedule.broadcast(data, root.index())
        })
    }

    /// Sends `lists[i]` to rank `i`, and returns the list that each rank sent here.
    pub(crate) fn exchange_values<T: Pod>(
        &self,
        exchange: Exchange,
        mut lists: Vec<Vec<T>>,
    ) -> Result<Vec<Vec<T>>> {
        assert_eq!(lists.len(), self.size());
        let mut lengths: Vec<usize> = lists.iter().map(Vec::len).collect();
        let mut coming = vec![0_usize; self.size()];
        let swap = |[send, rooms]: [Parts; 2]| {
            Schedule::run(self, Label::of(exchange), |schedule| {
                schedule.all_to_all(Some(&send), &rooms)
            })
        };
        swap([&mut lengths, &mut coming].map(|words| Parts::Even {
            // SAFETY: the vector outlives the collective.
            all: unsafe { chunk_of(words) },
            each: size_of::<usize>(),
        }))?;
        let mut heard: Vec<_> = coming.iter().map(|&len| vec![T::zeroed(); len]).collect();
        swap([&mut lists, &mut heard].map(|lists| {
            // SAFETY: the vectors outlive the collective.
            Parts::Listed(lists.iter_mut().map(|it| unsafe { chunk_of(it) }).collect())
        }))?;
        Ok(heard)
    }
}

impl Schedule<'_> {
    fn share(&mut self, table: Chunk, each: usize) -> Result<()> {
        let (local, remote) = (
            table.slice(0, self.size * each),
            table.skip(self.size * each),
        );
        self.all_gather(
            local.slice(self.rank * each, each),
            &Parts::Even { all: local, each },
        )?;
        if self.comm().is_inter() {
            self.swap_with_remote_leader(local, remote)?;
            self.broadcast(remote, 0)?;
        }
        Ok(())
    }
}
