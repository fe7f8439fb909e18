//! libibverbs and librdmacm on the software device.
//!
//! `cargo xtask dist` links this archive with the files in `link/` into one shared library that
//! answers to both names. Work requests and completions pass through untouched. What this crate
//! adds is what those libraries add to a driver: C objects, return conventions, blocking waits,
//! event acknowledgement, and the connection manager's conveniences.
//!
//! Each layer imports only from those after it:
//!
//! | Module | Holds |
//! |---|---|
//! | `cm` | librdmacm: ids, event channels and events |
//! | `device` | The device list, and opening a context with its table of inlined calls |
//! | `device_files` | What the library in `preload/` shows under `/sys` and `/dev` |
//! | `unsupported` | The calls that only fail |
//! | `ibv` | One file for each verbs object, with its entry points |
//! | `object`, `context` | What those objects have in common, and the context that owns them |
//! | `wait` | Sleeping for events and their acknowledgement |
//! | `instance` | The process's device |
//! | `call` | Pointer arguments, panics and return conventions |
//!
//! Posting and polling take no lock here but that of an `ibv_wr_*` or `ibv_start_poll` section, which
//! is its queue's. A completion event takes its channel's and its queue's.
//!
//! Every entry point relies on its manual page's contract: each pointer is null or valid, and no
//! object is used after it is destroyed. `call::Arg` carries that promise inwards.

mod call;
mod cm;
mod context;
mod device;
mod device_files;
mod ibv;
mod instance;
mod object;
mod unsupported;
mod wait;

#[global_allocator]
static ALLOCATOR: soft_rdma::GuardedAllocator = soft_rdma::GuardedAllocator;
