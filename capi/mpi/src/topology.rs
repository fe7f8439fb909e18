//! Cartesian, graph and distributed graph topologies.

use raw::{Cartesian, Graph, Topology};

use crate::argument::length;
use crate::comm::NewComm;
use crate::group::rank_or_undefined;
use crate::prelude::*;

static NO_WEIGHTS: [c_int; 2] = [0; 2];

#[unsafe(no_mangle)]
static MPI_UNWEIGHTED: &c_int = &NO_WEIGHTS[0];
#[unsafe(no_mangle)]
static MPI_WEIGHTS_EMPTY: &c_int = &NO_WEIGHTS[1];

type Ints = Array<c_int>;

fn is(weights: &Ints, marker: &c_int) -> bool {
    weights.address() == std::ptr::from_ref(marker).addr()
}

/// The `count` weights, or `None` for `MPI_UNWEIGHTED`.
fn read_weights(weights: &Ints, count: usize) -> Result<Option<&[c_int]>> {
    if is(weights, &NO_WEIGHTS[1]) && count > 0 {
        return Err(Error::new(
            MPI_ERR_ARG,
            "MPI_WEIGHTS_EMPTY is only for a rank with no edges",
        ));
    }
    if is(weights, &NO_WEIGHTS[0]) {
        Ok(None)
    } else {
        weights.read(count).map(Some)
    }
}

fn fill_weights(weights: Ints, capacity: c_int, values: &[c_int]) -> Result<()> {
    let is_marker = NO_WEIGHTS.iter().any(|marker| is(&weights, marker));
    if is_marker {
        Ok(())
    } else {
        weights.fill(capacity, values)
    }
}

fn read_grid(ndims: c_int, dims: &Ints, periods: &Ints) -> Result<Cartesian> {
    let ndims = dimensions(ndims)?;
    Ok(Cartesian::new(
        dims.read(ndims)?,
        &read_flags(periods, ndims)?,
    )?)
}

fn read_graph(nodes: c_int, index: &Ints, edges: &Ints) -> Result<Graph> {
    let index = index.read(nodes)?;
    Ok(Graph::new(
        index,
        edges.read(index.last().copied().unwrap_or(0))?,
    )?)
}

fn dimensions(ndims: c_int) -> Result<usize> {
    length(ndims, MPI_ERR_DIMS, "ndims")
}

fn read_flags(flags: &Ints, count: usize) -> Result<Vec<bool>> {
    Ok(flags.read(count)?.iter().map(|&flag| flag != 0).collect())
}

// Ranks are never reordered.
entry! {
    fn MPI_Topo_test(comm: Comm, kind: Out<c_int>) {
        kind.set(match comm.topology() {
            Some(Topology::Cartesian(_)) => MPI_CART,
            Some(Topology::Graph(_)) => MPI_GRAPH,
            Some(Topology::DistGraph(_)) => MPI_DIST_GRAPH,
            None => MPI_UNDEFINED,
        })
    }

    fn MPI_Dims_create(nodes: c_int, ndims: c_int, dims: Ints) {
        raw::balance_dims(nodes, dims.edit(dimensions(ndims)?)?)?
    }

    fn MPI_Cart_create(
        comm: Comm, ndims: c_int, dims: Const<Ints>, periods: Const<Ints>, _reorder: bool, new: NewComm,
    ) {
        new.derive(comm, comm.create_cartesian(read_grid(ndims, &dims, &periods)?)?)?
    }

    fn MPI_Cart_map(comm: Comm, ndims: c_int, dims: Const<Ints>, periods: Const<Ints>, rank: Out<c_int>) {
        rank.set(rank_or_undefined(comm.place_among(read_grid(ndims, &dims, &periods)?.size())?))
    }

    fn MPI_Cart_sub(comm: Comm, remain: Const<Ints>, new: NewComm) {
        let remain = read_flags(&remain, comm.cartesian()?.dims.len())?;
        new.derive(comm, comm.cartesian_sub(&remain)?)?
    }

    fn MPI_Cartdim_get(comm: Comm, ndims: Out<c_int>) {
        ndims.set_size(comm.cartesian()?.dims.len())
    }

    fn MPI_Cart_get(comm: Comm, maxdims: c_int, dims: Ints, periods: Ints, coords: Ints) {
        let grid = comm.cartesian()?;
        let flags: Vec<c_int> = grid.periods.iter().map(|&periodic| periodic.into()).collect();
        dims.fill(maxdims, &grid.dims)?;
        periods.fill(maxdims, &flags)?;
        coords.fill(maxdims, &grid.coordinates(comm.rank())?)?
    }

    fn MPI_Cart_rank(comm: Comm, coords: Const<Ints>, rank: Out<c_int>) {
        let grid = comm.cartesian()?;
        rank.set(grid.rank_at(coords.read(grid.dims.len())?)?.0)
    }

    fn MPI_Cart_coords(comm: Comm, rank: Rank, maxdims: c_int, coords: Ints) {
        coords.fill(maxdims, &comm.cartesian()?.coordinates(rank)?)?
    }

    fn MPI_Cart_shift(
        comm: Comm, direction: c_int, step: c_int, source: Out<c_int>, dest: Out<c_int>,
    ) {
        let (from, to) = comm.cartesian()?.shift(comm.rank(), direction, step)?;
        source.set(from.0);
        dest.set(to.0)
    }

    fn MPI_Graph_create(
        comm: Comm, nodes: c_int, index: Const<Ints>, edges: Const<Ints>, _reorder: bool, new: NewComm,
    ) {
        new.derive(comm, comm.create_graph(read_graph(nodes, &index, &edges)?)?)?
    }

    fn MPI_Graph_map(comm: Comm, nodes: c_int, _index: Const<Ints>, _edges: Const<Ints>, rank: Out<c_int>) {
        rank.set(rank_or_undefined(comm.place_among(length(nodes, MPI_ERR_ARG, "nodes")?)?))
    }

    fn MPI_Graphdims_get(comm: Comm, nodes: Out<c_int>, edges: Out<c_int>) {
        nodes.set_size(comm.graph()?.index.len());
        edges.set_size(comm.graph()?.edges.len())
    }

    fn MPI_Graph_get(comm: Comm, maxindex: c_int, maxedges: c_int, index: Ints, edges: Ints) {
        index.fill(maxindex, &comm.graph()?.index)?;
        edges.fill(maxedges, &comm.graph()?.edges)?
    }

    fn MPI_Graph_neighbors_count(comm: Comm, rank: Rank, count: Out<c_int>) {
        count.set_size(comm.graph()?.neighbors(rank)?.len())
    }

    fn MPI_Graph_neighbors(comm: Comm, rank: Rank, maxneighbors: c_int, neighbors: Ints) {
        neighbors.fill(maxneighbors, comm.graph()?.neighbors(rank)?)?
    }

    fn MPI_Dist_graph_create_adjacent(
        comm: Comm, indegree: c_int, sources: Const<Ints>, source_weights: Const<Ints>,
        outdegree: c_int, destinations: Const<Ints>, destination_weights: Const<Ints>,
        _info: Hints, _reorder: bool, new: NewComm,
    ) {
        let (from, to) = (sources.read(indegree)?, destinations.read(outdegree)?);
        let from_weights = read_weights(&source_weights, from.len())?;
        let to_weights = read_weights(&destination_weights, to.len())?;
        new.derive(comm, comm.create_dist_graph_adjacent(from, from_weights, to, to_weights)?)?
    }

    fn MPI_Dist_graph_create(
        comm: Comm, n: c_int, sources: Const<Ints>, degrees: Const<Ints>, destinations: Const<Ints>, weights: Const<Ints>,
        _info: Hints, _reorder: bool, new: NewComm,
    ) {
        let degrees = degrees.read(n)?.iter().map(|&degree| length(degree, MPI_ERR_ARG, "degrees"));
        let degrees = degrees.collect::<Result<Vec<_>>>()?;
        let destinations = destinations.read(degrees.iter().sum::<usize>())?;
        let sources = sources.read(n)?.iter().zip(degrees);
        let sources = sources.flat_map(|(&source, degree)| std::iter::repeat_n(source, degree));
        let edges: Vec<_> = sources.zip(destinations).map(|(from, &to)| [from, to]).collect();
        new.derive(comm, comm.create_dist_graph(&edges, read_weights(&weights, edges.len())?)?)?
    }

    fn MPI_Dist_graph_neighbors_count(
        comm: Comm, indegree: Out<c_int>, outdegree: Out<c_int>, weighted: Out<c_int>,
    ) {
        let graph = comm.dist_graph()?;
        indegree.set_size(graph.sources.len());
        outdegree.set_size(graph.destinations.len());
        weighted.set(graph.weighted)
    }

    fn MPI_Dist_graph_neighbors(
        comm: Comm, maxindegree: c_int, sources: Ints, source_weights: Ints,
        maxoutdegree: c_int, destinations: Ints, destination_weights: Ints,
    ) {
        let graph = comm.dist_graph()?;
        sources.fill(maxindegree, &graph.sources)?;
        destinations.fill(maxoutdegree, &graph.destinations)?;
        if graph.weighted {
            fill_weights(source_weights, maxindegree, &graph.source_weights)?;
            fill_weights(destination_weights, maxoutdegree, &graph.destination_weights)?;
        }
    }
}
