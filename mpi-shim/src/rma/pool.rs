//! The memory behind `MPI_Alloc_mem`. Programs use it for windows, which peers then reach as fast
//! as allocated ones, and for short-lived buffers, so freed blocks are kept for a while.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::locked;
use crate::engine::{Engine, Memory};
use crate::{Class, Error, Result};

/// Blocks up to the largest are rounded to a power of two, and used again.
const SMALLEST_BLOCK: usize = 4 << 10;
const LARGEST_BLOCK: usize = 16 << 20;
const MOST_IDLE_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Pool(Mutex<Blocks>);

#[derive(Default)]
struct Blocks {
    /// Each block in use with its size, by address.
    lent: BTreeMap<usize, (Arc<Memory>, usize)>,
    /// Freed blocks, by size.
    idle: BTreeMap<usize, Vec<Arc<Memory>>>,
    idle_bytes: usize,
}

impl Pool {
    pub fn allocate(&self, engine: &Engine, len: usize) -> Result<*mut u8> {
        let size = match len {
            ..=LARGEST_BLOCK => len.next_power_of_two().max(SMALLEST_BLOCK),
            _ => len,
        };
        let mut blocks = locked(&self.0);
        let memory = match blocks.idle.get_mut(&size).and_then(Vec::pop) {
            Some(memory) => {
                blocks.idle_bytes -= size;
                memory
            }
            None => Arc::new(engine.allocate(size)?),
        };
        let start = memory.as_ptr();
        blocks.lent.insert(start.addr(), (memory, size));
        Ok(start)
    }

    pub fn free(&self, start: *mut u8) -> Result<()> {
        let mut blocks = locked(&self.0);
        let Some((memory, size)) = blocks.lent.remove(&start.addr()) else {
            let message = format!("{start:p} did not come from MPI_Alloc_mem, or has been freed");
            return Err(Error::new(Class::Base, message));
        };
        let is_in_a_window = Arc::strong_count(&memory) > 1;
        if !is_in_a_window && size <= LARGEST_BLOCK && blocks.idle_bytes + size <= MOST_IDLE_BYTES {
            blocks.idle_bytes += size;
            blocks.idle.entry(size).or_default().push(memory);
        }
        Ok(())
    }

    /// The block that holds all `len` bytes at `start`.
    pub fn find(&self, start: *mut u8, len: usize) -> Option<Arc<Memory>> {
        let blocks = locked(&self.0);
        let (first, (memory, size)) = blocks.lent.range(..=start.addr()).next_back()?;
        (start.addr().checked_add(len)? <= first + size).then(|| Arc::clone(memory))
    }
}
