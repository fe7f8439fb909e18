//! libibverbs and librdmacm on the software device.
//!
//! `cargo xtask dist` links this archive with the files in `link/` into one shared library that
//! answers to both names. Work requests and completions pass through untouched. What this crate
//! adds is what those libraries add to a driver: C objects, return conventions, blocking waits,
//! event acknowledgement, and the connection manager's conveniences.
//!
//! Every entry point relies on its manual page's contract: each pointer is null or valid, and no
//! object is used after it is destroyed. `call::Arg` carries that promise inwards.

mod call;
mod cm;
mod ibv;
mod instance;
mod unsupported;
mod wait;
