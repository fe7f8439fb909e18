//! Each rank asks the next one to square a number, and a handler there replies.
//!
//! `farside mpirun -n 4 target/debug/examples/active_messages`

use mpi_shim::{ActiveMessages, Mpi, Rank};

fn number(payload: &[u8]) -> u64 {
    u64::from_ne_bytes(payload.try_into().expect("a payload is one number"))
}

fn main() -> mpi_shim::Result<()> {
    let mpi = Mpi::init()?;
    let world = &mpi.world();
    let messages = ActiveMessages::new(world)?;
    let print = messages.register(|reply| {
        println!("rank {} says {}", reply.source().0, number(reply.payload()));
    })?;
    let square = messages.register(move |message| {
        let squared = number(message.payload()).pow(2);
        message
            .reply(print, &[squared])
            .expect("a request can be replied to");
    })?;

    let rank = world.rank().index();
    messages.send(
        Rank::from((rank + 1) % world.size()),
        square,
        &[rank as u64 + 2],
    )?;
    messages.free()?;
    mpi.finalize()
}
