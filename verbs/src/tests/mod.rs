//! Tests against a scripted driver, which has the faults that the software device lacks.

mod mock;
mod quirks;
