//! Runs the program in the README. The other tests are in `suite`.

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
