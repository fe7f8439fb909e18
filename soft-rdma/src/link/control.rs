//! What two devices tell each other beside transport packets: probes, their answers, and the
//! connection manager's messages.

use std::collections::VecDeque;

use crate::memory::Span;
use crate::wire::{Flags, Header, Opcode};

/// The kinds of control frame, in `Header::detail`.
const PROBE: u8 = 1;
const ANSWER: u8 = 2;
const MESSAGE: u8 = 3;
/// Only in a ring, whose link takes it.
pub const HOLD: u8 = 4;

pub enum Frame {
    Probe(u64),
    Answer(u64),
    Message(Vec<u8>),
}

impl Frame {
    #[cold]
    pub fn parse(header: &Header, payload: Span<'_>) -> Option<Self> {
        let bytes = payload.to_vec();
        match (header.detail, bytemuck::try_pod_read_unaligned(&bytes)) {
            (PROBE, Ok(number)) => Some(Self::Probe(number)),
            (ANSWER, Ok(number)) => Some(Self::Answer(number)),
            (MESSAGE, _) => Some(Self::Message(bytes)),
            _ => None,
        }
    }
}

/// One link's control traffic.
#[derive(Default)]
pub struct Control {
    /// This side's probes: the newest, the newest sent, and the newest answered.
    asked: u64,
    sent: u64,
    pub answered: u64,
    /// The peer's newest probe, until it is answered.
    pub owed: Option<u64>,
    pub messages: VecDeque<Vec<u8>>,
}

impl Control {
    /// The number of a probe that has yet to leave.
    pub fn ask(&mut self) -> u64 {
        self.asked = self.sent + 1;
        self.asked
    }

    pub fn is_idle(&self) -> bool {
        self.asked == self.sent && self.owed.is_none() && self.messages.is_empty()
    }

    /// Offers the frames that wait to `send`, and says whether it took a message.
    pub fn send(&mut self, may_answer: bool, mut send: impl FnMut(&Header, &[u8]) -> bool) -> bool {
        let mut send = |kind, bytes: &[u8]| {
            let mut header = Header {
                opcode: Opcode::CONTROL,
                detail: kind,
                len: bytes.len() as u32,
                ..Header::default()
            };
            header.flags.set(Flags::ACK_REQUEST, kind == PROBE);
            send(&header, bytes)
        };
        if self.sent < self.asked && send(PROBE, &self.asked.to_ne_bytes()) {
            self.sent = self.asked;
        }
        self.owed
            .take_if(|number| may_answer && send(ANSWER, &number.to_ne_bytes()));
        std::iter::from_fn(|| self.messages.pop_front_if(|message| send(MESSAGE, message))).count()
            > 0
    }
}
