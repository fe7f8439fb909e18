//! Why an MPI call failed.
#![forbid(unsafe_code)]

use std::fmt;

use crate::base::Failure;

/// The result of an MPI call.
pub type Result<T> = std::result::Result<T, Error>;

/// The standard's class of an error. Its number is that of the MPICH ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Class {
    /// A buffer is null, or too small for a buffered send.
    Buffer = 1,
    /// A count is negative or does not fit.
    Count = 2,
    /// A datatype cannot be used here.
    Type = 3,
    /// A tag is negative.
    Tag = 4,
    /// A communicator is of the wrong kind.
    Comm = 5,
    /// A rank is outside its group.
    Rank = 6,
    /// A collective's root is outside its group.
    Root = 7,
    /// A group cannot be used here.
    Group = 8,
    /// A reduction is not defined on its datatype.
    Op = 9,
    /// A communicator lacks the topology that the call needs.
    Topology = 10,
    /// A grid's dimensions are wrong.
    Dims = 11,
    /// Some other argument is wrong.
    Arg = 12,
    /// A message was longer than the buffer that received it.
    Truncate = 14,
    /// The launcher, the device or another rank failed.
    Other = 15,
    /// A fault in this library.
    Intern = 16,
    /// A request is in the wrong state.
    Request = 19,
    /// Permission to use a file was denied.
    Access = 20,
    /// The mode for opening a file is wrong.
    Amode = 21,
    /// A file's name is wrong.
    BadFile = 22,
    /// A function of a data representation failed.
    Conversion = 23,
    /// A data representation has that name already.
    DupDatarep = 24,
    /// A file that was to be new exists.
    FileExists = 25,
    /// A file is in use.
    FileInUse = 26,
    /// Reading or writing a file failed in some other way.
    Io = 32,
    /// Memory could not be allocated.
    NoMem = 34,
    /// Ranks gave different values for an argument that must be the same.
    NotSame = 35,
    /// A disk is full.
    NoSpace = 36,
    /// A file does not exist.
    NoSuchFile = 37,
    /// A disk quota is used up.
    Quota = 39,
    /// A file or its file system is read-only.
    ReadOnly = 40,
    /// No data representation has that name.
    UnsupportedDatarep = 43,
    /// The operation is not supported.
    UnsupportedOperation = 44,
    /// A window cannot be used here.
    Win = 45,
    /// An address is not one that was allocated or attached.
    Base = 46,
    /// A window's operation is outside an epoch that allows it.
    RmaSync = 50,
    /// A window's size is wrong.
    Size = 51,
    /// A displacement is wrong.
    Disp = 52,
    /// An assertion is not one that the call takes.
    Assert = 53,
    /// An operation reaches outside its window.
    RmaRange = 55,
    /// Memory cannot be attached to a window.
    RmaAttach = 56,
    /// Memory cannot be shared.
    RmaShared = 57,
    /// A window is of the wrong kind.
    RmaFlavor = 58,
}

/// A failed MPI call: its [`Class`], and a message that names the cause.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<(Class, String)>);

impl Error {
    /// An error of `class`.
    #[cold]
    pub fn new(class: Class, message: impl Into<String>) -> Self {
        Self(Box::new((class, message.into())))
    }

    /// The standard's class for this error.
    pub fn class(&self) -> Class {
        self.0.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({:?})", self.class())
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<Failure> for Error {
    #[cold]
    fn from(error: Failure) -> Self {
        let class = match error {
            Failure::Memory(_) => Class::NoMem,
            _ => Class::Other,
        };
        Self::new(class, error.to_string())
    }
}

impl From<settings::Error> for Error {
    fn from(error: settings::Error) -> Self {
        Self::new(Class::Other, error.to_string())
    }
}
