//! What only persistent collectives do.

use crate::raw::{Builtin, Collective, Comm, Op, Request};
use crate::tests::{Array, assert_fails, job};
use crate::{Class, Rank, Result, Status};

fn wait(comm: &Comm, request: &mut Request) -> Result<()> {
    request.wait(comm.process(), &mut { Status::EMPTY })
}

#[test]
fn ranks_start_them_again_and_again_in_any_order() {
    job(3, |world| {
        let (sums, op) = (
            [1, 2, 3].map(|first| Array::new(2, [first; 5])),
            Op::Builtin(Builtin::Sum),
        );
        let mut requests = Vec::new();
        for sum in &sums {
            let (send, receive, op) = (None, sum.all(), &op);
            requests.push(world.prepare(Collective::AllReduce { send, receive, op })?);
        }
        for round in 1..=3 {
            requests.rotate_left(world.rank().index());
            requests
                .iter_mut()
                .try_for_each(|it| it.start(world.process()))?;
            world.run(Collective::Barrier)?;
            requests.iter_mut().try_for_each(|it| wait(world, it))?;
            for (sum, first) in sums.iter().zip(1..) {
                sum.assert_holds([first * 3_u64.pow(round); 5], round);
            }
        }
        Ok(())
    });
}

#[test]
fn ranks_that_disagree_on_one_get_an_error() {
    job(2, |world| {
        let (room, root) = (Array::zeroed(1, 1), Rank(1 - world.rank().0));
        let buffer = Some(room.all());
        let mut request = world.prepare(Collective::Broadcast { buffer, root })?;
        request.start(world.process())?;
        assert_fails(wait(world, &mut request), Class::Count);
        Ok(())
    });
}
