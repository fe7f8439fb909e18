//! Tests of what only the software device does.

mod capture;
mod datagrams;
mod exits;
mod failures;
mod faults;
mod links;
mod rig;
mod roce;
mod threads;
