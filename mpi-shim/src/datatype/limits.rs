//! How large and how deep a datatype may be.
#![forbid(unsafe_code)]

use crate::error::{Class, Error};

/// How deeply datatypes may nest, which bounds every recursion over one.
pub(super) const MAX_DEPTH: usize = 1000;

pub(super) fn too_large() -> Error {
    Error::new(
        Class::Arg,
        "the datatype would not fit in the address space",
    )
}

pub(super) fn too_deep() -> Error {
    Error::new(
        Class::Type,
        format!("datatypes can nest at most {MAX_DEPTH} deep"),
    )
}
