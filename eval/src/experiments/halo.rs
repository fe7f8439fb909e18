//! A Jacobi solver on a torus that is cut into one strip for each rank.

use anyhow::{Result, ensure};
use mpi_shim::{Rank, Tag, Window};

use super::Sample;
use super::bench::Bench;
use crate::catalogue::{Metric, TWO_SIDED};

const WIDTH: usize = 256;
/// The rows of each rank.
const ROWS: usize = 16;
/// The sweeps before the timed ones, in which connections are made.
const WARM_UP: usize = 2;

/// A strip's first and last rows, and the room for the rows above and below it.
struct Edges<'a> {
    first: &'a [f64],
    last: &'a [f64],
    above: &'a mut [f64],
    below: &'a mut [f64],
}

/// Some rows of the torus, between two halo rows.
struct Strip {
    cells: Vec<f64>,
    next: Vec<f64>,
}

impl Strip {
    fn new(rows: std::ops::Range<usize>) -> Self {
        let own = (rows.start * WIDTH..rows.end * WIDTH).map(|cell| (cell * cell % 101) as f64);
        let cells: Vec<_> = [0.0; WIDTH]
            .into_iter()
            .chain(own)
            .chain([0.0; WIDTH])
            .collect();
        Self {
            next: cells.clone(),
            cells,
        }
    }

    fn own(&self) -> &[f64] {
        &self.cells[WIDTH..self.cells.len() - WIDTH]
    }

    fn solve(
        &mut self,
        sweeps: usize,
        mut exchange: impl FnMut(Edges<'_>) -> mpi_shim::Result<()>,
    ) -> Result<()> {
        for _ in 0..sweeps {
            let (above, rest) = self.cells.split_at_mut(WIDTH);
            let (own, below) = rest.split_at_mut(rest.len() - WIDTH);
            exchange(Edges {
                first: &own[..WIDTH],
                last: &own[own.len() - WIDTH..],
                above,
                below,
            })?;
            let neighbourhoods = self.cells.windows(3 * WIDTH).step_by(WIDTH);
            for (rows, next) in neighbourhoods.zip(self.next[WIDTH..].chunks_exact_mut(WIDTH)) {
                for (x, cell) in next.iter_mut().enumerate() {
                    let (left, right) = ((x + WIDTH - 1) % WIDTH, (x + 1) % WIDTH);
                    *cell = 0.25
                        * (rows[x]
                            + rows[2 * WIDTH + x]
                            + rows[WIDTH + left]
                            + rows[WIDTH + right]);
                }
            }
            std::mem::swap(&mut self.cells, &mut self.next);
        }
        Ok(())
    }
}

/// The ranks above and below this one.
fn neighbours(bench: Bench<'_>) -> [Rank; 2] {
    let size = bench.world.size();
    [size - 1, 1].map(|step| Rank(((bench.rank() + step) % size) as i32))
}

pub fn by_messages(bench: Bench<'_>) -> Result<Vec<Sample>> {
    let ([up, down], [upwards, downwards]) = (neighbours(bench), [Tag(0), Tag(1)]);
    measure(bench, TWO_SIDED, |edges| {
        bench.world.scope(|scope| {
            scope.receive(edges.above, up, downwards)?;
            scope.receive(edges.below, down, upwards)?;
            scope.send(edges.first, up, upwards)?;
            scope.send(edges.last, down, downwards).map(drop)
        })
    })
}

pub fn by_windows(bench: Bench<'_>) -> Result<Vec<Sample>> {
    let ([up, down], [above, below]) = (neighbours(bench), [0, WIDTH]);
    let halos = Window::allocate(bench.world, 2 * WIDTH)?;
    let samples = measure(bench, "put", |edges| {
        halos.fence(|epoch| {
            epoch.put(up, below, edges.first)?;
            epoch.put(down, above, edges.last)
        })?;
        halos.read(above, edges.above)?;
        halos.read(below, edges.below)
    })?;
    halos.free()?;
    Ok(samples)
}

fn measure(
    bench: Bench<'_>,
    case: &str,
    mut exchange: impl FnMut(Edges<'_>) -> mpi_shim::Result<()>,
) -> Result<Vec<Sample>> {
    let (sweeps, first) = (bench.scaled(50, 300), bench.rank() * ROWS);
    let mut strip = Strip::new(first..first + ROWS);
    strip.solve(WARM_UP, &mut exchange)?;
    let seconds = bench.time_once(|| strip.solve(sweeps, exchange))?;

    let mut whole = Strip::new(0..bench.world.size() * ROWS);
    whole.solve(WARM_UP + sweeps, |edges| {
        edges.above.copy_from_slice(edges.last);
        edges.below.copy_from_slice(edges.first);
        Ok(())
    })?;
    ensure!(
        *strip.own() == whole.own()[first * WIDTH..][..ROWS * WIDTH],
        "the halo exchange gave a wrong result"
    );
    Ok(vec![Sample::new(
        Metric::HaloTime,
        case,
        None,
        seconds / sweeps as f64,
    )])
}
