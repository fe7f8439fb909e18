//! Point to point: a token goes round the ranks, and each adds its own number to it.
//!
//! `farside mpirun -n 4 target/debug/examples/ring`

use mpi_shim::{Communicator, Mpi, Rank, Result, Tag};

/// The ranks that the token has visited when it gets here.
pub fn pass_token(world: &Communicator) -> Result<Vec<i32>> {
    let (me, size) = (world.rank().index(), world.size());
    let (next, previous) = (
        Rank::from((me + 1) % size),
        Rank::from((me + size - 1) % size),
    );
    if me == 0 {
        // With one rank this is a send to itself, which must not wait for the receive.
        return world.scope(|scope| {
            scope.send(&[0], next, Tag(0))?;
            Ok(world.receive_vec(previous, Tag(0))?.0)
        });
    }
    let (mut token, _) = world.receive_vec(previous, Tag(0))?;
    token.push(world.rank().0);
    world.send(&token, next, Tag(0))?;
    Ok(token)
}

fn main() -> Result<()> {
    let mpi = Mpi::init()?;
    let world = mpi.world();
    let token = pass_token(&world)?;
    if world.rank() == Rank(0) {
        println!("the token visited {token:?} on {}", world.device_name());
    }
    mpi.finalize()
}
