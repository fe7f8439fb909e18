//! Applying a reduction to packed bytes.

use super::chunk::Chunk;
use crate::datatype::{Buffer, Datatype, Items};
use crate::error::{Class, Error, Result};
use crate::op::{Builtin, Kernel, Op};
use crate::staging::Staging;

/// An operation, bound to a datatype.
#[derive(Clone)]
pub(super) enum Reducer {
    Kernel {
        kernel: Kernel,
        unit: usize,
    },
    /// The application's function, which expects the datatype's own layout.
    User {
        op: Op,
        datatype: Datatype,
    },
}

impl Reducer {
    /// That of a collective that reduces nothing.
    pub const NONE: Self = Self::Kernel {
        kernel: |_, _, _| {},
        unit: 1,
    };

    #[inline(always)]
    pub fn new(op: &Op, datatype: &Datatype) -> Result<Self> {
        match (op, datatype.basic()) {
            _ if datatype.size() == 0 => Ok(Self::NONE),
            (Op::User(_), _) => Ok(Self::User {
                op: op.clone(),
                datatype: datatype.clone(),
            }),
            (Op::Builtin(op @ (Builtin::Replace | Builtin::NoOp)), _) => {
                Err(refusal(*op, "is only for one-sided calls"))
            }
            (Op::Builtin(op), None) => Err(refusal(
                *op,
                "is not defined on a datatype of several predefined ones",
            )),
            (Op::Builtin(op), Some(element)) => Ok(Self::Kernel {
                kernel: op.kernel(element)?,
                unit: element.size(),
            }),
        }
    }

    /// The bytes that cannot be cut apart.
    #[inline]
    pub fn unit(&self) -> usize {
        match self {
            Self::Kernel { unit, .. } => *unit,
            Self::User { datatype, .. } => datatype.size(),
        }
    }

    #[inline]
    pub fn commutes(&self) -> bool {
        match self {
            Self::Kernel { .. } => true,
            Self::User { op, .. } => op.commutes(),
        }
    }

    /// Computes `inout = input op inout`.
    #[inline]
    pub fn apply(&self, input: Chunk, inout: Chunk) -> Result<()> {
        let count = input.len().min(inout.len()) / self.unit();
        match self {
            // SAFETY: both chunks hold that many elements.
            Self::Kernel { kernel, .. } => unsafe { kernel(input.start(), inout.start(), count) },
            Self::User { .. } if count == 0 => {}
            Self::User { op, datatype } => apply_user(op, datatype, input, inout, count)?,
        }
        Ok(())
    }
}

#[cold]
fn refusal(op: Builtin, reason: &str) -> Error {
    Error::new(Class::Op, format!("{} {reason}", op.name()))
}

fn apply_user(
    op: &Op,
    datatype: &Datatype,
    input: Chunk,
    inout: Chunk,
    count: usize,
) -> Result<()> {
    // SAFETY: each address that it is given has `count` items, until this function returns.
    let items = |address| unsafe { Buffer::unchecked(address, count, datatype) };
    let is_dense = datatype.extent() == datatype.size() as isize;
    if is_dense && (Items { count, datatype }).contiguous() == Some(0) {
        // SAFETY: the packed form is the datatype's own.
        return unsafe { op.reduce_local(input.start(), items(inout.start())) };
    }
    // The margins keep addresses aligned, and let the function copy a whole padded struct.
    const MARGIN: usize = Staging::ALIGN;
    let (layout, len) = (datatype.layout(), count * datatype.size());
    let bounds = layout.span(count);
    let unpack = |packed: Chunk| {
        let room = Staging::new(bounds.len().saturating_add(3 * MARGIN))?;
        let first_line = bounds.start & !(MARGIN as isize - 1);
        let base = room
            .bytes()
            .as_ptr()
            .wrapping_add(MARGIN)
            .wrapping_offset(first_line.wrapping_neg());
        // SAFETY: from `base`, the bounds of the items lie within the room.
        unsafe { layout.unpack(base, 0, packed.start(), len) };
        Result::Ok((base, room))
    };
    let ((input, _input_room), (result, _result_room)) = (unpack(input)?, unpack(inout)?);
    // SAFETY: both rooms hold `count` items, and `inout` their packed form.
    unsafe {
        op.reduce_local(input, items(result))?;
        layout.pack(result, 0, inout.start(), len);
    }
    Ok(())
}
