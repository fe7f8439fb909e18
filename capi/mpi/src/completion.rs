//! Waiting for and testing arrays of requests.

use std::mem::ManuallyDrop;

use mpi_shim::Status;
use raw::Found;

use crate::argument::length;
use crate::prelude::*;
use crate::request::{Request, SENT, retire};
use crate::status::{CStatus, StatusOut};

/// The caller's requests, and where the news of each completed one goes.
struct List<'call, Report> {
    handles: &'call mut [Request],
    /// Gets the request's index, its status and its error.
    report: Report,
    /// Stands in for each request whose handle is [`SENT`]. It never owns anything.
    sent: ManuallyDrop<raw::Request>,
}

impl<'call, Report: FnMut(usize, Status, Result<()>)> List<'call, Report> {
    #[inline(always)]
    fn new(handles: &'call mut [Request], report: Report) -> Self {
        Self {
            handles,
            report,
            sent: ManuallyDrop::new(raw::Request::finished_send()),
        }
    }
}

impl<Report: FnMut(usize, Status, Result<()>)> raw::Requests for List<'_, Report> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.handles.len()
    }

    #[inline(always)]
    fn get(&mut self, index: usize) -> Option<&mut raw::Request> {
        if self.handles[index].0 == SENT {
            self.sent = ManuallyDrop::new(raw::Request::finished_send());
            return Some(&mut self.sent);
        }
        // SAFETY: the result borrows the list, so it is the only one that the list has lent.
        Pending::table()
            .get(self.handles[index].0)
            .map(|pending| unsafe { pending.request() })
    }

    #[inline(always)]
    fn completed(&mut self, index: usize, status: Status, outcome: mpi_shim::Result<()>) {
        let (handle, outcome) = retire(self.handles[index], outcome);
        self.handles[index] = handle;
        (self.report)(index, status, outcome);
    }

    #[inline(always)]
    fn succeeded(&mut self, index: usize, status: Status) {
        let handle = std::mem::replace(&mut self.handles[index], Handle::NULL);
        if handle.0 != SENT {
            // SAFETY: nothing that the list has lent is still borrowed.
            let pending = unsafe { Pending::table().remove(handle.0) };
            // Such a request owns nothing, and this spares a call to the drop glue.
            std::mem::forget(pending);
        }
        (self.report)(index, status, Ok(()));
    }
}

/// The `count` handles of `requests`, each of them null or live.
#[inline(always)]
fn checked<'call>(count: c_int, requests: Array<Request>) -> Result<&'call mut [Request]> {
    let handles = requests.edit(length(count, MPI_ERR_COUNT, "count")?)?;
    handles
        .iter()
        .try_for_each(|handle| handle.pending().map(drop))?;
    Ok(handles)
}

/// The statuses of a call that completes several requests, which carry their errors.
pub struct Statuses<'call> {
    call: &'static str,
    /// Empty for `MPI_STATUSES_IGNORE`.
    statuses: &'call mut [CStatus],
    first_failure: Option<Error>,
}

impl Statuses<'_> {
    #[inline(always)]
    pub fn new(call: &'static str, statuses: Array<CStatus>, count: usize) -> Result<Self> {
        let count = if statuses.address() == STATUS_IGNORE {
            0
        } else {
            count
        };
        Ok(Self {
            call,
            statuses: statuses.edit(count)?,
            first_failure: None,
        })
    }

    #[inline(always)]
    pub fn set(&mut self, position: usize, index: usize, status: Status, outcome: Result<()>) {
        let code = outcome.map_or_else(|error| self.note(index, &error), |()| MPI_SUCCESS);
        if let Some(stored) = self.statuses.get_mut(position) {
            *stored = CStatus::new(status, code);
        }
    }

    #[cold]
    fn note(&mut self, index: usize, error: &Error) -> c_int {
        self.first_failure.get_or_insert_with(|| {
            let message = format!("request {index} failed: {}", error.message());
            Error::new(MPI_ERR_IN_STATUS, message).or_on(error.culprit())
        });
        error.publish(self.call)
    }

    #[inline(always)]
    pub fn finish(self) -> Result<()> {
        self.first_failure.map_or(Ok(()), Err)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Patience {
    Wait,
    Test,
}

/// Tells `done` whether every request completed.
#[inline(always)]
fn all(
    (call, patience): (&'static str, Patience),
    handles: &mut [Request],
    statuses: Array<CStatus>,
    done: impl FnOnce(bool),
) -> Result<()> {
    let mut statuses = Statuses::new(call, statuses, handles.len())?;
    let mut list = List::new(
        handles,
        #[inline(always)]
        |index, status, outcome| statuses.set(index, index, status, outcome),
    );
    done(match patience {
        Patience::Wait => process()?.wait_all(&mut list).map(|()| true)?,
        Patience::Test => process()?.test_all(&mut list)?,
    });
    statuses.finish()
}

/// Tells `done` whether a request completed or none was active.
fn any(
    patience: Patience,
    handles: &mut [Request],
    (index, status): (Out<c_int>, StatusOut),
    done: impl FnOnce(bool),
) -> Result<()> {
    let mut result = Ok(());
    index.set(MPI_UNDEFINED);
    let mut list = List::new(handles, |completed, found, outcome| {
        index.set_size(completed);
        status.set(found);
        result = outcome;
    });
    let found = match patience {
        Patience::Wait => process()?.wait_any(&mut list)?,
        Patience::Test => process()?.test_any(&mut list)?,
    };
    if matches!(found, Found::NoneActive) {
        status.set_empty();
    }
    done(!matches!(found, Found::Completed(0)));
    result
}

fn some(
    (call, patience): (&'static str, Patience),
    handles: &mut [Request],
    (outcount, indices): (Out<c_int>, Array<c_int>),
    statuses: Array<CStatus>,
) -> Result<()> {
    let mut statuses = Statuses::new(call, statuses, handles.len())?;
    let (indices, mut position) = (indices.edit(handles.len())?, 0);
    let mut list = List::new(handles, |index, status, outcome| {
        indices[position] = index as c_int;
        statuses.set(position, index, status, outcome);
        position += 1;
    });
    let found = match patience {
        Patience::Wait => process()?.wait_some(&mut list)?,
        Patience::Test => process()?.test_some(&mut list)?,
    };
    match found {
        Found::NoneActive => outcount.set(MPI_UNDEFINED),
        Found::Completed(count) => outcount.set_size(count),
    }
    statuses.finish()
}

entry! {
    fn MPI_Waitall(count: c_int, requests: Array<Request>, statuses: Array<CStatus>) {
        all(("MPI_Waitall", Patience::Wait), checked(count, requests)?, statuses, drop)?
    }

    fn MPI_Testall(
        count: c_int, requests: Array<Request>, flag: Out<c_int>, statuses: Array<CStatus>,
    ) {
        let handles = checked(count, requests)?;
        all(("MPI_Testall", Patience::Test), handles, statuses, |done| flag.set(done))?
    }

    fn MPI_Waitany(count: c_int, requests: Array<Request>, index: Out<c_int>, status: StatusOut) {
        any(Patience::Wait, checked(count, requests)?, (index, status), drop)?
    }

    fn MPI_Testany(
        count: c_int, requests: Array<Request>, index: Out<c_int>, flag: Out<c_int>,
        status: StatusOut,
    ) {
        any(Patience::Test, checked(count, requests)?, (index, status), |done| flag.set(done))?
    }

    fn MPI_Waitsome(
        count: c_int, requests: Array<Request>, outcount: Out<c_int>, indices: Array<c_int>,
        statuses: Array<CStatus>,
    ) {
        let handles = checked(count, requests)?;
        some(("MPI_Waitsome", Patience::Wait), handles, (outcount, indices), statuses)?
    }

    fn MPI_Testsome(
        count: c_int, requests: Array<Request>, outcount: Out<c_int>, indices: Array<c_int>,
        statuses: Array<CStatus>,
    ) {
        let handles = checked(count, requests)?;
        some(("MPI_Testsome", Patience::Test), handles, (outcount, indices), statuses)?
    }
}
