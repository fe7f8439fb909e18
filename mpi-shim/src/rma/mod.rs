//! One-sided communication and active messages. `docs/one-sided.md` describes the schemes.
//!
//! Each file imports only from those in its own row, to its right, and in the rows below.
//!
//! | Files | Job |
//! |---|---|
//! | `create`, `transfer`, `active_target`, `passive_target`, `active` | MPI's calls |
//! | `publish`, `host_parts`, `window`, `epoch`, `service`, `dispatcher` | The state of a window, and of a process |
//! | `route`, `paths` | The scheme for each operation on one target, and the devices for a window |
//! | `scheme` | One file for each value of `FARSIDE_RMA` |
//! | `protocol` | Operations as messages: the origin's side, and the target's |
//! | `segment`, `attachments`, `lock`, `atomics`, `accumulate` | What is done to window memory |
//! | `allocator`, `shared_memory`, `span`, `shape`, `hints` | Memory, and descriptions of it |

mod accumulate;
mod active;
mod active_target;
mod allocator;
mod atomics;
mod attachments;
mod create;
mod dispatcher;
mod epoch;
mod hints;
mod host_parts;
mod lock;
mod passive_target;
mod paths;
mod protocol;
mod publish;
mod route;
mod scheme;
mod segment;
mod service;
mod shape;
mod shared_memory;
mod span;
#[cfg(test)]
mod tests;
mod transfer;
mod window;

pub use active::Endpoint;
pub use dispatcher::{Delivery, Handler};
pub use epoch::Assertions;
pub use hints::Hints;
pub use lock::Lock;
pub use service::{RmaComm, Service};
pub use transfer::Target;
pub use window::{Flavor, Part, Window};
