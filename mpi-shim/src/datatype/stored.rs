//! Datatypes in a file whose data representation gives elements other sizes than memory does.
#![forbid(unsafe_code)]

use super::basic::{COUNT, Form};
use super::{Basic, Buffer, Datatype};
use crate::error::{Class, Error, Result};

/// Gives the bytes of an element in the file.
type SizeOf<'a> = &'a dyn Fn(Basic) -> Result<usize>;

/// So many elements, and their bytes in memory and in the file.
#[derive(Clone, Copy, Default)]
pub(crate) struct Amount {
    pub elements: usize,
    pub native: usize,
    pub stored: usize,
}

impl Amount {
    /// Adds as many as fit of `count` times `each`, within `limit` stored bytes. Says whether all did.
    fn add(&mut self, each: Self, count: usize, limit: usize) -> bool {
        let fitting = (limit - self.stored).checked_div(each.stored);
        let taken = fitting.map_or(count, |fitting| fitting.min(count));
        self.elements += taken * each.elements;
        self.native += taken * each.native;
        self.stored += taken * each.stored;
        taken == count
    }
}

impl Datatype {
    /// A datatype of bytes, with the size, bounds and layout that this one has in the file.
    /// Displacements that were given in items scale, and those given in bytes do not.
    pub(crate) fn stored(&self, size_of: SizeOf) -> Result<Self> {
        let parts = self.contents().datatypes.iter();
        let parts: Vec<_> = parts.map(|it| it.stored(size_of)).collect::<Result<_>>()?;
        if self.named().is_some_and(|it| it.form() == Form::Marker) {
            Ok(self.clone())
        } else if self.basic().is_some() && parts.is_empty() {
            let size = self.stored_in_item(usize::MAX, size_of)?.stored;
            let too_large =
                |_| Error::new(Class::Conversion, format!("an element has {size} bytes"));
            Self::contiguous(
                i32::try_from(size).map_err(too_large)?,
                Basic::Byte.datatype(),
            )
        } else {
            self.rebuilt_on(&parts)
        }
    }

    /// The first elements of one item that fit in `limit` bytes of the file.
    fn stored_in_item(&self, limit: usize, size_of: SizeOf) -> Result<Amount> {
        let (mut amount, mut sizes, mut goes_on) = (Amount::default(), [None; COUNT], Ok(true));
        self.0.signature.series(self.size(), &mut |element, count| {
            if goes_on == Ok(true) {
                let known = &mut sizes[element as usize];
                goes_on = known.map_or_else(|| size_of(element), Ok).map(|size| {
                    let each = Amount {
                        elements: 1,
                        native: element.size(),
                        stored: *known.insert(size),
                    };
                    amount.add(each, count, limit)
                });
            }
        });
        goes_on.map(|_| amount)
    }
}

impl Buffer<'_> {
    /// Its first elements that fit in `limit` bytes of the file.
    pub(crate) fn stored_within(self, limit: usize, size_of: SizeOf) -> Result<Amount> {
        let (datatype, mut amount) = (self.datatype(), Amount::default());
        let item = datatype.stored_in_item(usize::MAX, size_of)?;
        if !amount.add(item, self.count(), limit) {
            let rest = datatype.stored_in_item(limit - amount.stored, size_of)?;
            amount.add(rest, 1, limit);
        }
        Ok(amount)
    }
}
