//! Which ranks share a host, and so which of the two paths leads to each.

use std::num::NonZeroU32;
use std::ops::Index;

use rustc_hash::FxHashMap;
use settings::Settings;

use crate::base::WorldRank;

/// The two paths of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Locality {
    /// To the ranks of this host.
    WithinHost,
    /// To all others.
    BetweenHosts,
}

/// A value for each path.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct ByLocality<T>(pub [T; 2]);

impl Locality {
    /// Both.
    pub const ALL: [Self; 2] = [Self::WithinHost, Self::BetweenHosts];
}

impl<T> ByLocality<T> {
    pub fn from_fn(value: impl FnMut(Locality) -> T) -> Self {
        Self(Locality::ALL.map(value))
    }

    pub fn try_from_fn<E>(value: impl FnMut(Locality) -> Result<T, E>) -> Result<Self, E> {
        let [within, between] = Locality::ALL.map(value);
        Ok(Self([within?, between?]))
    }
}

impl<T> Index<Locality> for ByLocality<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, locality: Locality) -> &T {
        &self.0[locality as usize]
    }
}

/// The hosts of a job, as MPI treats them.
#[derive(Clone, Debug)]
pub struct Hosts {
    pub rank: WorldRank,
    /// Each rank's host, numbered from 0.
    numbers: Vec<u32>,
    /// The most ranks on any one.
    pub fullest: usize,
    /// Whether they are more than one machine, and do not only pretend to be.
    pub spans_machines: bool,
}

impl Hosts {
    /// How many ranks count as one host. Under a card's model, each does unless that is set.
    pub fn pretended(settings: &Settings) -> Option<NonZeroU32> {
        let modelled = settings.card.as_ref().map(|_| NonZeroU32::MIN);
        settings.ranks_per_host.or(modelled)
    }

    /// `machines` has a number for each rank. With `ranks_per_host`, each run of that many ranks
    /// counts as a host of its own.
    pub fn new(rank: WorldRank, machines: &[u32], ranks_per_host: Option<NonZeroU32>) -> Self {
        let (mut known, mut populations) = (FxHashMap::default(), Vec::new());
        let number = |(rank, machine): (u32, &u32)| {
            let run = ranks_per_host.map_or(0, |count| rank / count);
            let number = *known.entry((*machine, run)).or_insert(populations.len());
            populations.resize(known.len(), 0);
            populations[number] += 1;
            number as u32
        };
        Self {
            rank,
            numbers: (0..).zip(machines).map(number).collect(),
            fullest: populations.into_iter().max().unwrap_or(0),
            spans_machines: machines.iter().any(|machine| *machine != machines[0]),
        }
    }

    #[inline]
    pub fn ranks(&self) -> usize {
        self.numbers.len()
    }

    #[inline]
    pub fn host_of(&self, rank: WorldRank) -> u32 {
        self.numbers[rank.index()]
    }

    /// Whether any two ranks are joined by this path. A rank alone is within its host.
    pub fn uses(&self, locality: Locality) -> bool {
        match locality {
            Locality::WithinHost => self.fullest > 1 || self.ranks() == 1,
            Locality::BetweenHosts => self.fullest < self.ranks(),
        }
    }

    /// The path that the job relies on most: between hosts, if there are several.
    pub fn widest(&self) -> Locality {
        match self.uses(Locality::BetweenHosts) {
            true => Locality::BetweenHosts,
            false => Locality::WithinHost,
        }
    }

    /// The path to `peer`, which may be this rank.
    #[inline]
    pub fn locality_of(&self, peer: WorldRank) -> Locality {
        match self.host_of(peer) == self.host_of(self.rank) && self.uses(Locality::WithinHost) {
            true => Locality::WithinHost,
            false => Locality::BetweenHosts,
        }
    }

    /// The most ranks that reach each other by a path.
    pub fn ranks_on(&self, locality: Locality) -> usize {
        match locality {
            Locality::WithinHost => self.fullest,
            Locality::BetweenHosts => self.ranks(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pretended_hosts_never_join_two_machines() {
        let hosts = Hosts::new(WorldRank(2), &[7, 7, 7, 4, 4], NonZeroU32::new(2));
        assert_eq!(hosts.numbers, [0, 0, 1, 2, 3]);
        assert_eq!(hosts.locality_of(WorldRank(2)), Locality::WithinHost);
        assert_eq!(hosts.locality_of(WorldRank(3)), Locality::BetweenHosts);
    }

    #[test]
    fn one_rank_on_each_host_needs_only_the_path_between_them() {
        let hosts = Hosts::new(WorldRank(0), &[0, 0], NonZeroU32::new(1));
        assert!(!hosts.uses(Locality::WithinHost) && !hosts.spans_machines);
        assert_eq!(hosts.locality_of(WorldRank(0)), Locality::BetweenHosts);
    }
}
