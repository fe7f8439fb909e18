//! The buffers of a receive queue: a connection's, a shared one, or the datagram queue pair's.

use verbs::Access;

use crate::base::Result;
use crate::mapping::sizes::SPARE_RECEIVES;
use crate::path::{LinkId, Paths, Registered};

/// Used buffers are posted again this many at a time.
const BATCH: usize = SPARE_RECEIVES / 2;

pub struct Pool {
    pub link: LinkId,
    buffers: Registered,
    slots: u32,
    stride: usize,
    /// The first `count` wait to be posted again.
    used: [u32; BATCH],
    count: usize,
}

impl Pool {
    pub fn new(paths: &mut Paths, link: LinkId, slots: usize, stride: usize) -> Result<Self> {
        Ok(Self {
            link,
            buffers: paths.allocate(link, slots * stride, Access::LOCAL_WRITE)?,
            slots: slots as u32,
            stride,
            used: [0; BATCH],
            count: 0,
        })
    }

    /// Fills a new queue.
    pub fn post_all(&mut self, paths: &mut Paths) {
        self.count = 0;
        let memory = Some((self.buffers, self.stride));
        paths.poster(self.link).post_receives(memory, 0..self.slots);
    }

    /// The buffer of a slot that has arrived.
    #[inline]
    pub fn buffer(&self, slot: u32) -> Registered {
        self.buffers.slice(slot as usize * self.stride, self.stride)
    }

    /// Gives such a slot back.
    #[inline]
    pub fn recycle(&mut self, paths: &mut Paths, slot: u32) {
        self.used[self.count % BATCH] = slot;
        self.count += 1;
        if self.count == BATCH {
            self.count = 0;
            let (memory, slots) = (Some((self.buffers, self.stride)), self.used.into_iter());
            paths.poster(self.link).post_receives(memory, slots);
        }
    }
}
