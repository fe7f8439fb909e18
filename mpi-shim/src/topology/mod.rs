//! Process topologies: grids, graphs that every rank knows, and graphs that are distributed.
//!
//! Ranks are never reordered.
#![forbid(unsafe_code)]

mod cartesian;

pub use cartesian::{Cartesian, balance_dims};

use crate::error::{Class, Error, Result};
use crate::types::{Rank, check_ranks};

/// The topology of a communicator.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Topology {
    Cartesian(Cartesian),
    Graph(Graph),
    DistGraph(DistGraph),
}

impl Topology {
    /// Whom `rank`, the caller, receives from and sends to in a neighbourhood collective.
    pub fn neighbors(&self, rank: Rank) -> (Vec<Rank>, Vec<Rank>) {
        let ranks = |numbers: &[i32]| numbers.iter().copied().map(Rank).collect::<Vec<_>>();
        let both = match self {
            Self::Cartesian(grid) => grid.neighbors(rank),
            Self::Graph(graph) => graph.neighbors(rank).map(ranks),
            Self::DistGraph(graph) => return (ranks(&graph.sources), ranks(&graph.destinations)),
        };
        let both = both.expect("a topology has every rank of its communicator");
        (both.clone(), both)
    }
}

/// A whole graph, in the form of `MPI_Graph_create`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Graph {
    /// Where each node's edges end.
    pub index: Vec<i32>,
    /// The node that each edge leads to.
    pub edges: Vec<i32>,
}

impl Graph {
    /// Checks that `index` divides `edges` among the nodes, and that each edge leads to one.
    pub fn new(index: &[i32], edges: &[i32]) -> Result<Self> {
        let ends = std::iter::once(&0).chain(index);
        if !ends.clone().is_sorted() || ends.last().map(|&end| end as usize) != Some(edges.len()) {
            let message = "the index must rise from 0 to the number of edges";
            return Err(Error::new(Class::Arg, message));
        }
        check_ranks(edges, index.len())?;
        Ok(Self {
            index: index.into(),
            edges: edges.into(),
        })
    }

    /// Where the edges of `rank` lead.
    pub fn neighbors(&self, rank: Rank) -> Result<&[i32]> {
        check_ranks(&[rank.0], self.index.len())?;
        let start = rank
            .index()
            .checked_sub(1)
            .map_or(0, |before| self.index[before]);
        Ok(&self.edges[start as usize..self.index[rank.index()] as usize])
    }
}

/// One rank's part of a distributed graph.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DistGraph {
    /// Where the edges that lead here come from.
    pub sources: Vec<i32>,
    /// Their weights, if the graph is weighted.
    pub source_weights: Vec<i32>,
    /// Where the edges from here lead.
    pub destinations: Vec<i32>,
    /// Their weights, if the graph is weighted.
    pub destination_weights: Vec<i32>,
    /// Whether it has weights.
    pub weighted: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_graph_gives_each_node_its_edges() {
        let graph = Graph::new(&[2, 3, 3, 5], &[1, 3, 0, 0, 2]).unwrap();
        let neighbors = [0, 1, 2, 3].map(|rank| graph.neighbors(Rank(rank)).unwrap());
        assert_eq!(neighbors, [&[1, 3][..], &[0], &[], &[0, 2]]);
        assert_eq!(graph.neighbors(Rank(4)).unwrap_err().class(), Class::Rank);
    }

    #[test]
    fn a_malformed_graph_is_refused() {
        let class = |index, edges| Graph::new(index, edges).unwrap_err().class();
        assert_eq!(class(&[2, 1], &[0]), Class::Arg);
        assert_eq!(class(&[-1, 1], &[0]), Class::Arg);
        assert_eq!(class(&[1, 2], &[1, 2]), Class::Rank);
    }
}
