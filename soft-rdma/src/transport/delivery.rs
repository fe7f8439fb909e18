//! Puts a message, of any service, into a posted receive.

use provider::abi::{Access, Wc, WcFlags, WcStatus};

use super::Resources;
use super::qp::QueuePair;
use super::responder::Rejection;
use crate::limits::MAX_MESSAGE;
use crate::memory::{Span, Spans};
use crate::wire::{Flags, Header, Traits};

impl QueuePair {
    /// Makes sure that a receive has been taken for the message.
    #[inline]
    pub fn take_receive(&mut self, shared: &mut Resources) -> Result<(), Rejection> {
        let receive = &mut self.responder.receive;
        let taken = receive.wr_id.is_some()
            || match self.srq {
                Some(srq) => shared.srqs[srq].take(receive, &mut shared.cqs.notices),
                None => self.receive_queue.take(receive),
            };
        if taken {
            Ok(())
        } else {
            Err(Rejection::NotReady)
        }
    }

    /// Copies `data` into the taken receive, `offset` bytes in.
    #[inline]
    pub fn fill_receive(
        &self,
        offset: u32,
        data: Span<'_>,
        shared: &Resources,
    ) -> Result<(), Rejection> {
        let receive = &self.responder.receive;
        let (end, capacity) = (
            u64::from(offset) + data.len() as u64,
            receive.capacity.min(MAX_MESSAGE.into()),
        );
        if end > capacity {
            return Err(Rejection::Receive(
                WcStatus::LOC_LEN_ERR,
                format!("the receive holds {capacity} bytes, and the message needs at least {end}"),
            ));
        }
        let mut sink = Spans::new();
        let unwritable = |cause: String| Rejection::Receive(WcStatus::LOC_PROT_ERR, cause);
        shared
            .keys
            .resolve(
                &receive.sges,
                receive.domain,
                Access::LOCAL_WRITE,
                offset,
                data.len() as u32,
                &mut sink,
            )
            .map_err(|error| unwritable(error.explain("lkey", "receive").to_string()))?;
        // Nothing tells how long a SEND will be, so what counts is how much of it has come.
        shared
            .landing
            .run(data.len(), end as u32, |stores| data.scatter(&sink, stores))
            .map_err(|_| unwritable(super::UNMAPPED.into()))
    }

    /// Completes the taken receive with `wc`, and with what the message's last packet carries.
    #[inline]
    pub fn complete_receive(&mut self, header: &Header, mut wc: Wc, shared: &mut Resources) {
        let traits = header.opcode.traits();
        if traits.intersects(Traits::IMMEDIATE | Traits::INVALIDATE) {
            wc.imm_data = header.extension.operand as u32;
            wc.wc_flags |= if traits.contains(Traits::IMMEDIATE) {
                WcFlags::WITH_IMM
            } else {
                WcFlags::WITH_INV
            };
        }
        wc.wr_id = self.responder.receive.wr_id.take().unwrap_or_default();
        wc.qp_num = self.number.get();
        shared.cqs.push(
            self.recv_cq,
            wc,
            self.receive_kind(),
            header.flags.contains(Flags::SOLICITED),
        );
    }
}
