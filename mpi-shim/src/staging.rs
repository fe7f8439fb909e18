//! Temporary memory, for data that must be packed or must outlive its caller's buffer.

use std::sync::Mutex;

use crate::base::{LentMut, Spare, locked};
use crate::datatype::Buffer;
use crate::error::{Class, Error, Result};

/// `malloc` gives long blocks back to the kernel, and faulting them in again takes longer than
/// the message. A card also keeps the registration of a buffer that comes again.
static SPARE: Mutex<Spare> = Mutex::new(Spare::new(32 << 20));
/// `malloc` keeps shorter ones itself.
const WORTH_KEEPING: usize = 16 << 10;

/// Uninitialized bytes at a fixed address, aligned for any C type.
pub(crate) struct Staging {
    /// Empty. The bytes are in its spare capacity.
    room: Vec<u8>,
    /// Where they begin. Starting on a cache line makes copies and reductions faster.
    start: *mut u8,
    len: usize,
}

// SAFETY: it owns its bytes.
unsafe impl Send for Staging {}

impl Staging {
    /// The alignment of the first byte.
    pub(crate) const ALIGN: usize = 64;

    pub(crate) fn new(len: usize) -> Result<Self> {
        let kept = match len.saturating_add(Self::ALIGN) {
            needed @ WORTH_KEEPING.. => locked(&SPARE).find(needed),
            needed => Err(needed),
        };
        let mut room = kept.or_else(|capacity| {
            let mut room = Vec::new();
            room.try_reserve_exact(capacity)
                .map(|()| room)
                .map_err(|_| {
                    let message = format!("no memory for a temporary buffer of {len} bytes");
                    Error::new(Class::NoMem, message)
                })
        })?;
        let start = (room.as_mut_ptr()).map_addr(|address| address.next_multiple_of(Self::ALIGN));
        Ok(Self { room, start, len })
    }

    /// A packed copy of `buffer`.
    pub(crate) fn packed(buffer: Buffer<'_>) -> Result<Self> {
        let copy = Self::new(buffer.bytes())?;
        buffer.gather(copy.bytes());
        Ok(copy)
    }

    /// Its bytes, which stay where they are when it is moved.
    pub(crate) fn bytes(&self) -> LentMut<'_> {
        // SAFETY: it owns them, and never makes a reference to them.
        unsafe { LentMut::new(self.start, self.len) }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if self.room.capacity() >= WORTH_KEEPING {
            locked(&SPARE).give(std::mem::take(&mut self.room));
        }
    }
}
