//! What predicted times rest on.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prediction {
    /// The card's name or file.
    pub card: String,
    pub costs: Vec<Cost>,
    /// What the model leaves out, and what in this program it cannot follow, as sentences.
    pub left_out: Vec<String>,
}

/// One figure of the card's `[costs]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// Such as `latency of send, write`.
    pub name: String,
    /// With its unit.
    pub value: String,
    /// Whether it is neither measured nor published.
    pub assumed: bool,
}
