//! A buffer that is cut into equal partitions.
#![forbid(unsafe_code)]

use crate::datatype::{Buffer, HeldBuffer};
use crate::error::{Class, Error, Result};

pub(super) struct Partitions {
    buffer: HeldBuffer,
    pub count: usize,
}

impl Partitions {
    pub fn new(buffer: Buffer<'_>, count: usize) -> Result<Self> {
        if !buffer.count().is_multiple_of(count) {
            let message = format!("{} items do not make {count} partitions", buffer.count());
            return Err(Error::new(Class::Count, message));
        }
        let buffer = buffer.hold();
        Ok(Self { buffer, count })
    }

    pub fn all(&self) -> Buffer<'_> {
        self.buffer.get()
    }

    /// The `count` partitions from `first` on.
    pub fn part(&self, first: usize, count: usize) -> Buffer<'_> {
        let items = self.all().count().checked_div(self.count).unwrap_or(0);
        self.all().part(first * items, count * items)
    }

    /// The bytes in one.
    pub fn each(&self) -> usize {
        self.part(0, 1).bytes()
    }
}

/// Checks that `partition` is one of `count`.
pub(super) fn index_of(partition: i32, count: usize) -> Result<usize> {
    let index = usize::try_from(partition).ok().filter(|&it| it < count);
    let missing = || format!("there is no partition {partition} among {count}");
    index.ok_or_else(|| Error::new(Class::Arg, missing()))
}
