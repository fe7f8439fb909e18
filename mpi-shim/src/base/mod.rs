//! What every layer of the engine uses, and that knows nothing of devices.

mod lent;

pub use lent::{Lent, LentMut};
