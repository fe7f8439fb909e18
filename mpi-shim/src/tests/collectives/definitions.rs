//! Runs each collective in one case, and compares the result with the standard's definition.

use super::case::{Case, item};
use crate::Result;
use crate::raw::{Collective, Comm};
use crate::tests::Array;

pub fn broadcast(comm: &Comm, case: Case) -> Result<()> {
    let data = case.data(case.rank, case.count);
    case.run(
        comm,
        Collective::Broadcast {
            buffer: Some(data.all()),
            root: case.root.into(),
        },
    )?;
    data.assert_holds(case.data(case.root, case.count).items(), case);
    Ok(())
}

pub fn gathers_and_scatter(comm: &Comm, case: Case) -> Result<()> {
    let (counts, root, varying) = (case.counts(0), case.root.into(), case.is_varying);
    let own = case.data(case.rank, counts[case.rank]);
    let table = |has: &dyn Fn(usize) -> bool| {
        let block =
            |rank| (0..counts[rank]).map(move |index| item(rank, index) * u64::from(has(rank)));
        Array::new(case.stride, (0..case.size).flat_map(block))
    };
    let (full, is_root) = (table(&|_| true), case.rank == case.root);

    let all = table(&|rank| case.is_in_place && rank == case.rank);
    let send = (!case.is_in_place).then(|| own.all());
    case.with_blocks(&all, &counts, |receive| {
        case.run(comm, Collective::AllGather { send, receive })
    })?;
    all.assert_holds(full.items(), ("all-gather", case));

    let all = table(&|rank| case.is_in_place && rank == case.rank);
    let has_own = !(case.is_in_place && is_root);
    case.with_blocks(&all, &counts, |blocks| {
        let (send, receive) = (has_own.then(|| own.all()), is_root.then_some(blocks));
        case.run(
            comm,
            Collective::Gather {
                send,
                receive,
                root,
                varying,
            },
        )
    })?;
    if is_root {
        all.assert_holds(full.items(), ("gather", case));
    }

    let piece = Array::zeroed(case.stride, counts[case.rank]);
    case.with_blocks(&all, &counts, |blocks| {
        let (send, receive) = (is_root.then_some(blocks), has_own.then(|| piece.all()));
        case.run(
            comm,
            Collective::Scatter {
                send,
                receive,
                root,
                varying,
            },
        )
    })?;
    if has_own {
        piece.assert_holds(own.items(), ("scatter", case));
    }
    Ok(())
}

pub fn all_to_all(comm: &Comm, case: Case) -> Result<()> {
    let counts = case.counts(case.rank);
    let block = |from: usize, to: usize| {
        (0..case.count_between(from, to)).map(move |index| item(from * 64 + to, index))
    };
    let input = Array::new(
        case.stride,
        (0..case.size).flat_map(|to| block(case.rank, to)),
    );
    let output = case.output_for(&input);
    case.with_blocks(&input, &counts, |send| {
        let send = (!case.is_in_place).then_some(send);
        case.with_blocks(&output, &counts, |receive| {
            case.run(comm, Collective::AllToAll { send, receive })
        })
    })?;
    output.assert_holds((0..case.size).flat_map(|from| block(from, case.rank)), case);
    Ok(())
}

pub fn reductions(comm: &Comm, case: Case) -> Result<()> {
    let (input, op, items) = (case.data(case.rank, case.count), &case.op(), 0..case.count);
    let send = (!case.is_in_place).then(|| input.all());
    let total: Vec<_> = case.reduced(0..case.size, items.clone()).collect();

    let output = case.output_for(&input);
    case.run(
        comm,
        Collective::AllReduce {
            send,
            receive: output.all(),
            op,
        },
    )?;
    output.assert_holds(total.clone(), ("all-reduce", case));

    let (output, root) = (case.output_for(&input), case.root.into());
    if case.rank == case.root {
        case.run(
            comm,
            Collective::Reduce {
                send,
                receive: Some(output.all()),
                op,
                root,
            },
        )?;
        output.assert_holds(total, ("reduce", case));
    } else {
        case.run(
            comm,
            Collective::Reduce {
                send: Some(input.all()),
                receive: None,
                op,
                root,
            },
        )?;
    }

    for exclusive in [false, true] {
        let output = case.output_for(&input);
        case.run(
            comm,
            Collective::Scan {
                send,
                receive: output.all(),
                op,
                exclusive,
            },
        )?;
        match case.rank + usize::from(!exclusive) {
            0 => output.assert_holds(case.output_for(&input).items(), ("exclusive scan", case)),
            end => output.assert_holds(
                case.reduced(0..end, items.clone()),
                ("scan", exclusive, case),
            ),
        }
    }
    input.assert_holds(case.data(case.rank, case.count).items(), ("input", case));
    Ok(())
}

pub fn reduce_scatter(comm: &Comm, case: Case) -> Result<()> {
    let counts = case.counts(0);
    let (first, count): (usize, _) = (counts[..case.rank].iter().sum(), counts[case.rank]);
    let input = case.data(case.rank, counts.iter().sum());
    let (output, op) = (case.output_for(&input), &case.op());
    let send = (!case.is_in_place).then(|| input.all());

    let counts = case.is_varying.then_some(&counts[..]);
    case.run(
        comm,
        Collective::ReduceScatter {
            send,
            receive: send.map_or(output.all(), |_| output.part(0, count)),
            counts,
            op,
        },
    )?;
    let own = Array::new(1, output.items().into_iter().take(count));
    own.assert_holds(case.reduced(0..case.size, first..first + count), case);
    Ok(())
}
