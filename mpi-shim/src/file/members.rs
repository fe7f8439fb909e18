//! The ranks that have a file open together: what they agree on, and which are aggregators.
#![forbid(unsafe_code)]

use std::io;

use bytemuck::Pod;
use rustc_hash::FxHashMap;

use super::name::{Name, errno_of};
use crate::collective::Exchange;
use crate::comm::Comm;
use crate::error::{Class, Error, Result};

/// With more, the aggregators of a host would only queue for the kernel's lock on the file.
const AGGREGATORS_PER_HOST: usize = 4;

/// A communicator that only one file uses.
#[derive(Clone)]
pub(super) struct Members(pub Comm);

impl Members {
    /// Does `work` if this is rank 0.
    pub fn on_first(&self, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        match self.0.rank().index() {
            0 => work(),
            _ => Ok(()),
        }
    }

    /// Every rank's value. If any has an error instead, they all fail.
    pub fn gather<T: Pod>(&self, own: Result<T>) -> Result<Vec<T>> {
        self.0.agree(Exchange::File, own)
    }

    /// Fails on every rank if any rank's attempt to `verb` the file has failed.
    pub fn share_outcome(&self, name: &Name, verb: &str, own: io::Result<()>) -> Result<()> {
        name.check_ranks(verb, self.gather(Ok(errno_of(&own)))?)
    }

    /// For each rank, how many ranks before it are on its host.
    fn places_on_hosts(&self) -> Vec<usize> {
        let mut seen = FxHashMap::<u32, usize>::default();
        let place = |&member| {
            let count = seen.entry(self.0.engine().host_of(member)).or_default();
            std::mem::replace(count, *count + 1)
        };
        self.0.group().members().iter().map(place).collect()
    }

    pub fn span_hosts(&self) -> bool {
        self.places_on_hosts()[1..].contains(&0)
    }

    pub fn default_aggregator_count(&self) -> usize {
        let places = self.places_on_hosts().into_iter();
        places.filter(|&it| it < AGGREGATORS_PER_HOST).count()
    }

    /// The ranks of `count` aggregators, spread evenly over the hosts.
    pub fn aggregators(&self, count: usize) -> Vec<usize> {
        let (places, mut ranks) = (self.places_on_hosts(), Vec::from_iter(0..self.0.size()));
        ranks.sort_by_key(|&rank| places[rank]);
        ranks.truncate(count);
        ranks
    }
}

/// Fails unless all ranks gave one value for the argument called `what`.
pub(super) fn check_same<T: PartialEq>(
    what: &str,
    values: impl IntoIterator<Item = T>,
) -> Result<()> {
    let mut values = values.into_iter();
    let first = values.next();
    let Some(index) = values.position(|value| Some(value) != first) else {
        return Ok(());
    };
    let message = format!("ranks 0 and {} gave a different {what}", index + 1);
    Err(Error::new(Class::NotSame, message))
}
