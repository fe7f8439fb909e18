//! READs into local buffers on iWARP, where the peer is given a key to what a READ fills.

use std::slice;

use crate::raw::Segment;
use crate::{Buffer, Exposed, Memory, ProtectionDomain, Result};

/// Exposed memory that a READ fills in place of its local buffers.
pub(crate) struct Bounce(Buffer<Exposed>);

impl Bounce {
    pub fn new(pd: &ProtectionDomain, len: usize) -> Result<Self> {
        pd.allocate_read_sink(len).map(Self)
    }

    pub fn segment(&self) -> Segment {
        Segment::new(self.0.as_ptr(), self.0.len() as u32, self.0.local_key())
    }

    /// Copies what has been read to the selections of `memory`, if that is local.
    pub fn deliver(&self, memory: &mut Memory) {
        let buffers = match memory {
            Memory::Local(buffer) => slice::from_mut(buffer),
            Memory::LocalList(list) => list,
            _ => return,
        };
        buffers.iter_mut().fold(0, |offset, buffer| {
            self.0.read_at(offset, buffer);
            offset + buffer.len()
        });
    }
}
