//! Keeping a datatype's handle valid while a reduction has yet to pass it to the program.
//!
//! Every other operation keeps the datatype itself, and has no use for its handle.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::datatype::TypeHandle;
use crate::prelude::*;
use crate::table::is_predefined;
use crate::{lock, notes};

#[derive(Default)]
struct Holders {
    count: usize,
    /// Whether the program has freed the handle, so that the last holder must end it.
    is_freed: bool,
}

/// By handle, for those that are held.
static HELD: Mutex<BTreeMap<c_int, Holders>> = Mutex::new(BTreeMap::new());

/// A datatype's handle, which stays valid until this is dropped.
pub struct Hold(TypeHandle);

impl Hold {
    pub fn new(datatype: Type) -> Self {
        let handle = datatype.handle();
        if !is_predefined(handle) {
            lock(&HELD).entry(handle).or_default().count += 1;
        }
        Self(Handle::new(handle))
    }

    pub fn handle(&self) -> c_int {
        self.0.0
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let handle = self.handle();
        if is_predefined(handle) {
            return;
        }
        let mut held = lock(&HELD);
        let holders = held.entry(handle).or_default();
        holders.count -= 1;
        if holders.count == 0 && held.remove(&handle).is_some_and(|last| last.is_freed) {
            drop(held);
            notes::discard(handle);
            // SAFETY: the program has freed the handle, and no reduction has it any more.
            drop(unsafe { self.0.remove() });
        }
    }
}

/// Frees `datatype`'s handle, now or when its last [`Hold`] is dropped.
pub fn free(datatype: Type) -> Result<()> {
    let hold = Hold::new(datatype);
    let mut held = lock(&HELD);
    let holders = held.entry(hold.handle()).or_default();
    let was_freed = std::mem::replace(&mut holders.is_freed, true);
    drop(held);
    match was_freed {
        true => Err(Error::new(MPI_ERR_TYPE, "the datatype is already freed")),
        false => Ok(()),
    }
}
