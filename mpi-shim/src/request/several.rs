//! Waiting for and testing lists of requests.
//!
//! Each call finds what is complete under the engine's lock, and then reports it outside the lock,
//! since reporting may unpack data or run the application's code. A wait for all ends contiguous
//! requests, which need neither, while it waits for the rest.

use super::{Request, State};
use crate::comm::Process;
use crate::engine::Core;
use crate::error::Result;
use crate::types::Status;

/// A list of requests, some of which may be null.
pub trait Requests {
    /// The length of the list.
    fn count(&self) -> usize;
    /// The request at `index`, unless it is null.
    fn get(&mut self, index: usize) -> Option<&mut Request>;
    /// Is told how the request at `index`, which is now inactive, ended.
    fn completed(&mut self, index: usize, status: Status, outcome: Result<()>);

    /// As `completed`, for a request that was null, or was contiguous and has succeeded. It runs under
    /// the engine's lock.
    #[inline(always)]
    fn succeeded(&mut self, index: usize, status: Status) {
        self.completed(index, status, Ok(()));
    }
}

/// What a call that completes any or some of a list found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// Every request was null or inactive.
    NoneActive,
    /// This many completed; a test may find 0.
    Completed(usize),
}

impl Process {
    /// `MPI_Waitall`. Null and inactive requests are reported too, with an empty status.
    #[inline]
    pub fn wait_all(&self, list: &mut impl Requests) -> Result<()> {
        let mut first_left = 0;
        self.engine()
            .wait_until(|core| end_plain(list, &mut first_left, core))?;
        if first_left < list.count() {
            let mut next = first_left;
            self.engine()
                .wait_until(|core| check_all(list, &mut next, core))?;
            (first_left..list.count()).for_each(|index| self.report(list, index));
        }
        Ok(())
    }

    /// `MPI_Testall`: as [`Process::wait_all`] if that would not wait, and else reports nothing.
    #[inline]
    pub fn test_all(&self, list: &mut impl Requests) -> Result<bool> {
        let mut next = 0;
        let are_complete = self
            .engine()
            .poll(|core| check_all(list, &mut next, core))?
            .is_some();
        if are_complete {
            (0..list.count()).for_each(|index| self.report(list, index));
        }
        Ok(are_complete)
    }

    /// `MPI_Waitany`.
    pub fn wait_any(&self, list: &mut impl Requests) -> Result<Found> {
        self.complete_up_to(1, true, list)
    }

    /// `MPI_Testany`.
    pub fn test_any(&self, list: &mut impl Requests) -> Result<Found> {
        self.complete_up_to(1, false, list)
    }

    /// `MPI_Waitsome`.
    pub fn wait_some(&self, list: &mut impl Requests) -> Result<Found> {
        self.complete_up_to(usize::MAX, true, list)
    }

    /// `MPI_Testsome`.
    pub fn test_some(&self, list: &mut impl Requests) -> Result<Found> {
        self.complete_up_to(usize::MAX, false, list)
    }

    fn complete_up_to(&self, most: usize, waits: bool, list: &mut impl Requests) -> Result<Found> {
        let count = list.count();
        let Some(first) = (0..count).find(|&index| active(list, index).is_some()) else {
            return Ok(Found::NoneActive);
        };
        let check = |core: &mut Core| {
            let is_complete = |&index: &usize| active(list, index).is_some_and(|it| it.check(core));
            let mut complete = (first..count).filter(is_complete).take(most);
            let earliest = complete.next()?;
            Some(earliest..=complete.last().unwrap_or(earliest))
        };
        let found = match waits {
            true => Some(self.engine().wait_until(check)?),
            false => self.engine().poll(check)?,
        };
        let mut completed = 0;
        for index in found.into_iter().flatten() {
            if list.get(index).is_some_and(Request::was_found_complete) {
                self.report(list, index);
                completed += 1;
            }
        }
        Ok(Found::Completed(completed))
    }

    #[inline(always)]
    fn report(&self, list: &mut impl Requests, index: usize) {
        let mut status = Status::EMPTY;
        let outcome = list
            .get(index)
            .map_or(Ok(()), |it| it.retire(self, &mut status));
        list.completed(index, status, outcome);
    }
}

impl Request {
    fn was_found_complete(&mut self) -> bool {
        matches!(
            self.current(),
            State::Sending(crate::engine::RequestId::COMPLETE)
                | State::Complete { .. }
                | State::Custom {
                    is_complete: true,
                    ..
                }
        )
    }
}

#[inline]
fn active(list: &mut impl Requests, index: usize) -> Option<&mut Request> {
    list.get(index).filter(|request| request.is_active())
}

/// Moves `next` past complete requests, so that a long wait looks at each only once.
#[inline]
fn check_all(list: &mut impl Requests, next: &mut usize, core: &mut Core) -> Option<()> {
    while *next < list.count() {
        if list.get(*next).is_some_and(|request| !request.check(core)) {
            return None;
        }
        *next += 1;
    }
    Some(())
}

/// Ends requests from `next` on as they succeed, up to the first that needs more than that.
#[inline(always)]
fn end_plain(list: &mut impl Requests, next: &mut usize, core: &mut Core) -> Option<()> {
    for index in *next..list.count() {
        *next = index;
        let Some(request) = list.get(index) else {
            list.succeeded(index, Status::EMPTY);
            continue;
        };
        let status = match request.0 {
            State::Sending(id) => Status::of_send(core.take(id)?),
            State::Receiving { id, source } => {
                let end = core.take(id)?;
                if end.truncated {
                    request.0.settle(Status::of_receive(end, source), true);
                    return Some(());
                }
                Status::of_receive(end, source)
            }
            _ => return Some(()),
        };
        // The state owns nothing, so this spares a call to the drop glue.
        std::mem::forget(std::mem::replace(&mut request.0, State::Inactive));
        list.succeeded(index, status);
    }
    *next = list.count();
    Some(())
}
