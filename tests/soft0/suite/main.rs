//! Tests of what only the software device does.

mod failures;
mod links;
mod rig;
