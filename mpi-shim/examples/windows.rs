//! Ranks share out work through a counter on rank 0, and add their results to a histogram there.
//!
//! `farside mpirun -n 4 target/debug/examples/windows`

use mpi_shim::{Mpi, Op, Rank, Window};

const TASKS: u64 = 1000;
const OWNER: Rank = Rank(0);

fn main() -> mpi_shim::Result<()> {
    let mpi = Mpi::init()?;
    let world = &mpi.world();
    let next_task = Window::<u64>::allocate(world, 1)?;
    let last_digits = Window::<u64>::allocate(world, 10)?;

    let mut own = [0; 10];
    next_task.lock_all(|epoch| {
        while let task @ ..TASKS = epoch.fetch_and_op(OWNER, 0, 1, Op::Sum)? {
            own[(task * task % 10) as usize] += 1;
        }
        Ok(())
    })?;
    last_digits.fence(|epoch| epoch.accumulate(OWNER, 0, &own, Op::Sum))?;

    if world.rank() == OWNER {
        let mut all = [0; 10];
        last_digits.read(0, &mut all)?;
        println!("last digits of the first {TASKS} squares: {all:?}");
    }
    next_task.free()?;
    last_digits.free()?;
    mpi.finalize()
}
