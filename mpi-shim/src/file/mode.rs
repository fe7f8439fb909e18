//! The modes in which a file is opened, and what each allows.
#![forbid(unsafe_code)]

use crate::error::{Class, Error, Result};

/// Which way data moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the file to memory.
    Read,
    /// From memory to the file.
    Write,
}

impl Direction {
    pub(super) fn verb(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
        }
    }
}

bitflags::bitflags! {
    /// The `amode` of `MPI_File_open`. The numbers are those of the MPICH ABI.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Mode: i32 {
        /// `MPI_MODE_CREATE`
        const CREATE = 1;
        /// `MPI_MODE_RDONLY`
        const READ_ONLY = 2;
        /// `MPI_MODE_WRONLY`
        const WRITE_ONLY = 4;
        /// `MPI_MODE_RDWR`
        const READ_WRITE = 8;
        /// `MPI_MODE_DELETE_ON_CLOSE`
        const DELETE_ON_CLOSE = 16;
        /// `MPI_MODE_UNIQUE_OPEN`
        const UNIQUE_OPEN = 32;
        /// `MPI_MODE_EXCL`
        const EXCLUSIVE = 64;
        /// `MPI_MODE_APPEND`
        const APPEND = 128;
        /// `MPI_MODE_SEQUENTIAL`
        const SEQUENTIAL = 256;
    }
}

impl Mode {
    /// Fails unless the standard allows this combination.
    pub(super) fn check(self) -> Result<()> {
        let access = self & (Self::READ_ONLY | Self::WRITE_ONLY | Self::READ_WRITE);
        let problem = if !Self::all().contains(self) {
            "has bits that are no MPI_MODE of a file"
        } else if access.bits().count_ones() != 1 {
            "needs exactly one of MPI_MODE_RDONLY, MPI_MODE_WRONLY and MPI_MODE_RDWR"
        } else if access == Self::READ_ONLY && self.intersects(Self::CREATE | Self::EXCLUSIVE) {
            "cannot have MPI_MODE_CREATE or MPI_MODE_EXCL with MPI_MODE_RDONLY"
        } else if self.contains(Self::READ_WRITE | Self::SEQUENTIAL) {
            "cannot have MPI_MODE_SEQUENTIAL with MPI_MODE_RDWR"
        } else {
            return Ok(());
        };
        let message = format!("the mode {:#x} {problem}", self.bits());
        Err(Error::new(Class::Amode, message))
    }

    /// Fails unless data may move in `direction`.
    pub(super) fn allow(self, direction: Direction) -> Result<()> {
        let (forbidding, class, name) = match direction {
            Direction::Read => (Self::WRITE_ONLY, Class::Access, "MPI_MODE_WRONLY"),
            Direction::Write => (Self::READ_ONLY, Class::ReadOnly, "MPI_MODE_RDONLY"),
        };
        match self.contains(forbidding) {
            true => Err(Error::new(class, format!("the file is open with {name}"))),
            false => Ok(()),
        }
    }

    /// Fails if only the shared pointer may be used, and only forwards.
    pub(super) fn allow_random_access(self) -> Result<()> {
        let message = "the file is open with MPI_MODE_SEQUENTIAL";
        match self.contains(Self::SEQUENTIAL) {
            true => Err(Error::new(Class::UnsupportedOperation, message)),
            false => Ok(()),
        }
    }
}
