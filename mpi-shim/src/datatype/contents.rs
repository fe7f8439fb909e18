//! The constructor and arguments that a datatype was made from.
#![forbid(unsafe_code)]

use std::fmt::Display;

/// The constructor that made a datatype. The numbers are those of the MPICH ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Combiner {
    Named = 1,
    Duplicate = 2,
    Contiguous = 3,
    Vector = 4,
    Hvector = 6,
    Indexed = 7,
    Hindexed = 9,
    IndexedBlock = 10,
    Struct = 12,
    Subarray = 13,
    Darray = 14,
    F90Real = 15,
    F90Complex = 16,
    F90Integer = 17,
    Resized = 18,
    HindexedBlock = 19,
}

/// How a datatype was made, in the order of `MPI_Type_get_contents`.
#[derive(Clone, Debug)]
pub struct Contents<Datatype> {
    /// The constructor.
    pub combiner: Combiner,
    /// Its arguments that are `int`.
    pub integers: Vec<i32>,
    /// Those that are `MPI_Aint`.
    pub addresses: Vec<isize>,
    /// Those that are `MPI_Count`, which only the `_c` constructors have.
    pub large_counts: Vec<i64>,
    /// Those that are datatypes.
    pub datatypes: Vec<Datatype>,
}

impl<Datatype: Clone> Contents<Datatype> {
    pub(super) fn new(combiner: Combiner, datatypes: &[Datatype]) -> Self {
        Self {
            combiner,
            integers: Vec::new(),
            addresses: Vec::new(),
            large_counts: Vec::new(),
            datatypes: datatypes.into(),
        }
    }

    /// Adds the next arguments, to the list for their type.
    pub(super) fn with<N: Recorded>(mut self, arguments: &[N]) -> Self {
        N::list(&mut self).extend(arguments);
        self
    }
}

/// A type of argument that [`Contents`] has a list for.
pub trait Recorded: Copy + Display {
    /// Its list.
    fn list<T>(contents: &mut Contents<T>) -> &mut Vec<Self>;

    /// The value. Addresses have 64 bits, so it fits.
    fn get(self) -> isize;
}

macro_rules! recorded {
    ($($type:ty: $list:ident),*) => {$(
        impl Recorded for $type {
            fn list<T>(contents: &mut Contents<T>) -> &mut Vec<Self> {
                &mut contents.$list
            }

            fn get(self) -> isize {
                self as isize
            }
        }
    )*};
}

recorded!(i32: integers, isize: addresses, i64: large_counts);

/// A constructor's number of items: `int` or `MPI_Count`.
pub trait Count: Recorded + TryFrom<usize> {}

impl Count for i32 {}
impl Count for i64 {}

/// A constructor's number of bytes: `MPI_Aint` or `MPI_Count`.
pub trait Bytes: Recorded {}

impl Bytes for isize {}
impl Bytes for i64 {}
