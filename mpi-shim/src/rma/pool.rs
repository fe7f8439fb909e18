//! The memory behind `MPI_Alloc_mem`. Programs use it for windows, which peers then reach as fast
//! as allocated ones, and for short-lived buffers. Registering those again each time would cost
//! more than using them, so freed blocks are kept for a while.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use memmap2::{MmapMut, MmapRaw};

use super::locked;
use crate::engine::{Engine, Memory};
use crate::{Class, Error, Result};

const PAGE: usize = 4 << 10;
const MOST_IDLE_BYTES: usize = 256 << 20;

/// Zeroed memory from the library.
pub(super) enum Block {
    Registered(Arc<Memory>),
    /// The device refused, as it does beyond the limit on locked memory.
    Plain(MmapRaw),
}

impl Block {
    pub fn new(engine: &Engine, len: usize) -> Result<Self> {
        let refusal = match engine.allocate(len) {
            Ok(memory) => return Ok(Self::Registered(Arc::new(memory))),
            Err(refusal) => refusal,
        };
        let plain = MmapMut::map_anon(len).map_err(|cause| {
            let message = format!("cannot allocate {len} bytes: {cause}");
            Error::new(Class::NoMem, message)
        })?;
        log::warn!("{len} bytes will not be registered: {refusal}");
        Ok(Self::Plain(plain.into()))
    }

    pub fn as_ptr(&self) -> *mut u8 {
        match self {
            Self::Registered(memory) => memory.as_ptr(),
            Self::Plain(memory) => memory.as_mut_ptr(),
        }
    }

    pub fn registered(&self) -> Option<Arc<Memory>> {
        match self {
            Self::Registered(memory) => Some(Arc::clone(memory)),
            Self::Plain(_) => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Pool(Mutex<Blocks>);

#[derive(Default)]
struct Blocks {
    /// Each block in use with its size, by address.
    lent: BTreeMap<usize, (Block, usize)>,
    /// Freed blocks, by size.
    idle: BTreeMap<usize, Vec<Block>>,
    idle_bytes: usize,
}

impl Blocks {
    fn drop_idle(&mut self) {
        self.idle.clear();
        self.idle_bytes = 0;
    }
}

/// `len` rounded up to one of a few sizes, by less than a quarter or a page.
fn block_size(len: usize) -> usize {
    if len > MOST_IDLE_BYTES {
        return len;
    }
    let step = (len.next_power_of_two() / 8).max(PAGE);
    len.max(1).next_multiple_of(step)
}

impl Pool {
    pub fn allocate(&self, engine: &Engine, len: usize) -> Result<*mut u8> {
        let size = block_size(len);
        let mut blocks = locked(&self.0);
        let block = match blocks.idle.get_mut(&size).and_then(Vec::pop) {
            Some(block) => {
                blocks.idle_bytes -= size;
                block
            }
            None => Block::new(engine, size)?,
        };
        if block.registered().is_none() {
            // The engine's own buffers need what room the device has left.
            blocks.drop_idle();
        }
        let start = block.as_ptr();
        blocks.lent.insert(start.addr(), (block, size));
        Ok(start)
    }

    pub fn free(&self, start: *mut u8) -> Result<()> {
        let mut blocks = locked(&self.0);
        let Some((block, size)) = blocks.lent.remove(&start.addr()) else {
            let message = format!("{start:p} did not come from MPI_Alloc_mem, or has been freed");
            return Err(Error::new(Class::Base, message));
        };
        // A window that still has the block holds another reference.
        let is_unused = matches!(&block, Block::Registered(it) if Arc::strong_count(it) == 1);
        if is_unused && size <= MOST_IDLE_BYTES {
            if blocks.idle_bytes + size > MOST_IDLE_BYTES {
                blocks.drop_idle();
            }
            blocks.idle_bytes += size;
            blocks.idle.entry(size).or_default().push(block);
        }
        Ok(())
    }

    /// The registered block that holds all `len` bytes at `start`.
    pub fn find(&self, start: *mut u8, len: usize) -> Option<Arc<Memory>> {
        let blocks = locked(&self.0);
        let (first, (block, size)) = blocks.lent.range(..=start.addr()).next_back()?;
        (start.addr().checked_add(len)? <= first + size).then(|| block.registered())?
    }
}
