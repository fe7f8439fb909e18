//! The levels of thread support.

use crate::prelude::*;

const LEVELS: [ThreadLevel; 4] = [
    ThreadLevel::SINGLE,
    ThreadLevel::new(MPI_THREAD_FUNNELED, "MPI_THREAD_FUNNELED"),
    ThreadLevel::new(MPI_THREAD_SERIALIZED, "MPI_THREAD_SERIALIZED"),
    ThreadLevel::MULTIPLE,
];

#[derive(Clone, Copy, PartialEq)]
pub struct ThreadLevel {
    pub value: c_int,
    pub name: &'static str,
}

impl ThreadLevel {
    pub const SINGLE: Self = Self::new(MPI_THREAD_SINGLE, "MPI_THREAD_SINGLE");
    pub const MULTIPLE: Self = Self::new(MPI_THREAD_MULTIPLE, "MPI_THREAD_MULTIPLE");

    const fn new(value: c_int, name: &'static str) -> Self {
        Self { value, name }
    }

    pub fn from_value(value: c_int) -> Result<Self> {
        let level = LEVELS.into_iter().find(|level| level.value == value);
        level.ok_or_else(|| Error::new(MPI_ERR_ARG, format!("{value} is not a thread level")))
    }

    pub fn from_name(name: &str) -> Result<Self> {
        let level = LEVELS.into_iter().find(|level| level.name == name);
        level.ok_or_else(|| Error::new(MPI_ERR_ARG, format!("{name:?} is not a thread level")))
    }
}
