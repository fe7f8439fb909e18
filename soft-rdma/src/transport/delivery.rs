//! Puts messages, of any service, into a queue pair's posted receives, and completes them.

use std::sync::Arc;

use provider::abi::{Access, Wc, WcFlags, WcStatus};

use super::context::{Context, UNMAPPED};
use super::cq::{CompletionQueue, Frees};
use super::receive_queue::{Receive, ReceiveQueue, SharedQueue};
use super::rejection::Rejection;
use crate::limits::MAX_MESSAGE;
use crate::memory::{Landing, Span};
use crate::wire::{Flags, Header, Traits};

pub struct Delivery {
    /// Empty for ever if `srq` is set.
    pub queue: ReceiveQueue,
    pub srq: Option<Arc<SharedQueue>>,
    pub cq: Arc<CompletionQueue>,
    taken: Receive,
    pub landing: Landing,
}

impl Delivery {
    pub fn new(
        queue: ReceiveQueue,
        srq: Option<Arc<SharedQueue>>,
        cq: Arc<CompletionQueue>,
    ) -> Self {
        Self {
            queue,
            srq,
            cq,
            taken: Receive::default(),
            landing: Landing::default(),
        }
    }

    /// Makes sure that a receive has been taken for the message.
    #[inline(always)]
    pub fn take(&mut self) -> Result<(), Rejection> {
        let is_taken = self.taken.wr_id.is_some()
            || match &self.srq {
                Some(srq) => srq.take(&mut self.taken),
                None => self.queue.take(&mut self.taken),
            };
        if is_taken {
            Ok(())
        } else {
            Err(Rejection::NotReady)
        }
    }

    /// Copies `data` into the taken receive, `offset` bytes in.
    #[inline(always)]
    pub fn fill(&self, qp: &Context, offset: u32, data: Span<'_>) -> Result<(), Rejection> {
        let (receive, end) = (&self.taken, u64::from(offset) + data.len() as u64);
        let capacity = receive.capacity.min(MAX_MESSAGE.into());
        if end > capacity {
            return Err(Rejection::Receive(
                WcStatus::LOC_LEN_ERR,
                format!("the receive holds {capacity} bytes, and the message needs at least {end}"),
            ));
        }
        let keys = qp.keys();
        // Nothing tells how long a SEND will be, so what counts is how much of it has come.
        let stored = Span::with_part(
            &receive.sges,
            offset,
            data.len() as u32,
            #[inline(always)]
            |sge| keys.check_local(sge, receive.domain, Access::LOCAL_WRITE),
            #[inline(always)]
            |sink| {
                self.landing.run(
                    data.len(),
                    end as u32,
                    #[inline(always)]
                    |stores| data.scatter(sink, stores),
                )
            },
        );
        let cause = match stored {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(_)) => UNMAPPED.into(),
            Err(error) => error.explain("lkey", "receive").to_string(),
        };
        Err(Rejection::Receive(WcStatus::LOC_PROT_ERR, cause))
    }

    /// Completes the taken receive with `wc`, and with what the message's last packet carries.
    #[inline(always)]
    pub fn complete(&mut self, qp: &Context, header: &Header, mut wc: Wc) {
        let traits = header.opcode.traits();
        if traits.intersects(Traits::IMMEDIATE | Traits::INVALIDATE) {
            wc.imm_data = header.extension.operand as u32;
            wc.wc_flags |= if traits.contains(Traits::IMMEDIATE) {
                WcFlags::WITH_IMM
            } else {
                WcFlags::WITH_INV
            };
        }
        (wc.wr_id, wc.qp_num) = (self.taken.wr_id.take().unwrap_or_default(), qp.number.get());
        let frees = if self.srq.is_some() {
            Frees::SharedReceive
        } else {
            Frees::OwnReceive
        };
        self.cq
            .push(wc, frees, header.flags.contains(Flags::SOLICITED));
    }

    /// Completes the taken receive with `status`, and returns its id.
    #[cold]
    pub fn fail(&mut self, qp: &Context, status: WcStatus) -> u64 {
        let wr_id = self.taken.wr_id.unwrap_or_default();
        self.complete(
            qp,
            &Header::default(),
            Wc {
                status,
                ..Wc::default()
            },
        );
        wr_id
    }

    /// Completes the taken receive, and the queue pair's own, as flushed.
    #[cold]
    pub fn flush(&mut self, qp: &Context) {
        let mut flushed = 0;
        while self.taken.wr_id.is_some() || self.queue.take(&mut self.taken) {
            self.fail(qp, WcStatus::WR_FLUSH_ERR);
            flushed += 1;
        }
        qp.explain_flush(flushed, "receives");
    }

    /// Drops the queue pair's own receives and their completions.
    pub fn reset(&mut self, qp: &Context) {
        self.queue.clear();
        match self.srq {
            // The receive being filled belongs to a queue that lives on, and must come back.
            Some(_) => self.flush(qp),
            None => self.taken.wr_id = None,
        }
        self.cq.purge(qp.number);
    }
}
