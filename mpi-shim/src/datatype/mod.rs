//! Datatypes: what the bytes of a message are, and where they lie in memory.
//!
//! A datatype has a `shape` (its bounds, and a `piece` that places its data), a `layout` that
//! copies that data, a `signature` that lists its elements, and the recipe that it was made from.

mod arrays;
mod basic;
mod buffer;
mod constructors;
mod contents;
mod definition;
mod external;
mod layout;
mod limits;
mod order;
mod piece;
mod rebuild;
mod shape;
mod signature;
mod stored;
#[cfg(test)]
mod tests;

pub use basic::{Basic, TypeClass};
pub(crate) use basic::{Form, Number};
pub use buffer::Buffer;
pub(crate) use buffer::{HeldBuffer, Items};
pub use contents::{Combiner, Contents};
pub use definition::Datatype;
pub use layout::Layout;
pub(crate) use layout::Runs;
