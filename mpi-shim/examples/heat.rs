//! Non-blocking messages and collectives: heat spreads along a rod whose ends are held at 0 and 1.
//! Each rank has a stretch of the rod, and updates its inside while the edges travel.
//!
//! `farside mpirun -n 4 target/debug/examples/heat`

use mpi_shim::{Communicator, Mpi, Op, Rank, Result, Tag};

const CELLS: usize = 4;

/// This rank's cells, once no cell of the rod changes by more than `tolerance` in a step.
pub fn settle(world: &Communicator, tolerance: f64) -> Result<[f64; CELLS]> {
    let me = world.rank().index();
    let left = me.checked_sub(1).map_or(Rank::NULL, Rank::from);
    let right = if me + 1 < world.size() {
        Rank::from(me + 1)
    } else {
        Rank::NULL
    };
    // A receive from nobody leaves its buffer alone, so the rod's ends keep these values.
    let (mut before, mut after, mut cells) = ([0.0], [1.0], [0.0; CELLS]);
    loop {
        let mut next = cells;
        world.scope(|scope| {
            scope.receive(&mut before, left, Tag(0))?;
            scope.receive(&mut after, right, Tag(0))?;
            scope.send(&cells[..1], left, Tag(0))?;
            scope.send(&cells[CELLS - 1..], right, Tag(0))?;
            for index in 1..CELLS - 1 {
                next[index] = (cells[index - 1] + cells[index + 1]) / 2.0;
            }
            Ok(())
        })?;
        next[0] = (before[0] + cells[1]) / 2.0;
        next[CELLS - 1] = (cells[CELLS - 2] + after[0]) / 2.0;
        let changes = next.iter().zip(cells).map(|(new, old)| f64::abs(new - old));
        if world.all_reduce_value(changes.fold(0.0, f64::max), Op::Max)? <= tolerance {
            return Ok(next);
        }
        cells = next;
    }
}

fn main() -> Result<()> {
    let mpi = Mpi::init()?;
    let world = mpi.world();
    let mut rod = vec![0.0; CELLS * world.size()];
    world.gather(&settle(&world, 1e-6)?, &mut rod, Rank(0))?;
    if world.rank() == Rank(0) {
        println!("{rod:.3?}");
    }
    mpi.finalize()
}
