//! Models of RDMA cards, which Farside's software device can act as.
//!
//! A [`Card`] is data: limits, features, habits and costs, read from a TOML file or one of the five
//! that are built in. A [`Model`] applies one to an open device. `docs/cards.md` describes both.
//!
//! ```
//! let card = cards::Card::load("e810-iwarp")?;
//! assert_eq!(card.limits.max_sge, 13);
//! # Ok::<(), cards::Error>(())
//! ```
//!
//! **This crate is internal.** Any release may change it. Programs choose a card with `FARSIDE_CARD`.

mod card;
mod costs;
mod file;
mod model;
mod rounding;
mod validate;

pub use card::{
    Atomics, Behaviour, Card, ConnectionManager, Fabric, Features, Limits, Memlock, Port,
};
pub use costs::{Costs, Range, Verb};
pub use file::{Error, FORMAT, built_in_names};
pub use model::{Model, TransportRules, lid_of, port_gid_of};
pub use rounding::{QueueSizes, Rounding};
