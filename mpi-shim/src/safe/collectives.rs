//! Collectives on slices.
#![forbid(unsafe_code)]

use std::ptr::from_mut;

use bytemuck::Pod;

use super::buffers::{sink, source};
use super::communicator::Communicator;
use super::reduction::{Reduction, operands};
use crate::collective::{Blocks, Collective};
use crate::datatype::Buffer;
use crate::error::{Class, Error, Result};
use crate::raw;
use crate::types::Rank;

/// Every rank must call each of these, in the same order and with lengths that agree. Where a
/// buffer is "the root's", other ranks may give an empty one.
impl Communicator {
    #[inline(always)]
    fn run(&self, collective: Collective<'_>) -> Result<()> {
        self.raw().run(collective)
    }

    /// Waits until every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        let _call = self.record("MPI_Barrier");
        self.run(Collective::Barrier)
    }

    /// Copies the root's `data` to every other rank's.
    pub fn broadcast<T: Pod>(&self, data: &mut [T], root: Rank) -> Result<()> {
        let _call = self.record("MPI_Bcast");
        self.run(Collective::Broadcast {
            buffer: Some(sink(data)),
            root,
        })
    }

    /// Fills the root's `all` with every rank's `own`, in the order of ranks.
    pub fn gather<T: Pod>(&self, own: &[T], all: &mut [T], root: Rank) -> Result<()> {
        let _call = self.record("MPI_Gather");
        let receive = self.at(root, || self.blocks(sink(all), size_of_val(own)))?;
        self.run(Collective::Gather {
            send: Some(source(own)),
            receive,
            root,
            varying: false,
        })
    }

    /// As [`gather`](Self::gather), where the root's `counts` say how many items each rank has.
    pub fn gather_varying<T: Pod>(
        &self,
        own: &[T],
        all: &mut [T],
        counts: &[usize],
        root: Rank,
    ) -> Result<()> {
        let _call = self.record("MPI_Gatherv");
        let list = self.at(root, || self.listed::<T>(sink(all), counts))?;
        let receive = list.as_deref().map(Blocks::Listed);
        self.run(Collective::Gather {
            send: Some(source(own)),
            receive,
            root,
            varying: true,
        })
    }

    /// Fills each rank's `own` with its piece of the root's `all`.
    pub fn scatter<T: Pod>(&self, all: &[T], own: &mut [T], root: Rank) -> Result<()> {
        let _call = self.record("MPI_Scatter");
        let send = self.at(root, || self.blocks(source(all), size_of_val(own)))?;
        self.run(Collective::Scatter {
            send,
            receive: Some(sink(own)),
            root,
            varying: false,
        })
    }

    /// As [`scatter`](Self::scatter), where the root's `counts` say how many items each rank gets.
    pub fn scatter_varying<T: Pod>(
        &self,
        all: &[T],
        counts: &[usize],
        own: &mut [T],
        root: Rank,
    ) -> Result<()> {
        let _call = self.record("MPI_Scatterv");
        let list = self.at(root, || self.listed::<T>(source(all), counts))?;
        let send = list.as_deref().map(Blocks::Listed);
        self.run(Collective::Scatter {
            send,
            receive: Some(sink(own)),
            root,
            varying: true,
        })
    }

    /// Fills every rank's `all` with every rank's `own`, in the order of ranks.
    pub fn all_gather<T: Pod>(&self, own: &[T], all: &mut [T]) -> Result<()> {
        let _call = self.record("MPI_Allgather");
        self.run(self.all_gather_call(own, all)?)
    }

    pub(super) fn all_gather_call<T: Pod>(
        &self,
        own: &[T],
        all: &mut [T],
    ) -> Result<Collective<'static>> {
        let receive = self.blocks(sink(all), size_of_val(own))?;
        Ok(Collective::AllGather {
            send: Some(source(own)),
            receive,
        })
    }

    /// As [`all_gather`](Self::all_gather), where `counts` say how many items each rank has.
    pub fn all_gather_varying<T: Pod>(
        &self,
        own: &[T],
        all: &mut [T],
        counts: &[usize],
    ) -> Result<()> {
        let _call = self.record("MPI_Allgatherv");
        let receive = Blocks::Listed(&self.listed::<T>(sink(all), counts)?);
        self.run(Collective::AllGather {
            send: Some(source(own)),
            receive,
        })
    }

    /// Cuts `send` into a piece for each rank, and fills `receive` with the pieces for this one.
    pub fn all_to_all<T: Pod>(&self, send: &[T], receive: &mut [T]) -> Result<()> {
        let _call = self.record("MPI_Alltoall");
        self.run(self.all_to_all_call(send, receive)?)
    }

    pub(super) fn all_to_all_call<T: Pod>(
        &self,
        send: &[T],
        receive: &mut [T],
    ) -> Result<Collective<'static>> {
        let each = send.len() / self.size() * size_of::<T>();
        let send = Some(self.blocks(source(send), each)?);
        Ok(Collective::AllToAll {
            send,
            receive: self.blocks(sink(receive), each)?,
        })
    }

    /// As [`all_to_all`](Self::all_to_all), with the number of items for and from each rank.
    pub fn all_to_all_varying<T: Pod>(
        &self,
        send: &[T],
        send_counts: &[usize],
        receive: &mut [T],
        receive_counts: &[usize],
    ) -> Result<()> {
        let _call = self.record("MPI_Alltoallv");
        let send = Some(Blocks::Listed(
            &self.listed::<T>(source(send), send_counts)?,
        ));
        let receive = Blocks::Listed(&self.listed::<T>(sink(receive), receive_counts)?);
        self.run(Collective::AllToAll { send, receive })
    }

    /// Combines the ranks' `own`, item by item, into the root's `result`.
    pub fn reduce<T: Pod>(
        &self,
        own: &[T],
        result: &mut [T],
        op: impl Reduction<T>,
        root: Rank,
    ) -> Result<()> {
        let _call = self.record("MPI_Reduce");
        let (send, receive) = (
            Some(operands(&op, own)),
            Some(operands(&op, from_mut(result))),
        );
        self.run(Collective::Reduce {
            send,
            receive,
            op: &op.op(),
            root,
        })
    }

    /// Combines the ranks' `own`, item by item, into every rank's `result`. All get the same bits.
    ///
    /// ```
    /// use mpi_shim::Op;
    ///
    /// # let settings = mpi_shim::Settings::default().with_device("soft0".into());
    /// # mpi_shim::run_threads(4, &settings, |world| {
    /// let mut totals = [0; 2];
    /// world.all_reduce(&[1, world.rank().0], &mut totals, Op::Sum)?;
    /// assert_eq!(totals, [4, 6]);
    /// # Ok(()) })?;
    /// # Ok::<(), mpi_shim::Error>(())
    /// ```
    pub fn all_reduce<T: Pod>(
        &self,
        own: &[T],
        result: &mut [T],
        op: impl Reduction<T>,
    ) -> Result<()> {
        let _call = self.record("MPI_Allreduce");
        let (send, receive) = (Some(operands(&op, own)), operands(&op, from_mut(result)));
        self.run(Collective::AllReduce {
            send,
            receive,
            op: &op.op(),
        })
    }

    /// As [`all_reduce`](Self::all_reduce), with the result replacing `data`.
    pub fn all_reduce_in_place<T: Pod>(&self, data: &mut [T], op: impl Reduction<T>) -> Result<()> {
        let _call = self.record("MPI_Allreduce");
        let receive = operands(&op, from_mut(data));
        self.run(Collective::AllReduce {
            send: None,
            receive,
            op: &op.op(),
        })
    }

    /// As [`all_reduce`](Self::all_reduce), for one value.
    pub fn all_reduce_value<T: Pod>(&self, mut value: T, op: impl Reduction<T>) -> Result<T> {
        self.all_reduce_in_place(std::slice::from_mut(&mut value), op)?;
        Ok(value)
    }

    /// Combines the ranks' `all`, and fills each rank's `own` with its piece of the result.
    pub fn reduce_scatter<T: Pod>(
        &self,
        all: &[T],
        own: &mut [T],
        op: impl Reduction<T>,
    ) -> Result<()> {
        let _call = self.record("MPI_Reduce_scatter_block");
        self.blocks(source(all), size_of_val(own))?;
        let (send, receive) = (Some(operands(&op, all)), operands(&op, from_mut(own)));
        self.run(Collective::ReduceScatter {
            send,
            receive,
            counts: None,
            op: &op.op(),
        })
    }

    /// Combines the `own` of the ranks up to and including this one into `result`.
    pub fn scan<T: Pod>(&self, own: &[T], result: &mut [T], op: impl Reduction<T>) -> Result<()> {
        let _call = self.record("MPI_Scan");
        self.prefix(
            operands(&op, own),
            operands(&op, from_mut(result)),
            &op.op(),
            false,
        )
    }

    /// Combines the `own` of the ranks before this one into `result`. Rank 0's is left as it is.
    pub fn exclusive_scan<T: Pod>(
        &self,
        own: &[T],
        result: &mut [T],
        op: impl Reduction<T>,
    ) -> Result<()> {
        let _call = self.record("MPI_Exscan");
        self.prefix(
            operands(&op, own),
            operands(&op, from_mut(result)),
            &op.op(),
            true,
        )
    }

    fn prefix(
        &self,
        own: Buffer<'_>,
        receive: Buffer<'_>,
        op: &raw::Op,
        exclusive: bool,
    ) -> Result<()> {
        self.run(Collective::Scan {
            send: Some(own),
            receive,
            op,
            exclusive,
        })
    }

    fn at<R>(&self, root: Rank, make: impl FnOnce() -> Result<R>) -> Result<Option<R>> {
        (self.rank() == root).then(make).transpose()
    }

    /// The bytes `all` as a block of `each` for every rank.
    fn blocks(&self, all: Buffer<'static>, each: usize) -> Result<Blocks<'static>> {
        if each.checked_mul(self.size()) != Some(all.count()) {
            let (len, size) = (all.count(), self.size());
            let message = format!("a buffer of {len} bytes is not {each} for each of {size} ranks");
            return Err(Error::new(Class::Count, message));
        }
        Ok(Blocks::Uniform { all, each })
    }

    /// The bytes `all` as consecutive blocks, of `counts` items of `T`.
    fn listed<T>(&self, all: Buffer<'static>, counts: &[usize]) -> Result<Vec<Buffer<'static>>> {
        let lengths = counts
            .iter()
            .map(|count| count.saturating_mul(size_of::<T>()));
        let total = lengths.clone().fold(0, usize::saturating_add);
        if total != all.count() || counts.len() != self.size() {
            let (given, size, len) = (counts.len(), self.size(), all.count());
            let message = format!(
                "{given} counts of {total} bytes in all do not describe {size} ranks and a buffer of {len}"
            );
            return Err(Error::new(Class::Count, message));
        }
        let mut next = 0;
        let take = |len| {
            next += len;
            all.part(next - len, len)
        };
        Ok(lengths.map(take).collect())
    }
}
