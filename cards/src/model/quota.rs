//! Shares a card's queue pairs among the processes of a host.
//!
//! Each queue pair holds a lock on one byte of a range of `/dev/full`, whose offsets mean nothing
//! else. That needs no daemon and no file of its own, and the kernel drops a process's locks however
//! it ends.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::AsRawFd;

use provider::{Error, Result};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::exhausted;
use crate::Card;
use crate::validate::MOST_QPS;

const PATH: &str = "/dev/full";

pub struct Quota {
    file: File,
    /// Where the card's range starts, and its length.
    start: i64,
    len: u32,
    /// A lock does not keep its own holder out.
    held: FxHashSet<u32>,
    /// Where the search goes on. It starts at random, so that an instance's locks adjoin and merge.
    next: u32,
}

impl Quota {
    pub fn open(card: &Card, host: u64) -> Result<Self> {
        // The copy's number is above those of the standard streams, which may be closed.
        let file = File::options().write(true).open(PATH);
        let file = file.and_then(|file| file.try_clone());
        // SAFETY: the call touches no memory.
        let user = unsafe { libc::geteuid() };
        let range = FxBuildHasher.hash_one((card.to_toml(), host, user)) >> 26;
        let len = card.limits.max_qp;
        Ok(Self {
            file: file.map_err(cannot_count)?,
            start: range as i64 * i64::from(MOST_QPS),
            len,
            held: FxHashSet::default(),
            next: RandomState::new().hash_one(()) as u32 % len,
        })
    }

    /// Takes a free place, or fails with `ENOMEM`.
    pub fn take(&mut self) -> Result<u32> {
        let mut passed = 0;
        while passed < self.len {
            let place = self.next;
            let occupied = match self.held.contains(&place) {
                true => 1,
                false => self.try_lock(place).map_err(cannot_count)?,
            };
            self.next = (place + occupied.max(1)) % self.len;
            if occupied == 0 {
                self.held.insert(place);
                return Ok(place);
            }
            passed += occupied;
        }
        let limit = "max_qp, which the processes of a host share";
        Err(exhausted("queue pairs", limit, self.len))
    }

    pub fn release(&mut self, place: u32) {
        match self.control(libc::F_OFD_SETLK, libc::F_UNLCK, place) {
            Ok(_) => _ = self.held.remove(&place),
            Err(error) => log::warn!("{}", cannot_count(error)),
        }
    }

    /// Locks `place` and returns 0, or else returns how many places from it on another holds.
    fn try_lock(&self, place: u32) -> io::Result<u32> {
        loop {
            match self.control(libc::F_OFD_SETLK, libc::F_WRLCK, place) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                locked => return locked.map(|_| 0),
            }
            let other = self.control(libc::F_OFD_GETLK, libc::F_WRLCK, place)?;
            if other.l_type != libc::F_UNLCK as _ {
                let run = other.l_start + other.l_len - self.start - i64::from(place);
                return Ok(run.clamp(1, (self.len - place).into()) as u32);
            }
        }
    }

    fn control(&self, command: i32, kind: i32, place: u32) -> io::Result<libc::flock> {
        // SAFETY: the struct holds only integers.
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        (lock.l_type, lock.l_start, lock.l_len) = (kind as _, self.start + i64::from(place), 1);
        // SAFETY: the call touches only the struct.
        match unsafe { libc::fcntl(self.file.as_raw_fd(), command, &mut lock) } {
            0 => Ok(lock),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

fn cannot_count(cause: io::Error) -> Error {
    let what = format!("cannot count the card's queue pairs by locks on {PATH}");
    Error::os(what, cause)
}
