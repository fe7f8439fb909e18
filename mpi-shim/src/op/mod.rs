//! Reduction operations, and applying them to the memory that a datatype describes.

mod builtin;
mod kernel;
#[cfg(test)]
mod tests;

use std::mem::MaybeUninit;
use std::sync::Arc;

pub use builtin::Builtin;
pub use kernel::Kernel;

use crate::datatype::{Basic, Buffer, Datatype, Layout};
use crate::error::Result;

/// Data with gaps is reduced through buffers of this size on the stack.
const STAGE_BYTES: usize = 4096;

impl Builtin {
    /// Combines the `len` bytes at `packed` into the stream of the array at `base`, from `skip` on.
    ///
    /// # Safety
    /// Both are valid memory, and `skip` and `len` are whole elements.
    pub unsafe fn accumulate(
        self,
        element: Basic,
        packed: *const u8,
        len: usize,
        layout: &Layout,
        base: *mut u8,
        skip: usize,
    ) -> Result<()> {
        let (kernel, size) = (self.kernel(element)?, element.size());
        let mut stage = MaybeUninit::<[u8; STAGE_BYTES]>::uninit();
        let stage = stage.as_mut_ptr().cast();
        for (done, len) in stages(len, size) {
            // SAFETY: the piece fits the stage, and the caller vouches for the rest.
            unsafe {
                layout.pack(base, skip + done, stage, len);
                kernel(packed.add(done), stage, len / size);
                layout.unpack(base, skip + done, stage, len);
            }
        }
        Ok(())
    }
}

/// The start and length of each piece of `len` bytes, in whole elements that fit a stage.
fn stages(len: usize, element: usize) -> impl Iterator<Item = (usize, usize)> {
    let step = STAGE_BYTES / element * element;
    (0..len)
        .step_by(step)
        .map(move |start| (start, step.min(len - start)))
}

/// A function that computes `inout = input op inout` on so many items of a datatype.
type Function = dyn Fn(*const u8, *mut u8, usize, &Datatype) + Send + Sync;

/// An operation of the program's.
#[derive(Clone)]
pub struct UserOp {
    commutes: bool,
    function: Arc<Function>,
}

/// A reduction operation.
#[derive(Clone)]
pub enum Op {
    /// One of the standard's.
    Builtin(Builtin),
    /// One of the program's.
    User(UserOp),
}

impl Op {
    /// An operation whose `function` gets an input, an input and output, a count and a datatype.
    pub fn user(
        commutes: bool,
        function: impl Fn(*const u8, *mut u8, usize, &Datatype) + Send + Sync + 'static,
    ) -> Self {
        let function = Arc::new(function);
        Self::User(UserOp { commutes, function })
    }

    /// Whether its operands may be swapped.
    #[inline]
    pub fn commutes(&self) -> bool {
        match self {
            Self::Builtin(builtin) => !matches!(builtin, Builtin::Replace | Builtin::NoOp),
            Self::User(user) => user.commutes,
        }
    }

    /// Computes `inout = input op inout`.
    ///
    /// # Safety
    /// `input` is the address of a readable buffer of the same form.
    pub unsafe fn reduce_local(&self, input: *const u8, inout: Buffer) -> Result<()> {
        let (datatype, bytes) = (inout.datatype(), inout.bytes());
        let builtin = match self {
            Self::Builtin(builtin) => *builtin,
            Self::User(user) => {
                (user.function)(input, inout.address(), inout.count(), datatype);
                return Ok(());
            }
        };
        if datatype.size() == 0 {
            return Ok(());
        }
        let mixed = || builtin.undefined("a datatype of several predefined ones");
        let element = datatype.basic().ok_or_else(mixed)?;
        if let Some(first) = inout.contiguous() {
            let input = input.wrapping_offset(datatype.true_lower_bound());
            // SAFETY: both buffers are one run of whole elements.
            unsafe { builtin.kernel(element)?(input, first.as_ptr(), bytes / element.size()) };
            return Ok(());
        }
        let mut stage = MaybeUninit::<[u8; STAGE_BYTES]>::uninit();
        let (stage, layout) = (stage.as_mut_ptr().cast(), datatype.layout());
        // SAFETY: each piece fits the stage, and is whole elements of both buffers.
        stages(bytes, element.size()).try_for_each(|(skip, len)| unsafe {
            layout.pack(input, skip, stage, len);
            builtin.accumulate(element, stage, len, layout, inout.address(), skip)
        })
    }
}
