//! A file's two pointers, as positions in its view.
#![forbid(unsafe_code)]

use std::sync::Mutex;

use super::members::{Members, check_same};
use super::shared_pointer::{Counters, SharedPointer};
use super::view::natural;
use crate::base::locked;
use crate::error::{Class, Error, Result};

/// Where in the view an access begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// At this position.
    At(i64),
    /// At this rank's own pointer.
    Individual,
    /// At the shared pointer. The accesses of a collective call follow each other by rank.
    Shared,
}

/// What a seek counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whence {
    /// The start of the view.
    Start,
    /// The pointer.
    Current,
    /// The end of the file.
    End,
}

pub(super) struct Pointers {
    members: Members,
    individual: Mutex<u64>,
    shared: SharedPointer,
}

impl Pointers {
    pub fn new(members: Members, counters: Counters) -> Self {
        Self {
            shared: SharedPointer::new(counters, members.0.clone()),
            individual: Mutex::default(),
            members,
        }
    }

    /// Sets both. Every rank does so, once it knows that all have come to the same call.
    pub fn reset(&self, position: u64) {
        *locked(&self.individual) = position;
        self.shared.set(position);
    }

    /// The position of an access of `etypes`. Its pointer moves past it.
    pub fn claim(&self, place: Place, etypes: u64, is_collective: bool) -> Result<u64> {
        match place {
            Place::At(position) => natural(position, "offset"),
            Place::Individual => {
                let mut pointer = locked(&self.individual);
                let advanced = pointer.saturating_add(etypes);
                Ok(std::mem::replace(&mut pointer, advanced))
            }
            Place::Shared if is_collective => self.claim_in_order(etypes),
            Place::Shared => self.shared.advance(etypes),
        }
    }

    fn claim_in_order(&self, etypes: u64) -> Result<u64> {
        let all = self.members.gather(Ok([self.shared.added(), etypes]))?;
        let start = self.shared.position(all.iter().map(|it| it[0]));
        let after =
            |ranks: &[[u64; 2]]| ranks.iter().fold(start, |at, it| at.saturating_add(it[1]));
        self.shared.set(after(&all));
        Ok(after(&all[..self.members.0.rank().index()]))
    }

    /// Gives up the last `etypes` that were claimed at the individual pointer.
    pub fn take_back_individual(&self, etypes: u64) {
        let mut pointer = locked(&self.individual);
        *pointer = pointer.saturating_sub(etypes);
    }

    /// Moves the individual pointer. `end` is the end of the file, if `whence` needs that.
    pub fn seek(&self, offset: i64, whence: Whence, end: u64) -> Result<()> {
        let mut pointer = locked(&self.individual);
        *pointer = destination(offset, whence, *pointer, end)?;
        Ok(())
    }

    /// As [`Pointers::seek`], for the shared pointer. All ranks call it.
    pub fn seek_shared(&self, offset: i64, whence: Whence, end: Result<u64>) -> Result<()> {
        let own = end.map(|end| [offset as u64, whence as u64, self.shared.added(), end]);
        let all = self.members.gather(own)?;
        check_same("offset or whence", all.iter().map(|it| &it[..2]))?;
        let current = self.shared.position(all.iter().map(|it| it[2]));
        // The rank that came last has seen every write.
        let end = all.iter().map(|it| it[3]).fold(0, u64::max);
        self.shared.set(destination(offset, whence, current, end)?);
        Ok(())
    }
}

fn destination(offset: i64, whence: Whence, current: u64, end: u64) -> Result<u64> {
    let from = match whence {
        Whence::Start => 0,
        Whence::Current => current,
        Whence::End => end,
    };
    let position = from.checked_add_signed(offset);
    position.filter(|&it| it <= i64::MAX as u64).ok_or_else(|| {
        let message = format!("an offset of {offset} from position {from} is outside the view");
        Error::new(Class::Arg, message)
    })
}
