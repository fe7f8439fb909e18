//! Communicators and a custom reduction: even and odd ranks form teams, and each elects the member
//! with the best score.
//!
//! `farside mpirun -n 5 target/debug/examples/teams`

use mpi_shim::{Communicator, Custom, Mpi, Rank, Result};

/// This rank's team, and the world rank of its winner.
pub fn elect(world: &Communicator) -> Result<(Communicator, i32)> {
    let me = world.rank().0;
    let team = world
        .split(Some(me as u32 % 2), 0)?
        .expect("every rank gave a color");
    let better = Custom::commutative(|first: [i32; 2], second| first.max(second))?;
    let score = me * 7 % 5;
    let [_, winner] = team.all_reduce_value([score, me], &better)?;
    Ok((team, winner))
}

fn main() -> Result<()> {
    let mpi = Mpi::init()?;
    let (team, winner) = elect(&mpi.world())?;
    if team.rank() == Rank(0) {
        println!("a team of {} elected rank {winner}", team.size());
    }
    mpi.finalize()
}
