//! A Jacobi solver on a torus that is cut into one strip for each rank.

use anyhow::{Result, ensure};
use mpi_shim::{Rank, Tag, Window};

use super::Sample;
use super::bench::Bench;
use crate::catalogue::{Metric, PUT, TWO_SIDED};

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

/// The rows from `first` on, as some sweeps on `ranks` ranks have left them.
pub struct Solution {
    cells: Vec<f64>,
    first: usize,
    ranks: usize,
    sweeps: usize,
}

impl Solution {
    /// Compares them with a serial run.
    pub fn check(&self) -> Result<()> {
        if self.cells.is_empty() {
            return Ok(());
        }
        let mut whole = Strip::new(0..self.ranks * ROWS);
        whole.solve(self.sweeps, |edges| {
            edges.above.copy_from_slice(edges.last);
            edges.below.copy_from_slice(edges.first);
            Ok(())
        })?;
        ensure!(
            whole.own()[self.first * WIDTH..].starts_with(&self.cells),
            "the halo exchange gave a wrong result"
        );
        Ok(())
    }
}

type Exchange<'a> = &'a dyn Fn(Edges<'_>) -> mpi_shim::Result<()>;

/// Gives `work` this rank's strip, and an exchange by puts or by sends and receives.
fn with_strip<T>(
    bench: Bench<'_>,
    by_puts: bool,
    work: impl FnOnce(Strip, Exchange<'_>) -> Result<T>,
) -> Result<T> {
    let ([up, down], first) = (neighbours(bench), bench.rank() * ROWS);
    let strip = Strip::new(first..first + ROWS);
    if !by_puts {
        let [upwards, downwards] = [Tag(0), Tag(1)];
        return work(strip, &|edges| {
            bench.world.scope(|scope| {
                scope.receive(edges.above, up, downwards)?;
                scope.receive(edges.below, down, upwards)?;
                scope.send(edges.first, up, upwards)?;
                scope.send(edges.last, down, downwards).map(drop)
            })
        });
    }
    let (halos, [above, below]) = (Window::allocate(bench.world, 2 * WIDTH)?, [0, WIDTH]);
    let value = work(strip, &|edges| {
        halos.fence(|epoch| {
            epoch.put(up, below, edges.first)?;
            epoch.put(down, above, edges.last)
        })?;
        halos.read(above, edges.above)?;
        halos.read(below, edges.below)
    })?;
    halos.free()?;
    Ok(value)
}

/// The solver as a whole program. Rank 0 gets every row, and the others none.
pub fn solve(bench: Bench<'_>, by_puts: bool) -> Result<Solution> {
    let (sweeps, ranks) = (bench.scaled(100, 2000), bench.world.size());
    let mut cells = vec![0.0; usize::from(bench.leads()) * ranks * ROWS * WIDTH];
    with_strip(bench, by_puts, |mut strip, exchange| {
        strip.solve(sweeps, exchange)?;
        Ok(bench.world.gather(strip.own(), &mut cells, Rank(0))?)
    })?;
    Ok(Solution {
        cells,
        first: 0,
        ranks,
        sweeps,
    })
}

pub fn by_messages(bench: Bench<'_>) -> Result<Vec<Sample>> {
    measure(bench, TWO_SIDED)
}

pub fn by_windows(bench: Bench<'_>) -> Result<Vec<Sample>> {
    measure(bench, PUT)
}

fn measure(bench: Bench<'_>, case: &str) -> Result<Vec<Sample>> {
    let sweeps = bench.scaled(50, 300);
    with_strip(bench, case == PUT, |mut strip, exchange| {
        strip.solve(WARM_UP, exchange)?;
        let seconds = bench.time_once(|| strip.solve(sweeps, exchange))?;
        let solution = Solution {
            cells: strip.own().into(),
            first: bench.rank() * ROWS,
            ranks: bench.world.size(),
            sweeps: WARM_UP + sweeps,
        };
        solution.check()?;
        Ok(vec![Sample::new(
            Metric::HaloTime,
            case,
            None,
            seconds / sweeps as f64,
        )])
    })
}
