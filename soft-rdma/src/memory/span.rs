//! Copies and atomics on memory that other threads and processes may be using at the same time.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use provider::abi::Sge;

use super::guard::{self, Fault};
use super::{LINE, Stores};
use crate::limits::MAX_SGES;

/// The pieces of one packet's payload.
pub type Spans<'a> = arrayvec::ArrayVec<Span<'a>, MAX_SGES>;

/// Bytes that the device may touch for `'a`. No Rust reference to them is ever made.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    start: *mut u8,
    len: usize,
    memory: PhantomData<&'a ()>,
}

/// As `try_for_each`, with no loop to set up for the one item that most lists have.
#[inline(always)]
fn each<T, E>(items: &[T], mut visit: impl FnMut(&T) -> Result<(), E>) -> Result<(), E> {
    if let [only] = items {
        return visit(only);
    }
    for item in items {
        visit(item)?;
    }
    Ok(())
}

impl<'a> From<&'a [u8]> for Span<'a> {
    /// A span to copy from.
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self {
            start: bytes.as_ptr().cast_mut(),
            len: bytes.len(),
            memory: PhantomData,
        }
    }
}

impl<'a> Span<'a> {
    /// # Safety
    /// For `'a`, the bytes must be mapped for reading, and for writing if the span is written to;
    /// or else the guard must be installed.
    #[inline]
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self {
            start,
            len,
            memory: PhantomData,
        }
    }

    /// The bytes at an entry's own address, whatever its key.
    ///
    /// # Safety
    /// As for [`Self::new`].
    #[inline(always)]
    pub unsafe fn unregistered(sge: &Sge) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            Self::new(
                std::ptr::with_exposed_provenance_mut(sge.addr as usize),
                sge.length as usize,
            )
        }
    }

    /// Appends the memory behind `len` bytes at `offset` of a scatter/gather list, which the caller
    /// knows to be long enough. `locate` finds that of one entry.
    #[inline(never)]
    pub fn cut<E>(
        list: &[Sge],
        mut offset: u32,
        mut len: u32,
        spans: &mut Spans<'a>,
        locate: impl Fn(&Sge) -> Result<Self, E>,
    ) -> Result<(), E> {
        for sge in list {
            let part = len.min(sge.length.saturating_sub(offset));
            if part > 0 {
                spans.push(locate(sge)?.part(offset, part));
            }
            (offset, len) = (offset.saturating_sub(sge.length), len - part);
        }
        Ok(())
    }

    /// Runs `body` on what [`Self::cut`] gives. Most lists have one entry, which needs no array.
    #[inline(always)]
    pub fn with_part<T, E>(
        list: &[Sge],
        offset: u32,
        len: u32,
        locate: impl Fn(&Sge) -> Result<Self, E>,
        body: impl FnOnce(&[Self]) -> T,
    ) -> Result<T, E> {
        match list {
            [only] if len > 0 => Ok(body(&[locate(only)?.part(offset, len)])),
            _ => {
                let mut spans = Spans::new();
                Self::cut(list, offset, len, &mut spans, locate)?;
                Ok(body(&spans))
            }
        }
    }

    #[inline(always)]
    fn part(mut self, offset: u32, len: u32) -> Self {
        self.take(offset as usize);
        self.take(len as usize)
    }

    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline]
    pub fn start(self) -> *mut u8 {
        self.start
    }

    /// Splits off the first `len` bytes.
    #[inline]
    pub fn take(&mut self, len: usize) -> Self {
        assert!(len <= self.len);
        let front = Self { len, ..*self };
        self.start = self.start.wrapping_add(len);
        self.len -= len;
        front
    }

    /// Its last `len` bytes.
    #[inline]
    pub fn end(mut self, len: usize) -> Self {
        self.take(self.len.wrapping_sub(len));
        self
    }

    /// Copies `source`, which has the same length, into this span.
    #[inline(always)]
    fn copy_from(self, source: Span<'_>) -> Result<(), Fault> {
        debug_assert_eq!(self.len, source.len);
        // SAFETY: both spans are valid for their length, or guarded.
        unsafe { guard::copy(self.start, source.start, self.len) }
    }

    /// As [`Self::copy_from`], with `stores`.
    #[inline(always)]
    fn copy_with(self, source: Span<'_>, stores: Stores) -> Result<(), Fault> {
        match stores {
            Stores::Cached => self.copy_from(source),
            // SAFETY: both spans are valid for their length, or guarded.
            Stores::Streaming => unsafe { guard::stream(self.start, source.start, self.len) },
        }
    }

    /// Copies `pieces`, one after the other, to the front of this span.
    #[inline(always)]
    pub fn gather(mut self, pieces: &[Span<'_>], stores: Stores) -> Result<(), Fault> {
        each(
            pieces,
            #[inline(always)]
            |&piece| self.take(piece.len).copy_with(piece, stores),
        )
    }

    /// Fills `pieces`, one after the other, from the front of this span.
    #[inline(always)]
    pub fn scatter(mut self, pieces: &[Span<'_>], stores: Stores) -> Result<(), Fault> {
        each(
            pieces,
            #[inline(always)]
            |piece| piece.copy_with(self.take(piece.len), stores),
        )
    }

    /// Copies this span to the end of `bytes`.
    #[inline]
    pub fn append_to(self, bytes: &mut Vec<u8>) -> Result<(), Fault> {
        bytes.reserve(self.len);
        // SAFETY: the room has been reserved, and counts as filled only once it is.
        unsafe {
            Span::new(bytes.as_mut_ptr().add(bytes.len()), self.len).copy_from(self)?;
            bytes.set_len(bytes.len() + self.len);
        }
        Ok(())
    }

    /// A copy of the device's own bytes, which cannot fault.
    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let _ = self.append_to(&mut bytes);
        bytes
    }

    /// As [`Self::gather`] for a WRITE: a program that polls the last 8 bytes sees them change
    /// once, and after all the others.
    #[inline(always)]
    pub fn place(self, pieces: &[Span<'_>], stores: Stores) -> Result<(), Fault> {
        match pieces {
            [front @ .., last] if last.len >= 8 || front.is_empty() => {
                self.gather(front, stores)?;
                self.end(last.len).place_one(*last, stores)
            }
            _ => self.place_split_word(pieces, stores),
        }
    }

    #[inline(never)]
    fn place_split_word(mut self, pieces: &[Span<'_>], stores: Stores) -> Result<(), Fault> {
        let mut tail = [0u8; 8];
        let tail_len = self.len.min(tail.len());
        // SAFETY: `tail` outlives the span, and is not otherwise used while the span is.
        let mut staged = unsafe { Span::new(tail.as_mut_ptr(), tail_len) };
        let mut body = self.take(self.len - tail_len);
        for mut piece in pieces.iter().copied() {
            let direct = piece.len.min(body.len);
            if direct > 0 {
                body.take(direct).copy_with(piece.take(direct), stores)?;
            }
            staged.take(piece.len).copy_from(piece)?;
        }
        fence(Ordering::Release);
        match self.word() {
            Some(word) if !guard::is_installed() => {
                word.store(u64::from_ne_bytes(tail), Ordering::Relaxed);
                Ok(())
            }
            _ => self.copy_from(Span::from(&tail[..tail_len])),
        }
    }

    /// As [`Self::place`], from one piece of the same length.
    #[inline(always)]
    pub fn place_one(self, piece: Span<'_>, stores: Stores) -> Result<(), Fault> {
        let is_plain = self.start.addr().is_multiple_of(8) && !guard::is_installed();
        // SAFETY: the spans are valid as no guard is installed, and have that many words.
        unsafe {
            match piece.len {
                LINE if is_plain => self.place_words::<{ LINE / 8 }>(piece),
                8 if is_plain => self.place_words::<1>(piece),
                _ => return self.place_bytes(piece, stores),
            }
        }
        Ok(())
    }

    /// # Safety
    /// Both spans must be valid for `WORDS` words, and this one aligned.
    #[inline(always)]
    unsafe fn place_words<const WORDS: usize>(self, piece: Span<'_>) {
        // SAFETY: the caller's promise.
        unsafe { self.store_words(piece.start.cast::<[u64; WORDS]>().read_unaligned()) }
    }

    /// Stores `words`, the last one last.
    ///
    /// # Safety
    /// The span must be valid for that many words, and aligned.
    #[inline(always)]
    pub(super) unsafe fn store_words<const WORDS: usize>(self, words: [u64; WORDS]) {
        // SAFETY: the caller's promise.
        let target = unsafe { &*self.start.cast::<[AtomicU64; WORDS]>() };
        for index in 0..WORDS - 1 {
            target[index].store(words[index], Ordering::Relaxed);
        }
        target[WORDS - 1].store(words[WORDS - 1], Ordering::Release);
    }

    #[inline(never)]
    fn place_bytes(mut self, mut piece: Span<'_>, stores: Stores) -> Result<(), Fault> {
        let body = self.len.saturating_sub(8);
        self.take(body).copy_with(piece.take(body), stores)?;
        fence(Ordering::Release);
        if !self.is_word() || guard::is_installed() {
            return self.copy_from(piece);
        }
        // SAFETY: both spans are one word, and are valid as no guard is installed.
        unsafe { self.place_words::<1>(piece) };
        Ok(())
    }

    /// Compare-and-swap on an aligned 8-byte span; returns what it held.
    pub fn compare_swap(self, expected: u64, new: u64) -> Result<u64, Fault> {
        let word = self.word().ok_or(Fault)?;
        // SAFETY: the word is aligned, and valid or guarded.
        unsafe { guard::compare_swap(word.as_ptr(), expected, new) }
    }

    /// Fetch-and-add on an aligned 8-byte span; returns what it held.
    pub fn fetch_add(self, addend: u64) -> Result<u64, Fault> {
        let word = self.word().ok_or(Fault)?;
        // SAFETY: the word is aligned, and valid or guarded.
        unsafe { guard::fetch_add(word.as_ptr(), addend) }
    }

    /// Whether the span is one aligned 8-byte word.
    #[inline]
    pub fn is_word(self) -> bool {
        self.len == 8 && self.start.addr().is_multiple_of(8)
    }

    #[inline]
    fn word(self) -> Option<&'a AtomicU64> {
        // SAFETY: the span is an aligned word that lives for `'a`.
        self.is_word()
            .then(|| unsafe { AtomicU64::from_ptr(self.start.cast()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placing_joins_pieces_wherever_they_are_cut() {
        let source: Vec<u8> = (1..=72).collect();
        for len in 0..=source.len() {
            for cut in 0..=len {
                let mut target = [0u64; 10];
                // SAFETY: `target` is larger than `len`, and unused while the span is.
                let span = unsafe { Span::new(target.as_mut_ptr().cast(), len) };
                let pieces = [source[..cut].into(), source[cut..len].into()];
                span.place(&pieces[usize::from(cut == 0)..], Stores::Cached)
                    .unwrap();
                let bytes: &[u8] = bytemuck::cast_slice(&target);
                assert_eq!(bytes[..len], source[..len]);
                assert!(bytes[len..].iter().all(|&byte| byte == 0));
            }
        }
    }
}
