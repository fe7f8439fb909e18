//! Making communicators that have a topology, and asking one for it.
#![forbid(unsafe_code)]

use bytemuck::{Pod, Zeroable};

use crate::collective::Exchange;
use crate::comm::Comm;
use crate::error::{Class, Error, Result};
use crate::topology::{Cartesian, DistGraph, Graph, Topology};
use crate::types::{Rank, check_ranks};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Edge {
    from: i32,
    to: i32,
    weight: i32,
}

fn lacks(kind: &str) -> Error {
    Error::new(
        Class::Topology,
        format!("the communicator has no {kind} topology"),
    )
}

fn check_weights(weights: Option<&[i32]>, edges: usize) -> Result<()> {
    match weights.is_none_or(|all| all.len() == edges && all.iter().all(|&weight| weight >= 0)) {
        true => Ok(()),
        false => Err(Error::new(
            Class::Arg,
            "each edge needs a weight that is not negative",
        )),
    }
}

impl Comm {
    /// Its grid.
    pub fn cartesian(&self) -> Result<&Cartesian> {
        match self.topology() {
            Some(Topology::Cartesian(grid)) => Ok(grid),
            _ => Err(lacks("Cartesian")),
        }
    }

    /// Its graph.
    pub fn graph(&self) -> Result<&Graph> {
        match self.topology() {
            Some(Topology::Graph(graph)) => Ok(graph),
            _ => Err(lacks("graph")),
        }
    }

    /// This rank's part of its distributed graph.
    pub fn dist_graph(&self) -> Result<&DistGraph> {
        match self.topology() {
            Some(Topology::DistGraph(graph)) => Ok(graph),
            _ => Err(lacks("distributed graph")),
        }
    }

    /// This process's rank in a topology of `nodes`, if it is among them.
    pub fn place_among(&self, nodes: usize) -> Result<Option<Rank>> {
        self.require_intra()?;
        if nodes > self.size() {
            let message = format!(
                "the topology has {nodes} ranks, but the communicator {}",
                self.size()
            );
            return Err(Error::new(Class::Arg, message));
        }
        Ok(Some(self.rank()).filter(|rank| rank.index() < nodes))
    }

    fn first_ranks(&self, nodes: usize, topology: Topology) -> Result<Option<Self>> {
        let comm = self.split(self.place_among(nodes)?.map(|_| 0), 0)?;
        Ok(comm.map(|comm| comm.with_topology(topology)))
    }

    /// `MPI_Cart_create`
    pub fn create_cartesian(&self, grid: Cartesian) -> Result<Option<Self>> {
        self.first_ranks(grid.size(), Topology::Cartesian(grid))
    }

    /// `MPI_Graph_create`
    pub fn create_graph(&self, graph: Graph) -> Result<Option<Self>> {
        self.first_ranks(graph.index.len(), Topology::Graph(graph))
    }

    /// `MPI_Cart_sub`: the grid through this rank of the sides that `remain`.
    pub fn cartesian_sub(&self, remain: &[bool]) -> Result<Option<Self>> {
        let grid = self.cartesian()?;
        let mut corner = grid.coordinates(self.rank())?;
        let (mut dims, mut periods) = (Vec::new(), Vec::new());
        for at in (0..corner.len()).filter(|&at| remain.get(at) == Some(&true)) {
            corner[at] = 0;
            dims.push(grid.dims[at]);
            periods.push(grid.periods[at]);
        }
        let comm = self.split(Some(grid.rank_at(&corner)?.0), 0)?;
        Ok(comm.map(|comm| comm.with_topology(Topology::Cartesian(Cartesian { dims, periods }))))
    }

    /// `MPI_Dist_graph_create_adjacent`
    pub fn create_dist_graph_adjacent(
        &self,
        sources: &[i32],
        source_weights: Option<&[i32]>,
        destinations: &[i32],
        destination_weights: Option<&[i32]>,
    ) -> Result<Self> {
        self.require_intra()?;
        let sides = [
            (sources, source_weights),
            (destinations, destination_weights),
        ];
        let weighted = source_weights.is_some() && destination_weights.is_some();
        for (ranks, weights) in sides {
            check_ranks(ranks, self.size())?;
            check_weights(weights, ranks.len())?;
        }
        let kept =
            |weights: Option<&[i32]>| weights.filter(|_| weighted).unwrap_or_default().into();
        Ok(self
            .duplicate()?
            .with_topology(Topology::DistGraph(DistGraph {
                sources: sources.into(),
                source_weights: kept(source_weights),
                destinations: destinations.into(),
                destination_weights: kept(destination_weights),
                weighted,
            })))
    }

    /// `MPI_Dist_graph_create`. Any rank may give any edge; both its ends are told of it.
    pub fn create_dist_graph(&self, edges: &[[i32; 2]], weights: Option<&[i32]>) -> Result<Self> {
        self.require_intra()?;
        check_ranks(edges.as_flattened(), self.size())?;
        check_weights(weights, edges.len())?;
        let mut told = vec![Vec::new(); self.size()];
        for (at, &[from, to]) in edges.iter().enumerate() {
            let edge = Edge {
                from,
                to,
                weight: weights.map_or(0, |weights| weights[at]),
            };
            told[from as usize].push(edge);
            if to != from {
                told[to as usize].push(edge);
            }
        }
        let heard = self.exchange_values(Exchange::Edges, told)?.concat();
        let me = self.rank().0;
        let (sources, source_weights): (Vec<_>, Vec<_>) = heard
            .iter()
            .filter(|edge| edge.to == me)
            .map(|edge| (edge.from, edge.weight))
            .unzip();
        let (destinations, destination_weights): (Vec<_>, Vec<_>) = heard
            .iter()
            .filter(|edge| edge.from == me)
            .map(|edge| (edge.to, edge.weight))
            .unzip();
        self.create_dist_graph_adjacent(
            &sources,
            weights.and(Some(&source_weights)),
            &destinations,
            weights.and(Some(&destination_weights)),
        )
    }
}
