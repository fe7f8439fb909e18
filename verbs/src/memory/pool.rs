//! A pool of equal buffers, to which each returns when it is dropped.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::region::Backing;
use crate::sync::lock;
use crate::{Buffer, ProtectionDomain, Result};

/// Buffers of one size, in one region. Dropping one, or the queue that holds it, gives it back to the pool,
/// so that a connection that ends loses none. Clones share it.
///
/// ```
/// let (mut a, mut b) = verbs::pair()?;
/// let pool = b.pd.create_pool(8, 4096)?;
/// assert_eq!(b.qp.refill(0, &pool)?, 8);
/// a.qp.send(1, b"hello")?;
/// a.complete()?;
/// let message = b.complete()?.into_buffer().unwrap();
/// assert_eq!((&message[..], pool.available()), (&b"hello"[..], 0));
/// drop(message);
/// assert_eq!(b.qp.refill(0, &pool)?, 1);
/// # Ok::<(), verbs::Error>(())
/// ```
#[derive(Clone)]
pub struct BufferPool(Arc<Mutex<Slots>>);

struct Slots {
    /// One is free when no buffer shares it.
    all: Vec<Arc<Backing>>,
    /// Where the next search starts. Buffers mostly return in the order that they left.
    next: usize,
}

impl ProtectionDomain {
    /// Allocates and registers `count` local buffers of `size` bytes.
    pub fn create_pool(&self, count: usize, size: usize) -> Result<BufferPool> {
        let Some(len) = count.checked_mul(size).filter(|&len| len > 0) else {
            let reason = format!("{count} buffers of {size} bytes are nothing, or too much");
            return Err(self.call("create a pool").invalid(reason));
        };
        let whole = self.allocate(len)?.span.backing;
        let all = (0..count).map(|index| Arc::new(Backing::part_of(&whole, index * size, size)));
        let (all, next) = (all.collect(), 0);
        Ok(BufferPool(Arc::new(Mutex::new(Slots { all, next }))))
    }
}

impl BufferPool {
    /// A free buffer, wholly selected, if there is one. It holds what its last user left in it.
    pub fn take(&self) -> Option<Buffer> {
        let Slots { all, next } = &mut *lock(&self.0);
        let mut order = (*next..all.len()).chain(0..*next);
        // This also orders the last user's accesses before the next one's.
        let free = order.find(|&index| Arc::get_mut(&mut all[index]).is_some())?;
        *next = free + 1;
        Some(Buffer::sharing(all[free].clone()))
    }

    /// Counts the free buffers.
    pub fn available(&self) -> usize {
        let slots = lock(&self.0);
        let free = slots.all.iter().filter(|it| Arc::strong_count(it) == 1);
        free.count()
    }
}

impl fmt::Debug for BufferPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = lock(&self.0).all.len();
        write!(f, "BufferPool({} of {count} free)", self.available())
    }
}
