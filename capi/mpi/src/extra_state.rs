//! The state that MPICH's Fortran and C++ bindings give with a callback, in the `MPIX_*_x` calls.

use std::ptr;

use crate::prelude::*;

/// What frees the state, if anything does.
pub type Destructor = Option<Function<unsafe extern "C" fn(Pointer)>>;

/// A callback's state. Dropping it runs the destructor.
pub struct ExtraState {
    address: usize,
    destructor: Destructor,
}

impl ExtraState {
    pub fn new(state: Pointer, destructor: Destructor) -> Self {
        Self {
            address: state.expose_provenance(),
            destructor,
        }
    }

    pub fn get(&self) -> Pointer {
        ptr::with_exposed_provenance_mut(self.address)
    }
}

impl Drop for ExtraState {
    fn drop(&mut self) {
        if let Some(Function(destructor)) = self.destructor {
            // SAFETY: the program gave this function for this state, which is not used again.
            unsafe { destructor(self.get()) }
        }
    }
}
