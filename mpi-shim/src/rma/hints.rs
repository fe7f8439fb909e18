//! What a program promises about its accumulates.

/// Promises about a window's accumulates, which let them take a faster way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hints {
    /// Whether one rank's accumulates to one place take effect in the order it issued them. They
    /// do by default; turning it off is `accumulate_ordering=none`.
    pub ordered: bool,
    /// Whether accumulates that meet at one place all use the same operation, so that a read
    /// never meets a change. This is `accumulate_ops=same_op`.
    pub same_op: bool,
    /// Whether accumulates of 64-bit integers into this rank's part change few elements each, so
    /// that an atomic operation for each element is best. This is `acc_single_intrinsic=true`.
    pub single_elements: bool,
    /// Whether operations may meet at one place with nothing between them. The standard forbids
    /// that, but a safe program cannot be held to it.
    pub(crate) may_conflict: bool,
}

impl Default for Hints {
    fn default() -> Self {
        Self {
            ordered: true,
            same_op: false,
            single_elements: false,
            may_conflict: false,
        }
    }
}

impl Hints {
    /// Sets [`Hints::ordered`].
    #[must_use]
    pub fn with_ordered(self, ordered: bool) -> Self {
        Self { ordered, ..self }
    }

    /// Sets [`Hints::same_op`].
    #[must_use]
    pub fn with_same_op(self, same_op: bool) -> Self {
        Self { same_op, ..self }
    }

    /// Sets [`Hints::single_elements`].
    #[must_use]
    pub fn with_single_elements(self, single_elements: bool) -> Self {
        Self {
            single_elements,
            ..self
        }
    }
}
