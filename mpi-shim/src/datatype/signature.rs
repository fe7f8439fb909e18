//! The sequence of predefined elements in a datatype, which repeats from item to item.
#![forbid(unsafe_code)]

use std::sync::Arc;

use super::basic::{Basic, Form, external_size};

/// The length of one period of a signature, in each unit that it is measured in.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Period {
    pub bytes: usize,
    pub elements: usize,
    /// Its bytes in `external32`.
    pub external: usize,
}

#[derive(Clone, Debug)]
pub(super) enum Signature {
    /// Never a pair or a marker.
    Element(Basic),
    /// Each part, so many periods of it. None is empty.
    Parts(Period, Arc<[(usize, Signature)]>),
}

impl Signature {
    pub fn of(basic: Basic) -> Self {
        match basic.form() {
            Form::Marker => Self::joined([]),
            Form::Pair(value, location) => {
                let parts = [value, location].map(|part| (part.size(), Self::Element(part)));
                Self::joined(parts)
            }
            _ => Self::Element(basic),
        }
    }

    /// So many bytes of each part, one after another. Their sum fits in an `isize`.
    pub fn joined(parts: impl IntoIterator<Item = (usize, Self)>) -> Self {
        let mut period = Period::default();
        let parts = parts.into_iter().filter(|(bytes, _)| *bytes > 0);
        let parts = parts.map(|(bytes, part)| {
            let (inner, repeats) = (part.period(), bytes / part.period().bytes);
            period.bytes += bytes;
            period.elements += repeats * inner.elements;
            period.external += repeats * inner.external;
            (repeats, part)
        });
        let parts: Arc<[_]> = parts.collect();
        match &*parts {
            [(_, only)] => only.clone(),
            _ => Self::Parts(period, parts),
        }
    }

    pub fn period(&self) -> Period {
        match *self {
            Self::Element(basic) => Period {
                bytes: basic.size(),
                elements: 1,
                external: external_size(basic),
            },
            Self::Parts(period, _) => period,
        }
    }

    /// Turns a length in one unit into another. `None` if it ends inside an element.
    pub fn convert(
        &self,
        amount: usize,
        from: fn(Period) -> usize,
        to: fn(Period) -> usize,
    ) -> Option<usize> {
        let period = self.period();
        let Some(whole) = amount.checked_div(from(period)) else {
            return (amount == 0).then_some(0);
        };
        let (mut converted, mut left) = (whole.saturating_mul(to(period)), amount % from(period));
        if let Self::Parts(_, parts) = self {
            for (repeats, part) in parts.iter() {
                let taken = left.min(repeats * from(part.period()));
                if taken == 0 {
                    break;
                }
                converted = converted.saturating_add(part.convert(taken, from, to)?);
                left -= taken;
            }
        }
        (left == 0).then_some(converted)
    }

    /// Shows `visit` each series of like elements in `bytes`, which are whole periods.
    pub fn series(&self, bytes: usize, visit: &mut impl FnMut(Basic, usize)) {
        let periods = bytes.checked_div(self.period().bytes).unwrap_or(0);
        match self {
            Self::Element(basic) => visit(*basic, periods),
            Self::Parts(_, parts) => {
                for (repeats, part) in (0..periods).flat_map(|_| parts.iter()) {
                    part.series(repeats * part.period().bytes, visit);
                }
            }
        }
    }
}
