//! Cuts the bytes that arrive into frames.
//!
//! Most pass through a buffer. Once a long frame's header is there, the kernel puts the rest of its
//! payload straight where the transport would. The last word still comes through the buffer, so
//! that it lands last.

use std::ops::Range;

use super::MAX_PAYLOAD;
use crate::memory::{Span, Stores};
use crate::wire::{EXTENDED_LEN, Header, Malformed, Traits};

const MAX_FRAME: usize = EXTENDED_LEN + MAX_PAYLOAD as usize;
/// The most that is read into the buffer beyond the frames that are known.
const READ_AHEAD: usize = 80 << 10;
/// Copying this much takes longer than another system call.
const WORTH_PLACING: usize = 32 << 10;
const LAST_WORD: usize = 8;

/// A frame whose header has left the buffer, and whose payload is going straight to its target.
struct Placing {
    header: Header,
    /// The target's address, unless it has been withdrawn since the frame began.
    target: Option<usize>,
    placed: usize,
    /// Some of the target has been unmapped, which the transport must find for itself.
    has_hole: bool,
}

impl Placing {
    fn left(&self) -> usize {
        self.header.len as usize - self.placed
    }
}

pub struct Input {
    /// Its pages take memory only once the traffic has needed them.
    buffer: Box<[u8]>,
    /// The part that has arrived and has not been handed over.
    unread: Range<usize>,
    placing: Option<Placing>,
    /// The room that was last asked for is a target, and not the buffer.
    is_direct: bool,
    /// The last frame's message goes on, most likely in a frame that is as long.
    expects_more: bool,
}

/// Takes frames.
pub trait Recipient {
    /// Where a packet's whole payload would go, if it passes every check now.
    fn target(&mut self, header: &Header) -> Option<Span<'_>>;
    /// Takes a packet with the end of its payload. Any before that is at its target.
    fn take(&mut self, header: &Header, payload: Span<'_>);
}

impl Input {
    pub fn new() -> Self {
        Self {
            buffer: vec![0; 2 * MAX_FRAME].into(),
            unread: 0..0,
            placing: None,
            is_direct: false,
            expects_more: false,
        }
    }

    /// Where the next bytes go. Nothing may revoke a target before they have come.
    pub fn room(&mut self, recipient: &mut impl Recipient) -> *mut [u8] {
        if self.unread.is_empty()
            || self.unread.start + MAX_FRAME + EXTENDED_LEN > self.buffer.len()
        {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        let direct = self.direct_room(recipient);
        self.is_direct = direct.is_some();
        direct.unwrap_or_else(|| {
            let end = self.unread.end.max(self.unread.start + self.wanted());
            &raw mut self.buffer[self.unread.end..end]
        })
    }

    fn direct_room(&mut self, recipient: &mut impl Recipient) -> Option<*mut [u8]> {
        if self.placing.is_none() {
            self.begin_placing(recipient)?;
        }
        let placing = self.placing.as_mut().filter(|placing| !placing.has_hole)?;
        let target = recipient.target(&placing.header);
        let target = target.filter(|target| Some(target.start().addr()) == placing.target);
        placing.target = target.map(|target| target.start().addr());
        let len = placing.left() - LAST_WORD;
        let start = target?.start().wrapping_add(placing.placed);
        (len > 0).then(|| std::ptr::slice_from_raw_parts_mut(start, len))
    }

    /// Moves the front of an incomplete frame to its target, if much of it has yet to come.
    fn begin_placing(&mut self, recipient: &mut impl Recipient) -> Option<()> {
        let header = self.next_header()?;
        let front = &self.buffer[self.unread.clone()][header.framed_len()..];
        if front.len() + WORTH_PLACING > header.len as usize {
            return None;
        }
        let target = recipient.target(&header)?;
        target.gather(&[front.into()], Stores::Cached).ok()?;
        self.placing = Some(Placing {
            header,
            target: Some(target.start().addr()),
            placed: front.len(),
            has_hole: false,
        });
        self.unread = 0..0;
        Some(())
    }

    fn next_header(&self) -> Option<Header> {
        Header::peek(&self.buffer[self.unread.clone()], MAX_PAYLOAD).ok()?
    }

    /// How many unread bytes the buffer should hold. It stops at the header of a frame that is
    /// likely to be long, and in any case stays small enough for the cache.
    fn wanted(&self) -> usize {
        let (header, left) = match (&self.placing, self.next_header()) {
            (Some(placing), _) => (placing.header, placing.left()),
            (None, Some(header)) => (header, header.framed_len() + header.len as usize),
            (None, None) if self.expects_more => return EXTENDED_LEN,
            (None, None) => return READ_AHEAD,
        };
        if continues(&header) {
            left + EXTENDED_LEN
        } else {
            left.max(READ_AHEAD)
        }
    }

    /// Whether the room that was last asked for is a target.
    pub fn is_direct(&self) -> bool {
        self.is_direct
    }

    /// The kernel could not write to the room. Says whether that was a target, whose memory has
    /// then been unmapped.
    pub fn abandon_target(&mut self) -> bool {
        let placing = self.placing.as_mut().filter(|_| self.is_direct);
        placing.map(|placing| placing.has_hole = true).is_some()
    }

    /// Hands over the frames that `len` more bytes complete.
    #[inline]
    pub fn fill(&mut self, len: usize, recipient: &mut impl Recipient) -> Result<(), Malformed> {
        match &mut self.placing {
            Some(placing) if self.is_direct => placing.placed += len,
            _ => self.unread.end += len,
        }
        if self.placing.is_some() && !self.finish_placing(recipient) {
            return Ok(());
        }
        while let Some((header, payload)) =
            Header::read_from(&self.buffer[self.unread.clone()], MAX_PAYLOAD)?
        {
            recipient.take(&header, payload.into());
            self.unread.start += header.framed_len() + payload.len();
            self.expects_more = continues(&header);
        }
        Ok(())
    }

    fn finish_placing(&mut self, recipient: &mut impl Recipient) -> bool {
        let Some(placing) = self
            .placing
            .take_if(|placing| placing.left() <= self.unread.len())
        else {
            return false;
        };
        let Placing { header, target, .. } = placing;
        // With no target the packet fails as any would. With a new one it counts as lost.
        let now = recipient
            .target(&header)
            .map(|target| target.start().addr());
        if now.is_none() || now == target {
            recipient.take(
                &header,
                self.buffer[self.unread.start..][..placing.left()].into(),
            );
        }
        self.unread.start += placing.left();
        self.expects_more = continues(&header);
        true
    }
}

#[inline]
fn continues(header: &Header) -> bool {
    header.len == MAX_PAYLOAD && !header.opcode.traits().contains(Traits::LAST)
}

#[cfg(test)]
mod tests {
    use provider::abi::{QpType, WrOpcode};

    use super::*;
    use crate::wire::Opcode;

    /// Memory in which each packet goes at its header's address.
    struct Memory {
        bytes: Vec<u8>,
        is_open: bool,
        /// Each packet's length, and how much of it came through the buffer.
        taken: Vec<(u32, usize)>,
    }

    impl Recipient for Memory {
        fn target(&mut self, header: &Header) -> Option<Span<'_>> {
            let place = &mut self.bytes[header.extension.address as usize..][..header.len as usize];
            // SAFETY: the bytes are borrowed.
            self.is_open
                .then(|| unsafe { Span::new(place.as_mut_ptr(), place.len()) })
        }

        fn take(&mut self, header: &Header, payload: Span<'_>) {
            let end = header.extension.address as usize + header.len as usize;
            self.bytes[end - payload.len()..end].copy_from_slice(&payload.to_vec());
            self.taken.push((header.len, payload.len()));
        }
    }

    /// Frames of these lengths, the bytes that they carry, and memory for them.
    fn frames(lengths: &[u32], random: &mut fastrand::Rng) -> (Vec<u8>, Vec<u8>, Memory) {
        let (mut stream, mut data) = (Vec::new(), Vec::new());
        for &len in lengths {
            let opcode = Opcode::of_message(QpType::RC, WrOpcode::RDMA_WRITE, true, random.bool());
            let mut header = Header {
                opcode,
                len,
                ..Header::default()
            };
            let start = data.len();
            header.extension.address = start as u64;
            header.write_to(&mut stream);
            data.resize(start + len as usize, 0);
            random.fill(&mut data[start..]);
            stream.extend(&data[start..]);
        }
        let memory = Memory {
            bytes: vec![0; data.len()],
            is_open: true,
            taken: Vec::new(),
        };
        (stream, data, memory)
    }

    /// Feeds all of `stream`, in reads of at most `most()` bytes.
    fn feed(
        input: &mut Input,
        mut stream: &[u8],
        memory: &mut Memory,
        mut most: impl FnMut() -> usize,
    ) {
        while !stream.is_empty() {
            let room = input.room(memory);
            assert!(!room.is_empty());
            let piece = stream
                .split_off(..room.len().min(most()).min(stream.len()))
                .unwrap();
            // SAFETY: the room is the input's buffer or the memory's bytes, and the piece fits.
            unsafe { room.cast::<u8>().copy_from(piece.as_ptr(), piece.len()) };
            input.fill(piece.len(), memory).unwrap();
        }
    }

    #[test]
    fn every_frame_arrives_whole_however_the_stream_is_cut() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut placed = 0;
        for _ in 0..30 {
            let choices = [0, 3, 100, 40_000, 70_000, MAX_PAYLOAD, MAX_PAYLOAD];
            let lengths = [(); 12].map(|()| random.choice(choices).unwrap());
            let (stream, data, mut memory) = frames(&lengths, &mut random);
            let most = || 1 + (random.usize(..1 << 18) >> random.u32(..18));
            feed(&mut Input::new(), &stream, &mut memory, most);
            assert!(memory.taken.iter().map(|taken| taken.0).eq(lengths));
            assert!(memory.bytes == data);
            placed += memory
                .taken
                .iter()
                .filter(|taken| taken.1 == LAST_WORD)
                .count();
        }
        assert!(placed > 30, "{placed}");
    }

    #[test]
    fn a_target_that_is_withdrawn_is_touched_no_more_and_its_packet_never_succeeds() {
        for reopens in [false, true] {
            let (stream, _, mut memory) = frames(&[100_000, 5], &mut fastrand::Rng::with_seed(2));
            let (mut input, front) = (Input::new(), EXTENDED_LEN + 2000);
            feed(&mut input, &stream[..front], &mut memory, || 1000);
            memory.is_open = false;
            feed(&mut input, &stream[front..50_000], &mut memory, || 1000);
            memory.is_open = reopens;
            feed(&mut input, &stream[50_000..100_000], &mut memory, || 1000);
            assert!(memory.bytes[2000..].iter().all(|&byte| byte == 0));
            feed(&mut input, &stream[100_000..], &mut memory, || 1000);
            let expected = [(100_000, 98_000), (5, 5)];
            assert_eq!(memory.taken, expected[usize::from(reopens)..]);
        }
    }
}
