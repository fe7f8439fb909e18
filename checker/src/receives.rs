//! Posted receives. The device fills a shadow of each, which the program gets with the completion.

use std::backtrace::Backtrace;

use provider::abi::{Access, GRH_LEN, RecvWr, Wc, WcFlags, WcOpcode, WcStatus};
use provider::{QpHandle, Result, SrqHandle};
use rustc_hash::FxHashMap;
use settings::Rule;

use crate::buffer::{Buffer, Shadow};
use crate::inspector::Inspector;
use crate::report::Post;
use crate::request::{Domain, list_of};

/// A queue that takes receives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// With its number.
    Qp(QpHandle, u32),
    Srq(SrqHandle),
}

struct Receive {
    owner: Owner,
    post: Post,
    /// `None` if it has no bytes, or the device will refuse them.
    buffer: Option<Buffer>,
    shadow: Option<Shadow>,
}

/// By their numbers.
#[derive(Default)]
pub struct Receives(FxHashMap<u64, Receive>);

impl Receives {
    /// Has `post` give the device a receive in place of `given`.
    ///
    /// # Safety
    /// The receive must be well formed.
    pub unsafe fn post(
        &mut self,
        inspector: &mut Inspector,
        (owner, domain): (Owner, Domain),
        given: &RecvWr,
        post: impl FnOnce(&RecvWr) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let list = unsafe { list_of(given.sg_list, given.num_sge, domain.receive_sges) };
        let list = list.unwrap_or_default();
        let buffer = (inspector.regions).resolve(domain.pd, list, Access::LOCAL_WRITE);
        let is_late = inspector.rules.has(Rule::EarlyRead);
        let shadow = (buffer.as_ref().filter(|_| is_late)).and_then(|it| Shadow::new(it.len));
        let stand_in = (shadow.as_ref()).map(|it| it.in_place_of(list, domain.implicit_key));
        let wr = RecvWr {
            wr_id: inspector.next_number(),
            next: std::ptr::null(),
            sg_list: stand_in.as_ref().map_or(given.sg_list, Vec::as_ptr),
            ..*given
        };
        if let (Some(buffer), None) = (&buffer, &shadow) {
            inspector.excuse(buffer);
        }
        post(&wr)?;
        let post = Post {
            verb: "RECV",
            id: given.wr_id,
            qp: match owner {
                Owner::Qp(_, number) => Some(number),
                Owner::Srq(_) => None,
            },
            stack: Backtrace::force_capture(),
        };
        let receive = Receive {
            owner,
            post,
            buffer,
            shadow,
        };
        self.0.insert(wr.wr_id, receive);
        Ok(())
    }

    pub fn has(&self, number: u64) -> bool {
        self.0.contains_key(&number)
    }

    /// Whether the device may fill a part of `source` at any moment.
    pub fn fills(&self, source: &Buffer) -> bool {
        let direct = self.0.values().filter(|receive| receive.shadow.is_none());
        let mut buffers = direct.filter_map(|receive| receive.buffer.as_ref());
        buffers.any(|buffer| buffer.overlap(source).is_some())
    }

    /// Places the message that `wc` reports, and makes `wc` the program's. Returns false if the buffer has
    /// gone, which `wc` then says.
    pub fn complete(&mut self, inspector: &mut Inspector, wc: &mut Wc, is_datagram: bool) -> bool {
        let Some(mut receive) = self.0.remove(&wc.wr_id) else {
            return true;
        };
        (wc.wr_id, receive.post.qp) = (receive.post.id, Some(wc.qp_num));
        let has_data = wc.status == WcStatus::SUCCESS && wc.opcode == WcOpcode::RECV;
        let Some(buffer) = receive.buffer.filter(|_| has_data) else {
            return true;
        };
        // Many programs end by deregistering receives that no message will ever fill, which does no harm.
        match buffer.pieces.iter().find(|piece| !piece.is_registered()) {
            Some(gone) => {
                inspector.check_deregistration(&receive.post, &buffer, gone.registration.key)
            }
            None => inspector.check_pages(&receive.post, &buffer),
        };
        let Some(shadow) = receive.shadow else {
            return true;
        };
        let lacks_header = is_datagram && !wc.wc_flags.contains(WcFlags::GRH);
        let start = if lacks_header { GRH_LEN } else { 0 };
        inspector.excuse(&buffer);
        let is_placed = buffer.place(&shadow, start..wc.byte_len as usize);
        if !is_placed {
            wc.status = WcStatus::LOC_PROT_ERR;
        }
        is_placed
    }

    /// Forgets the receives of a queue that the device has emptied.
    pub fn forget(&mut self, owner: Owner) {
        self.0.retain(|_, receive| receive.owner != owner);
    }
}
