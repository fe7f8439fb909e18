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

/// A function of the program's, in the form that it was given in.
pub enum Callback {
    Int(UserFunction<c_int>),
    Large(UserFunction<i64>),
    Stateful(StatefulFunction, ExtraState),
}

impl Callback {
    /// Computes `inout = input op inout`, in several calls if the function cannot be told the count.
    ///
    /// # Safety
    /// Both buffers hold `count` items of `datatype`, whose handle is `handle`.
    unsafe fn call(
        &self,
        input: *const u8,
        inout: *mut u8,
        count: usize,
        datatype: &Datatype,
        handle: c_int,
    ) {
        if count == 0 {
            return;
        }
        // SAFETY: the program gave the function for such buffers, and each piece is within them.
        unsafe {
            match self {
                Self::Large(function) => {
                    function(input, inout, &mut (count as i64), &mut { handle })
                }
                Self::Stateful(function, state) => {
                    function(input, inout, count as i64, handle, state.get())
                }
                Self::Int(function) => {
                    for first in (0..count).step_by(c_int::MAX as usize) {
                        let offset = first.cast_signed() * datatype.extent();
                        let (input, inout) =
                            (input.wrapping_offset(offset), inout.wrapping_offset(offset));
                        let mut length = (count - first).try_into().unwrap_or(c_int::MAX);
                        function(input, inout, &mut length, &mut { handle });
                    }
                }
            }
        }
    }
}

pub enum Operation {
    Builtin(Builtin),
    User {
        /// Shared with the reductions in progress, which may outlive the handle.
        callback: Arc<Callback>,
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
    fn bind(callback: &Arc<Callback>, commutes: bool, datatype: TypeHandle) -> Result<raw::Op> {
        let (callback, hold) = (Arc::clone(callback), Hold::new(datatype.get()?));
        let function = move |input, inout, count, datatype: &Datatype| {
            // SAFETY: an operation is given two buffers of `count` items of the datatype.
            unsafe { callback.call(input, inout, count, datatype, hold.handle()) }
        };
        Ok(raw::Op::user(commutes, function))
    }

    fn user(callback: Callback, commutes: bool) -> Self {
        let callback = Arc::new(callback);
        Self::User { callback, commutes }
    }
}

entry! {
    fn MPI_Op_create(function: Function<UserFunction<c_int>>, commutes: bool, op: New<Operation>) {
        op.create(Operation::user(Callback::Int(function.0), commutes))?;
    }

    fn MPI_Op_create_c(function: Function<UserFunction<i64>>, commutes: bool, op: New<Operation>) {
        op.create(Operation::user(Callback::Large(function.0), commutes))?;
    }

    #[undeclared]
    fn MPIX_Op_create_x(
        function: Function<StatefulFunction>, destructor: Destructor, commutes: bool,
        state: Pointer, op: New<Operation>,
    ) {
        let callback = Callback::Stateful(function.0, ExtraState::new(state, destructor));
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
