//! Asking whether requests are complete, without ending them.

use mpi_shim::Status;

use crate::argument::length;
use crate::completion::Statuses;
use crate::prelude::*;
use crate::request::{Peeked, Request};
use crate::status::{CStatus, StatusOut};

fn peek_each(count: c_int, requests: &Array<Request>) -> Result<Vec<Peeked>> {
    let requests = requests.read(length(count, MPI_ERR_COUNT, "count")?)?;
    requests.iter().map(|request| request.peek()).collect()
}

fn are_inactive(all: &[Peeked]) -> bool {
    all.iter().all(|one| matches!(one, Peeked::Inactive))
}

/// The index, status and outcome of each complete request.
fn complete(all: Vec<Peeked>) -> impl Iterator<Item = (usize, Status, Result<()>)> {
    all.into_iter()
        .enumerate()
        .filter_map(|(index, one)| match one {
            Peeked::Complete(status, outcome) => Some((index, status, outcome)),
            _ => None,
        })
}

entry! {
    fn MPI_Request_get_status(request: Request, flag: Out<c_int>, status: StatusOut) {
        let peeked = request.peek()?;
        flag.set(!matches!(peeked, Peeked::InProgress));
        match peeked {
            Peeked::InProgress => {}
            Peeked::Inactive => status.set_empty(),
            Peeked::Complete(found, outcome) => {
                status.set(found);
                outcome?
            }
        }
    }

    fn MPI_Request_get_status_all(
        count: c_int, requests: ConstArray<Request>, flag: Out<c_int>, statuses: Array<CStatus>,
    ) {
        let all = peek_each(count, &requests)?;
        let mut statuses = Statuses::new("MPI_Request_get_status_all", statuses, all.len())?;
        let is_over = !all.iter().any(|one| matches!(one, Peeked::InProgress));
        flag.set(is_over);
        for (index, one) in all.into_iter().enumerate().filter(|_| is_over) {
            match one {
                Peeked::Complete(status, outcome) => statuses.set(index, index, status, outcome),
                _ => statuses.set(index, index, Status::EMPTY, Ok(())),
            }
        }
        statuses.finish()?
    }

    fn MPI_Request_get_status_any(
        count: c_int, requests: ConstArray<Request>, index: Out<c_int>, flag: Out<c_int>,
        status: StatusOut,
    ) {
        let all = peek_each(count, &requests)?;
        index.set(MPI_UNDEFINED);
        flag.set(are_inactive(&all));
        if are_inactive(&all) {
            status.set_empty()
        } else if let Some((first, found, outcome)) = complete(all).next() {
            index.set_size(first);
            flag.set(true);
            status.set(found);
            outcome?
        }
    }

    fn MPI_Request_get_status_some(
        count: c_int, requests: ConstArray<Request>, outcount: Out<c_int>, indices: Array<c_int>,
        statuses: Array<CStatus>,
    ) {
        let all = peek_each(count, &requests)?;
        let mut statuses = Statuses::new("MPI_Request_get_status_some", statuses, all.len())?;
        let indices = indices.edit(all.len())?;
        outcount.set(if are_inactive(&all) { MPI_UNDEFINED } else { 0 });
        for (position, (index, status, outcome)) in complete(all).enumerate() {
            indices[position] = index as c_int;
            statuses.set(position, index, status, outcome);
            outcount.set_size(position + 1);
        }
        statuses.finish()?
    }
}

symbols! {
    "MPIX_Request_is_complete", (request: Request) -> c_int {
        let mut is_complete = true;
        // A request that cannot be read will not become any more complete.
        _ = crate::entry::guard(|| {
            is_complete = !matches!(request.peek()?, Peeked::InProgress);
            Ok(())
        });
        is_complete.into()
    }
}
