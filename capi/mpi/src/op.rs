//! Reduction operations.

use std::sync::Arc;

use raw::{Builtin, Datatype};

use crate::datatype::TypeHandle;
use crate::environment::Starting;
use crate::extra_state::{Destructor, ExtraState};
use crate::hold::Hold;
use crate::prelude::*;

type UserFunction<Count> = unsafe extern "C" fn(*const u8, *mut u8, *mut Count, *mut c_int);
type StatefulFunction = unsafe extern "C" fn(*const u8, *mut u8, i64, c_int, Pointer);

/// So many items of the datatype `handle`, which are `extent` bytes apart.
#[derive(Clone, Copy)]
pub struct Items {
    count: usize,
    extent: isize,
    handle: c_int,
}

/// A function of the program's, in the form that it was given in.
pub trait Callback: Send + Sync {
    /// Computes `inout = input op inout`.
    ///
    /// # Safety
    /// Both buffers hold the `items`.
    unsafe fn call(&self, input: *const u8, inout: *mut u8, items: Items);
}

/// It is called several times if an `N` cannot hold the count.
impl<N: Integer> Callback for Function<UserFunction<N>> {
    unsafe fn call(&self, input: *const u8, inout: *mut u8, items: Items) {
        for first in (0..items.count).step_by(N::MAX.wide() as usize) {
            let offset = first.cast_signed() * items.extent;
            let (input, inout) = (input.wrapping_offset(offset), inout.wrapping_offset(offset));
            let mut length = (items.count - first).try_into().unwrap_or(N::MAX);
            // SAFETY: the program gave the function for such buffers, and the piece is within them.
            unsafe { self.0(input, inout, &mut length, &mut { items.handle }) };
        }
    }
}

struct Stateful(StatefulFunction, ExtraState);

impl Callback for Stateful {
    unsafe fn call(&self, input: *const u8, inout: *mut u8, items: Items) {
        if items.count > 0 {
            // SAFETY: the program gave the function for such buffers, and for this state.
            unsafe { self.0(input, inout, items.count as i64, items.handle, self.1.get()) }
        }
    }
}

pub enum Operation {
    Builtin(Builtin),
    User {
        /// Shared with the reductions in progress, which may outlive the handle.
        callback: Arc<dyn Callback>,
        commutes: bool,
    },
}

pub type Op = Ref<Operation>;

object!(Operation, MPI_OP_NULL, MPI_ERR_OP, "operation");
c_types! {
    Operation = "MPI_Op";
    Function<UserFunction<c_int>> = "MPI_User_function *";
    Function<UserFunction<i64>> = "MPI_User_function_c *";
}

pub fn predefine(starting: &Starting) {
    for handle in MPI_MAX..=MPI_NO_OP {
        let builtin = Builtin::from_code(handle as u8).expect("the low byte is the code");
        Handle::predefine(handle, Operation::Builtin(builtin), starting);
    }
}

impl Operation {
    /// The operation, for a call that takes only predefined ones.
    pub fn builtin(&self) -> Result<Builtin> {
        match *self {
            Self::Builtin(builtin) => Ok(builtin),
            Self::User { .. } => Err(Error::new(
                MPI_ERR_OP,
                "the operation must be a predefined one",
            )),
        }
    }

    /// The operation on `datatype`, whose handle a function of the program's expects.
    #[inline(always)]
    pub fn on(&self, datatype: TypeHandle) -> Result<raw::Op> {
        match *self {
            // Only empty buffers have no type, and any operation does for those.
            _ if datatype.is_null() => Ok(raw::Op::Builtin(Builtin::Sum)),
            Self::Builtin(builtin) => Ok(raw::Op::Builtin(builtin)),
            Self::User {
                ref callback,
                commutes,
            } => Self::bind(callback, commutes, datatype),
        }
    }

    #[inline(never)]
    fn bind(callback: &Arc<dyn Callback>, commutes: bool, datatype: TypeHandle) -> Result<raw::Op> {
        let (callback, hold) = (Arc::clone(callback), Hold::new(datatype.get()?));
        let function = move |input, inout, count, datatype: &Datatype| {
            let items = Items {
                count,
                extent: datatype.extent(),
                handle: hold.handle(),
            };
            // SAFETY: an operation is given two buffers of `count` items of the datatype.
            unsafe { callback.call(input, inout, items) }
        };
        Ok(raw::Op::user(commutes, function))
    }

    fn user(callback: impl Callback + 'static, commutes: bool) -> Self {
        let callback = Arc::new(callback);
        Self::User { callback, commutes }
    }
}

entry! {
    #[large_count]
    fn MPI_Op_create(function: Function<UserFunction<Count>>, commutes: bool, op: New<Operation>) {
        op.create(Operation::user(function, commutes))?;
    }

    #[undeclared]
    fn MPIX_Op_create_x(
        function: Function<StatefulFunction>, destructor: Destructor, commutes: bool,
        state: Pointer, op: New<Operation>,
    ) {
        let callback = Stateful(function.0, ExtraState::new(state, destructor));
        op.create(Operation::user(callback, commutes))?;
    }

    fn MPI_Op_free(op: Freed<Operation>) { op.free()?; }

    fn MPI_Op_commutative(op: Op, flag: Out<c_int>) {
        flag.set(match *op {
            Operation::Builtin(builtin) => raw::Op::Builtin(builtin).commutes(),
            Operation::User { commutes, .. } => commutes,
        })
    }

    #[large_count]
    unsafe fn MPI_Reduce_local(
        input: ConstPointer, inout: Pointer, count: Count, datatype: TypeHandle, op: Op,
    ) {
        let input = datatype.buffer(input, count)?.address();
        op.on(datatype)?.reduce_local(input, datatype.buffer(inout, count)?)?
    }
}
