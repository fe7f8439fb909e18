//! The list of send requests that the `ibv_wr_*` calls build, piece by piece.

use std::ptr;

use provider::abi::{QpCap, QpType, SendFlags, SendWr, Sge, UdTarget, WrOpcode};
use provider::{Error, Result};

/// `enum ibv_qp_create_send_ops_flags`, in which each opcode has the bit of its number.
#[derive(Clone, Copy)]
pub struct Operations(u64);

impl Operations {
    /// The set `bits`, if a queue pair of `qp_type` can do all of it.
    pub fn new(bits: u64, qp_type: QpType) -> Result<Self> {
        use WrOpcode as Op;
        let set = |opcodes: &[Op]| opcodes.iter().fold(0, |set, opcode| set | 1 << opcode.0);
        let datagram = set(&[Op::SEND, Op::SEND_WITH_IMM]);
        let writes = set(&[Op::RDMA_WRITE, Op::RDMA_WRITE_WITH_IMM]);
        let windows = set(&[Op::BIND_MW, Op::LOCAL_INV, Op::SEND_WITH_INV]);
        let fetches = set(&[
            Op::RDMA_READ,
            Op::ATOMIC_CMP_AND_SWP,
            Op::ATOMIC_FETCH_AND_ADD,
        ]);
        let possible: u64 = match qp_type {
            QpType::RC => datagram | writes | windows | fetches,
            QpType::UC => datagram | writes | windows,
            _ => datagram,
        };
        match bits & !possible {
            0 => Ok(Self(bits)),
            rest => Err(Error::unsupported(format!(
                "a queue pair of type {qp_type} cannot do send_ops_flags {rest:#x}"
            ))),
        }
    }

    fn contains(self, opcode: WrOpcode) -> bool {
        self.0 & 1 << opcode.0 != 0
    }
}

/// Requests whose pointers are not set yet, since the vectors may still move.
pub struct Batch {
    allowed: Operations,
    qp_type: QpType,
    cap: QpCap,
    requests: Vec<SendWr>,
    /// The elements of each request in turn. An inline request has one, whose address is an offset
    /// in `inline_data`.
    elements: Vec<Sge>,
    inline_data: Vec<u8>,
    /// The first error, which `ibv_wr_complete` reports since the other calls return nothing.
    error: Option<Error>,
}

impl Batch {
    pub fn new(allowed: Operations, qp_type: QpType, cap: QpCap) -> Self {
        Self {
            allowed,
            qp_type,
            cap,
            requests: Vec::new(),
            elements: Vec::new(),
            inline_data: Vec::new(),
            error: None,
        }
    }

    pub fn clear(&mut self) {
        self.requests.clear();
        self.elements.clear();
        self.inline_data.clear();
        self.error = None;
    }

    /// Takes one step, unless an earlier one has failed.
    pub fn step(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) {
        if self.error.is_none() {
            self.error = step(self).err();
        }
    }

    pub fn begin(&mut self, mut request: SendWr) -> Result<()> {
        if !self.allowed.contains(request.opcode) {
            let reason = format!("{} is not among the send_ops_flags", request.opcode);
            return Err(Error::invalid(reason));
        }
        let depth = self.cap.max_send_wr;
        if self.requests.len() == depth as usize {
            let reason = format!("the batch is longer than the send queue, which holds {depth}");
            return Err(Error::new(libc::ENOMEM, reason));
        }
        request.send_flags.remove(SendFlags::INLINE);
        self.requests.push(request);
        Ok(())
    }

    fn last(&mut self) -> Result<&mut SendWr> {
        let none = || Error::invalid("an ibv_wr_set_* call came before any request");
        self.requests.last_mut().ok_or_else(none)
    }

    fn last_without_data(&mut self) -> Result<&mut SendWr> {
        match self.last()? {
            request if request.num_sge == 0 => Ok(request),
            _ => Err(Error::invalid("a request was given its data twice")),
        }
    }

    pub fn set_destination(&mut self, ud: UdTarget) -> Result<()> {
        if self.qp_type != QpType::UD {
            return Err(Error::invalid("ibv_wr_set_ud_addr needs a UD queue pair"));
        }
        self.last()?.wr.ud = ud;
        Ok(())
    }

    pub fn set_elements(&mut self, elements: &[Sge]) -> Result<()> {
        let (count, most) = (elements.len(), self.cap.max_send_sge);
        if count > most as usize {
            let reason = format!("a request has {count} elements, and max_send_sge is {most}");
            return Err(Error::invalid(reason));
        }
        self.last_without_data()?.num_sge = count as i32;
        self.elements.extend_from_slice(elements);
        Ok(())
    }

    pub fn set_inline<'a>(&mut self, parts: impl Iterator<Item = Result<&'a [u8]>>) -> Result<()> {
        let (start, most) = (self.inline_data.len(), self.cap.max_inline_data);
        for part in parts {
            let part = part?;
            if part.len() > most as usize - (self.inline_data.len() - start) {
                let reason = format!("the inline data is longer than max_inline_data, {most}");
                return Err(Error::invalid(reason));
            }
            self.inline_data.extend_from_slice(part);
        }
        let request = self.last_without_data()?;
        request.num_sge = 1;
        request.send_flags.insert(SendFlags::INLINE);
        self.elements.push(Sge {
            addr: start as u64,
            length: (self.inline_data.len() - start) as u32,
            lkey: 0,
        });
        Ok(())
    }

    /// Links the requests into a list, which is valid until the batch next changes.
    pub fn finish(&mut self) -> Result<&[SendWr]> {
        self.error.take().map_or(Ok(()), Err)?;
        let mut elements = &mut self.elements[..];
        let mut next = ptr::null();
        for request in self.requests.iter_mut().rev() {
            // SAFETY: a UD request's target is zero or was set as this member.
            if self.qp_type == QpType::UD && unsafe { request.wr.ud.ah }.is_null() {
                return Err(Error::invalid("a UD request lacks ibv_wr_set_ud_addr"));
            }
            let own;
            (elements, own) = elements.split_at_mut(elements.len() - request.num_sge as usize);
            if request.send_flags.contains(SendFlags::INLINE) {
                own[0].addr += self.inline_data.as_ptr() as u64;
            }
            (request.sg_list, request.next) = (own.as_ptr(), next);
            next = request;
        }
        Ok(&self.requests)
    }
}
