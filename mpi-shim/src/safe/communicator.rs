//! Communicators, and blocking sends and receives.
#![forbid(unsafe_code)]

use std::fmt;

use bytemuck::Pod;

use super::buffers::{sink, source};
use crate::base::Counters;
use crate::comm::Comm;
use crate::error::{Class, Error, Result};
use crate::mapping::Mapping;
use crate::point_to_point::Mode;
use crate::rma::RmaComm;
use crate::types::{Rank, Status, Tag};

/// A group of ranks, and a space of messages that no other communicator's can be confused with.
///
/// Messages are slices of any [`Pod`] type. A clone is the same communicator, and any thread may
/// use it; as in the standard, all ranks must call its collectives in the same order.
///
/// ```
/// use mpi_shim::{Rank, Tag};
///
/// # let settings = mpi_shim::Settings::default().with_device("soft0".into());
/// # mpi_shim::run_threads(2, &settings, |world| {
/// if world.rank() == Rank(0) {
///     world.send(&[1.5_f64, 2.5], Rank(1), Tag(7))?;
/// } else {
///     let (numbers, status) = world.receive_vec::<f64>(Rank::ANY, Tag::ANY)?;
///     assert_eq!((numbers, status.source, status.tag), (vec![1.5, 2.5], Rank(0), Tag(7)));
/// }
/// # Ok(()) })?;
/// # Ok::<(), mpi_shim::Error>(())
/// ```
#[derive(Clone)]
pub struct Communicator(RmaComm);

impl Communicator {
    pub(super) fn new(raw: RmaComm) -> Self {
        Self(raw)
    }

    #[inline]
    pub(crate) fn raw(&self) -> &RmaComm {
        &self.0
    }

    /// Records a call under the standard's `name` for it, while the result lives.
    #[inline(always)]
    pub(super) fn record(&self, name: &'static str) -> Option<record::Section> {
        self.0.engine().recorder().call(name)
    }

    fn sibling(&self, comm: Comm) -> Self {
        Self(self.0.sibling(comm))
    }

    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.0.rank()
    }

    /// How many ranks there are.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// The same ranks, with a new space of messages. Collective.
    pub fn duplicate(&self) -> Result<Self> {
        let _call = self.record("MPI_Comm_dup");
        Ok(self.sibling(self.0.duplicate()?))
    }

    /// A communicator of the ranks that give the same `color`, ordered by `key` and then by their
    /// ranks here. A rank that gives `None` joins none. Collective.
    pub fn split(&self, color: Option<u32>, key: i32) -> Result<Option<Self>> {
        let _call = self.record("MPI_Comm_split");
        let too_large = |_| Error::new(Class::Arg, "a color must be below 2^31");
        let color = color.map(i32::try_from).transpose().map_err(too_large)?;
        Ok(self.0.split(color, key)?.map(|comm| self.sibling(comm)))
    }

    /// A communicator of the ranks on this rank's host. Collective.
    pub fn split_by_host(&self) -> Result<Self> {
        let _call = self.record("MPI_Comm_split_type");
        Ok(self.sibling(self.0.split_shared(0)?.expect("every rank joins")))
    }

    /// Sends `data`. It may return before the message is received, or wait until it is.
    #[inline]
    pub fn send<T: Pod>(&self, data: &[T], to: Rank, tag: Tag) -> Result<()> {
        let _call = self.record("MPI_Send");
        self.0.send(source(data), to, tag, Mode::Standard)
    }

    /// Sends `data`, and waits until a receive has matched it.
    pub fn send_synchronous<T: Pod>(&self, data: &[T], to: Rank, tag: Tag) -> Result<()> {
        let _call = self.record("MPI_Ssend");
        self.0.send(source(data), to, tag, Mode::Synchronous)
    }

    /// Receives a message into the front of `buffer`. If it is longer than that, the buffer gets
    /// its beginning and the error's class is [`Class::Truncate`].
    #[inline]
    pub fn receive<T: Pod>(&self, buffer: &mut [T], from: Rank, tag: Tag) -> Result<Status> {
        let _call = self.record("MPI_Recv");
        let mut status = Status::EMPTY;
        self.0.receive(sink(buffer), from, tag, &mut status)?;
        Ok(status)
    }

    /// Receives a message of any length. If that is not a whole number of items, the last one is
    /// padded with zeros, and the status has the true length.
    pub fn receive_vec<T: Pod>(&self, from: Rank, tag: Tag) -> Result<(Vec<T>, Status)> {
        let _call = self.record("MPI_Mrecv");
        let message = self.0.claim(from, tag)?;
        let mut status = message.status();
        let mut items = vec![T::zeroed(); status.bytes.div_ceil(size_of::<T>().max(1))];
        message.receive(self.0.process(), sink(&mut items), &mut status)?;
        Ok((items, status))
    }

    /// Sends and receives at the same time, so that ranks in a cycle cannot deadlock.
    #[inline]
    pub fn send_receive<S: Pod, R: Pod>(
        &self,
        data: &[S],
        to: Rank,
        send_tag: Tag,
        buffer: &mut [R],
        from: Rank,
        receive_tag: Tag,
    ) -> Result<Status> {
        let _call = self.record("MPI_Sendrecv");
        let (data, buffer, mut status) = (source(data), sink(buffer), Status::EMPTY);
        self.0
            .send_receive(data, to, send_tag, buffer, from, receive_tag, &mut status)?;
        Ok(status)
    }

    /// Waits for a message that a receive would match, and leaves it where it is.
    pub fn probe(&self, from: Rank, tag: Tag) -> Result<Status> {
        let _call = self.record("MPI_Probe");
        self.0.probe(from, tag)
    }

    /// As [`probe`](Self::probe), or `None` if no such message has arrived.
    pub fn try_probe(&self, from: Rank, tag: Tag) -> Result<Option<Status>> {
        let _call = self.record("MPI_Iprobe");
        self.0.try_probe(from, tag)
    }

    /// What this process has asked of its device so far, on all communicators.
    pub fn counters(&self) -> Counters {
        self.0.engine().counters()
    }

    /// The mappings that the job uses, with every `auto` resolved.
    pub fn mapping(&self) -> Mapping {
        self.0.engine().mapping()
    }

    /// The device that this process uses.
    pub fn device_name(&self) -> &str {
        self.0.engine().device_name()
    }

    /// The IP address of that device, if it has one.
    pub fn device_address(&self) -> Option<std::net::IpAddr> {
        self.0.engine().device_address()
    }

    /// Ends every rank of the job, with `code` as the exit status.
    pub fn abort(&self, code: i32) -> ! {
        self.0.process().abort(code)
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Communicator");
        fields
            .field("rank", &self.rank().0)
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}
