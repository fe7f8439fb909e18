//! A request of a send queue, copied so that the device can be given it later.

use std::backtrace::Backtrace;
use std::ops::Range;
use std::sync::Arc;

use provider::PdHandle;
use provider::abi::{Access, Ah, QpCap, QpType, SendFlags, SendWr, Sge, WrOpcode};

use crate::buffer::{Buffer, Shadow};
use crate::regions::Regions;
use crate::report::Post;

const MAX_MESSAGE: u64 = 1 << 31;

/// What a queue's requests are resolved in.
#[derive(Clone, Copy)]
pub struct Domain {
    pub pd: PdHandle,
    /// The key through which the device reaches shadows.
    pub implicit_key: u32,
    /// The longest list of a receive.
    pub receive_sges: u32,
}

/// The list of a request, unless the device will refuse it as longer than `most`.
///
/// # Safety
/// The request must be well formed.
pub unsafe fn list_of<'a>(first: *const Sge, count: i32, most: u32) -> Option<&'a [Sge]> {
    match u32::try_from(count).ok()? {
        0 => Some(&[]),
        count if count > most || first.is_null() => None,
        // SAFETY: the caller's promise.
        count => Some(unsafe { std::slice::from_raw_parts(first, count as usize) }),
    }
}

pub struct Request {
    pub post: Arc<Post>,
    /// With the request's number as its id. None of its pointers is followed.
    wr: SendWr,
    list: Vec<Sge>,
    inline: Vec<u8>,
    destination: Option<Ah>,
    /// `None` if it has no registered bytes, or the device will refuse them.
    pub buffer: Option<Buffer>,
    /// What a READ or an atomic fills in place of its buffer. It starts with what the buffer held.
    pub shadow: Option<Shadow>,
    /// The READs and atomics with lower numbers than this are placed before it is sent.
    pub fence: u64,
    /// Whether it is a READ that a later request may have overtaken.
    pub is_overtaken: bool,
    /// Whether its pages have been reported as replaced.
    pub is_stale: bool,
}

// SAFETY: the pointers in `wr` are never followed.
unsafe impl Send for Request {}

impl Request {
    /// A request that the device has been given as it is.
    pub fn bare(given: &SendWr, number: u64, qp: u32) -> Self {
        let post = Arc::new(Post {
            verb: given.opcode.name().unwrap_or("request"),
            id: given.wr_id,
            qp: Some(qp),
            stack: match given.send_flags.contains(SendFlags::INLINE) {
                true => Backtrace::disabled(),
                false => Backtrace::force_capture(),
            },
        });
        let (wr_id, next) = (number, std::ptr::null());
        Self {
            post,
            wr: SendWr {
                wr_id,
                next,
                ..*given
            },
            list: Vec::new(),
            inline: Vec::new(),
            destination: None,
            buffer: None,
            shadow: None,
            fence: 0,
            is_overtaken: false,
            is_stale: false,
        }
    }

    /// Copies what `given` points at, and says whether the device is sure to accept it later.
    ///
    /// # Safety
    /// `given` must be well formed, and be the request that this was made of.
    pub unsafe fn copy(&mut self, given: &SendWr, service: QpType, cap: &QpCap) -> bool {
        let is_offered = match given.opcode {
            WrOpcode::SEND | WrOpcode::SEND_WITH_IMM => true,
            WrOpcode::RDMA_WRITE | WrOpcode::RDMA_WRITE_WITH_IMM => service != QpType::UD,
            WrOpcode::SEND_WITH_INV => service == QpType::RC,
            _ => self.fetches() && service == QpType::RC,
        };
        // SAFETY: the caller's promise.
        let list =
            is_offered.then(|| unsafe { list_of(given.sg_list, given.num_sge, cap.max_send_sge) });
        let Some(list) = list.flatten() else {
            return false;
        };
        if service == QpType::UD {
            // SAFETY: a datagram has this member, whose address handle is null or live.
            self.destination = unsafe { given.wr.ud.ah.as_ref() }.copied();
            if self.destination.is_none() {
                return false;
            }
        }
        let len: u64 = list.iter().map(|sge| u64::from(sge.length)).sum();
        if !self.has(SendFlags::INLINE) {
            self.list = list.into();
            return len <= MAX_MESSAGE;
        } else if self.fetches() || len > cap.max_inline_data.into() {
            return false;
        }
        self.inline = vec![0; len as usize];
        let mut to = self.inline.as_mut_ptr();
        for sge in list.iter().filter(|sge| sge.length > 0) {
            let from = std::ptr::with_exposed_provenance(sge.addr as usize);
            // SAFETY: inline data is readable during the post, and `inline` has room for all of it.
            unsafe {
                provider::copy_racing(from, to, sge.length as usize);
                to = to.add(sge.length as usize);
            }
        }
        self.list.extend((len > 0).then(|| Sge {
            addr: self.inline.as_ptr().expose_provenance() as u64,
            length: len as u32,
            lkey: 0,
        }));
        true
    }

    pub fn resolve(&mut self, regions: &Regions, pd: PdHandle) {
        let needs = match self.fetches() {
            true => Access::LOCAL_WRITE,
            false => Access::empty(),
        };
        if !self.has(SendFlags::INLINE) {
            self.buffer = regions.resolve(pd, &self.list, needs);
        }
    }

    pub fn number(&self) -> u64 {
        self.wr.wr_id
    }

    pub fn has(&self, flag: SendFlags) -> bool {
        self.wr.send_flags.contains(flag)
    }

    pub fn signal(&mut self) {
        self.wr.send_flags |= SendFlags::SIGNALED;
    }

    pub fn is_read(&self) -> bool {
        self.wr.opcode == WrOpcode::RDMA_READ
    }

    /// Whether it fills its buffer.
    pub fn fetches(&self) -> bool {
        let atomics = [WrOpcode::ATOMIC_CMP_AND_SWP, WrOpcode::ATOMIC_FETCH_AND_ADD];
        self.is_read() || atomics.contains(&self.wr.opcode)
    }

    /// The remote addresses of a READ or an atomic that has a buffer.
    pub fn remote(&self) -> Range<usize> {
        // SAFETY: any bits are an address, and a READ and an atomic both start with theirs.
        let start = unsafe { self.wr.wr.rdma.remote_addr } as usize;
        start..start.saturating_add(self.buffer.as_ref().map_or(0, |buffer| buffer.len))
    }

    /// Calls `post` with the request for the device, which fills `shadow` if there is one.
    pub fn with_wr<T>(
        &self,
        shadow: Option<&Shadow>,
        domain: &Domain,
        post: impl FnOnce(&mut SendWr) -> T,
    ) -> T {
        let stand_in = shadow.map(|it| it.in_place_of(&self.list, domain.implicit_key));
        let (mut wr, list) = (self.wr, stand_in.as_ref().unwrap_or(&self.list));
        (wr.sg_list, wr.num_sge) = (list.as_ptr(), list.len() as i32);
        if let Some(destination) = &self.destination {
            // The device reads only the handle's number, so a copy serves.
            wr.wr.ud.ah = destination;
        }
        post(&mut wr)
    }
}
