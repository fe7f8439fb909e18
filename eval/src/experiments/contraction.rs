//! C += A × B on block-sparse matrices, as Global Arrays programs do it: a rank draws a task from a
//! shared counter, gets the blocks that it needs, and accumulates its products at their owners.

use anyhow::{Result, ensure};
use mpi_shim::{Communicator, Epoch, Op, Rank, Scope, Tag, Window};

use super::Sample;
use super::bench::Bench;
use crate::catalogue::{Metric, TWO_SIDED};

/// The rows in a block, and the blocks along a matrix.
const SIDE: usize = 32;
const GRID: usize = 8;
/// The blocks in a matrix. Blocks are numbered through A, B and then C, and dealt out in turn.
const MATRIX: usize = GRID * GRID;
const BLOCK: usize = SIDE * SIDE;
/// Task `t` multiplies block `t` of A by a row of B.
const TASKS: usize = MATRIX;
/// The first run makes the connections, and the second is timed.
const RUNS: usize = 2;

type Block = [f64; BLOCK];

/// How a rank reaches the counter and the blocks.
trait Store {
    fn next_task(&mut self) -> mpi_shim::Result<usize>;
    fn get(&mut self, index: usize, block: &mut Block) -> mpi_shim::Result<()>;
    fn add(&mut self, index: usize, block: &Block) -> mpi_shim::Result<()>;
}

/// Whether a block of A or B is not zero. Later rows are fuller, which makes the tasks uneven.
fn is_present(index: usize) -> bool {
    fastrand::Rng::with_seed(index as u64).usize(..GRID + 2) <= index % MATRIX / GRID + 1
}

/// A block before the first run. Small whole numbers add up exactly in any order.
fn initial(index: usize) -> Block {
    std::array::from_fn(|cell| {
        if index < 2 * MATRIX {
            ((index + cell * cell) % 7) as f64
        } else {
            0.0
        }
    })
}

/// The blocks of B that `task` multiplies, each with the block of C that gets the product.
fn products(task: usize) -> impl Iterator<Item = (usize, usize)> {
    let (row, inner) = (task / GRID, task % GRID);
    let pairs = (0..GRID).map(move |column| {
        (
            MATRIX + inner * GRID + column,
            2 * MATRIX + row * GRID + column,
        )
    });
    pairs.filter(move |&(b, _)| is_present(task) && is_present(b))
}

fn multiply_into(c: &mut Block, a: &Block, b: &Block) {
    for (c_row, a_row) in c.chunks_exact_mut(SIDE).zip(a.chunks_exact(SIDE)) {
        for (factor, b_row) in a_row.iter().zip(b.chunks_exact(SIDE)) {
            c_row
                .iter_mut()
                .zip(b_row)
                .for_each(|(sum, term)| *sum += factor * term);
        }
    }
}

fn contract(store: &mut impl Store) -> mpi_shim::Result<()> {
    let (mut a, mut b) = ([0.0; BLOCK], [0.0; BLOCK]);
    while let task @ ..TASKS = store.next_task()? {
        if is_present(task) {
            store.get(task, &mut a)?;
        }
        for (source, sink) in products(task) {
            let mut product = [0.0; BLOCK];
            store.get(source, &mut b)?;
            multiply_into(&mut product, &a, &b);
            store.add(sink, &product)?;
        }
    }
    Ok(())
}

/// A block's owner, and its place among that rank's blocks.
fn locate(index: usize, ranks: usize) -> (Rank, usize) {
    (Rank((index % ranks) as i32), index / ranks)
}

fn owned(bench: Bench<'_>) -> impl Iterator<Item = usize> {
    (bench.rank()..3 * MATRIX).step_by(bench.world.size())
}

/// Checks this rank's `blocks` against a serial run.
fn finish(bench: Bench<'_>, case: &str, blocks: &[Block], seconds: f64) -> Result<Vec<Sample>> {
    for (index, found) in owned(bench)
        .zip(blocks)
        .filter(|(index, _)| *index >= 2 * MATRIX)
    {
        let mut once = [0.0; BLOCK];
        for task in 0..TASKS {
            for (source, _) in products(task).filter(|&(_, sink)| sink == index) {
                multiply_into(&mut once, &initial(task), &initial(source));
            }
        }
        ensure!(
            *found == once.map(|sum| sum * RUNS as f64),
            "the contraction gave a wrong result"
        );
    }
    Ok(vec![Sample::new(
        Metric::ContractionTime,
        case,
        None,
        seconds,
    )])
}

pub fn by_windows(bench: Bench<'_>) -> Result<Vec<Sample>> {
    let (world, mut own) = (bench.world, Vec::from_iter(owned(bench).map(initial)));
    let counters = Window::allocate(world, RUNS)?;
    let blocks = Window::allocate(world, own.len() * BLOCK)?;
    blocks.write(0, own.as_flattened())?;
    let mut seconds = 0.0;
    for run in 0..RUNS {
        seconds = bench.time_once(|| {
            Ok(counters.lock_all(|counters| {
                blocks.lock_all(|blocks| {
                    contract(&mut Windows {
                        counters,
                        blocks,
                        run,
                        ranks: world.size(),
                    })
                })
            })?)
        })?;
    }
    blocks.read(0, own.as_flattened_mut())?;
    counters.free()?;
    blocks.free()?;
    finish(bench, "get and accumulate", &own, seconds)
}

struct Windows<'a, 'c, 'b> {
    counters: &'a Epoch<'c, u64>,
    blocks: &'a Epoch<'b, f64>,
    run: usize,
    ranks: usize,
}

impl Store for Windows<'_, '_, '_> {
    fn next_task(&mut self) -> mpi_shim::Result<usize> {
        Ok(self.counters.fetch_and_op(Rank(0), self.run, 1, Op::Sum)? as usize)
    }

    fn get(&mut self, index: usize, block: &mut Block) -> mpi_shim::Result<()> {
        let (owner, place) = locate(index, self.ranks);
        self.blocks.read(owner, place * BLOCK, block)
    }

    fn add(&mut self, index: usize, block: &Block) -> mpi_shim::Result<()> {
        let (owner, place) = locate(index, self.ranks);
        self.blocks.update(owner, place * BLOCK, block, Op::Sum)
    }
}

pub fn by_messages(bench: Bench<'_>) -> Result<Vec<Sample>> {
    let (world, inputs) = (bench.world, Vec::from_iter(owned(bench).map(initial)));
    let mut sums = inputs.clone();
    let mut outbox = vec![[1.0; BLOCK]; (0..TASKS).flat_map(products).count()];
    let mut seconds = 0.0;
    for _ in 0..RUNS {
        seconds = bench.time_once(|| {
            let (inputs, sums, outbox) = (&inputs[..], &mut sums[..], outbox.iter_mut());
            Ok(world.scope(|scope| {
                let mut peer = Messages {
                    world,
                    scope,
                    inputs,
                    sums,
                    outbox,
                    drawn: 0,
                    finished: 0,
                };
                contract(&mut peer)?;
                peer.leave()
            })?)
        })?;
    }
    finish(bench, TWO_SIDED, &sums, seconds)
}

/// A tag is one of these, plus a block's place at its owner or a task's number.
const GET: i32 = 1000;
const ADD: i32 = 2000;
const DRAW: i32 = 3000;
const ANSWER: i32 = 4000;
const DONE: i32 = 5000;

/// A rank that serves the others' requests whenever it waits for an answer of its own.
struct Messages<'a, 'env> {
    world: &'a Communicator,
    scope: &'a Scope<'env>,
    inputs: &'env [Block],
    sums: &'a mut [Block],
    /// Room for each product until its send is complete.
    outbox: std::slice::IterMut<'env, Block>,
    /// The shared counter, on rank 0.
    drawn: usize,
    /// The ranks that will ask for nothing more.
    finished: usize,
}

impl<'env> Messages<'_, 'env> {
    fn post(&self, data: &'env [f64], to: Rank, kind: i32, number: usize) -> mpi_shim::Result<()> {
        self.scope
            .send(data, to, Tag(kind + number as i32))
            .map(drop)
    }

    /// Takes one message, and returns its number if it is an answer.
    fn serve(&mut self, block: &mut Block) -> mpi_shim::Result<Option<usize>> {
        let status = self.world.receive(block, Rank::ANY, Tag::ANY)?;
        let (kind, number) = (
            status.tag.0 - status.tag.0 % GET,
            (status.tag.0 % GET) as usize,
        );
        match kind {
            GET => self.post(self.inputs[number].as_slice(), status.source, ANSWER, 0)?,
            ADD => self.sums[number]
                .iter_mut()
                .zip(block)
                .for_each(|(sum, term)| *sum += *term),
            DRAW => {
                self.post(&[], status.source, ANSWER, self.drawn.min(TASKS))?;
                self.drawn += 1;
            }
            DONE => self.finished += 1,
            _ => return Ok(Some(number)),
        }
        Ok(None)
    }

    fn ask(
        &mut self,
        owner: Rank,
        kind: i32,
        number: usize,
        block: &mut Block,
    ) -> mpi_shim::Result<usize> {
        self.post(&[], owner, kind, number)?;
        loop {
            if let Some(answer) = self.serve(block)? {
                return Ok(answer);
            }
        }
    }

    fn leave(mut self) -> mpi_shim::Result<()> {
        (0..self.world.size()).try_for_each(|rank| self.post(&[], Rank(rank as i32), DONE, 0))?;
        while self.finished < self.world.size() {
            self.serve(&mut [0.0; BLOCK])?;
        }
        Ok(())
    }
}

impl Store for Messages<'_, '_> {
    fn next_task(&mut self) -> mpi_shim::Result<usize> {
        self.ask(Rank(0), DRAW, 0, &mut [0.0; BLOCK])
    }

    fn get(&mut self, index: usize, block: &mut Block) -> mpi_shim::Result<()> {
        let (owner, place) = locate(index, self.world.size());
        self.ask(owner, GET, place, block).map(drop)
    }

    fn add(&mut self, index: usize, block: &Block) -> mpi_shim::Result<()> {
        let (owner, place) = locate(index, self.world.size());
        let copy = self.outbox.next().expect("there is room for every product");
        *copy = *block;
        self.post(copy, owner, ADD, place)
    }
}
