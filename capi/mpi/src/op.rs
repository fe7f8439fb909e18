//! Reduction operations.

use raw::{Builtin, Datatype};

use crate::datatype::TypeHandle;
use crate::environment::Starting;
use crate::hold::Hold;
use crate::prelude::*;

type UserFunction = unsafe extern "C" fn(*const u8, *mut u8, *mut c_int, *mut c_int);

#[derive(Clone, Copy)]
pub enum Operation {
    Builtin(Builtin),
    User {
        function: UserFunction,
        commutes: bool,
    },
}

pub type Op = Ref<Operation>;

object!(Operation, MPI_OP_NULL, MPI_ERR_OP, "operation");
c_types!(Operation = "MPI_Op"; Function<UserFunction> = "MPI_User_function *");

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
            Self::User { function, commutes } => Self::bind(function, commutes, datatype),
        }
    }

    #[inline(never)]
    fn bind(function: UserFunction, commutes: bool, datatype: TypeHandle) -> Result<raw::Op> {
        let hold = Hold::new(datatype.get()?);
        Ok(raw::Op::user(
            commutes,
            move |input: *const u8, inout: *mut u8, count: usize, datatype: &Datatype| {
                for first in (0..count).step_by(c_int::MAX as usize) {
                    let offset = first.cast_signed() * datatype.extent();
                    let (input, inout) =
                        (input.wrapping_offset(offset), inout.wrapping_offset(offset));
                    let (mut length, mut handle) = (
                        (count - first).try_into().unwrap_or(c_int::MAX),
                        hold.handle(),
                    );
                    // SAFETY: both buffers hold `count` items of the datatype.
                    unsafe { function(input, inout, &mut length, &mut handle) };
                }
            },
        ))
    }
}

entry! {
    fn MPI_Op_create(function: Function<UserFunction>, commutes: bool, op: New<Operation>) {
        op.create(Operation::User { function: function.0, commutes })?;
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
