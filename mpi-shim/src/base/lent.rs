//! Memory that a caller lends to the library.
//!
//! The promise that the bytes exist is made once, to [`Lent::new`] or [`LentMut::new`], and all that
//! is done with them afterwards is safe. No reference to them is ever made, so they may be part of
//! a window that peers are writing.

use std::marker::PhantomData;

use verbs::raw::copy_racing;

/// Bytes that may be read. An operation that outlives its call takes a `Lent<'static>`, and uses
/// no copy of it once it has completed or the engine has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lent<'a> {
    start: *const u8,
    len: usize,
    borrow: PhantomData<&'a [u8]>,
}

/// Bytes that may be written, and read once they have been. The rest is as for [`Lent`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LentMut<'a>(Lent<'a>);

// SAFETY: the loan is to the library and not to a thread, and every access allows for races.
unsafe impl Send for Lent<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Lent<'_> {}

impl<'a> Lent<'a> {
    /// No bytes.
    pub const EMPTY: Self = Self {
        start: std::ptr::dangling(),
        len: 0,
        borrow: PhantomData,
    };

    /// The `len` bytes at `start`, which may be null if there are none.
    ///
    /// # Safety
    /// They must stay readable until each operation that is given them has completed, or a wait
    /// has failed.
    #[inline(always)]
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        let borrow = PhantomData;
        Self { start, len, borrow }
    }

    /// The same bytes, for an operation that outlives the call that starts it.
    ///
    /// # Safety
    /// As for [`Lent::new`].
    #[inline(always)]
    pub unsafe fn extend(self) -> Lent<'static> {
        // SAFETY: the caller's promise.
        unsafe { Lent::new(self.start, self.len) }
    }

    /// The first byte.
    #[inline(always)]
    pub fn as_ptr(self) -> *const u8 {
        self.start
    }

    /// How many bytes there are.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether there are none.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// As many of the first `len` bytes as there are.
    #[inline(always)]
    #[must_use]
    pub fn first(self, len: usize) -> Self {
        let len = len.min(self.len);
        Self { len, ..self }
    }

    /// The bytes from `offset` on, if there are any.
    #[inline(always)]
    #[must_use]
    pub fn skip(self, offset: usize) -> Self {
        let offset = offset.min(self.len);
        Self {
            start: self.start.wrapping_add(offset),
            len: self.len - offset,
            ..self
        }
    }

    /// The first 32 bytes, or as many as there are and then zeros. Whole words go straight to registers.
    #[inline(always)]
    pub fn to_words(self) -> [u64; 4] {
        if !self.len.is_multiple_of(8) {
            std::hint::cold_path();
            let mut words = [0; 4];
            LentMut::from(bytemuck::bytes_of_mut(&mut words)).store(self);
            return words;
        }
        let mut words = [0; 4];
        for (index, word) in words.iter_mut().enumerate() {
            if self.len <= index * 8 {
                break;
            }
            // SAFETY: the word is among the lent bytes.
            *word = unsafe { load_word(self.start.add(index * 8)) };
        }
        words
    }

    /// Appends a copy of the bytes to `vector`.
    #[inline]
    pub fn append_to(self, vector: &mut Vec<u8>) {
        vector.reserve(self.len);
        // SAFETY: the room has been reserved, and the copy fills it.
        unsafe {
            copy(self.start, vector.as_mut_ptr().add(vector.len()), self.len);
            vector.set_len(vector.len() + self.len);
        }
    }
}

impl<'a> LentMut<'a> {
    /// No bytes.
    pub const EMPTY: Self = Self(Lent::EMPTY);

    /// The `len` bytes at `start`, which may be null if there are none.
    ///
    /// # Safety
    /// They must stay writable, with no reference to them in use, until each operation that is
    /// given them has completed, or a wait has failed.
    #[inline(always)]
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { Lent::new(start, len) })
    }

    /// The same bytes, for an operation that outlives the call that starts it.
    ///
    /// # Safety
    /// As for [`LentMut::new`].
    #[inline(always)]
    pub unsafe fn extend(self) -> LentMut<'static> {
        // SAFETY: the caller's promise.
        LentMut(unsafe { self.0.extend() })
    }

    /// The first byte.
    #[inline(always)]
    pub fn as_ptr(self) -> *mut u8 {
        self.0.start.cast_mut()
    }

    /// How many bytes there are.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.0.len
    }

    /// Whether there are none.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// As many of the first `len` bytes as there are.
    #[inline(always)]
    #[must_use]
    pub fn first(self, len: usize) -> Self {
        Self(self.0.first(len))
    }

    /// The bytes from `offset` on, if there are any.
    #[inline(always)]
    #[must_use]
    pub fn skip(self, offset: usize) -> Self {
        Self(self.0.skip(offset))
    }

    /// Stores as much of `source` as fits, and returns the room that is left. They may overlap.
    #[inline(always)]
    pub fn store<'b>(self, source: impl Into<Lent<'b>>) -> Self {
        let source = source.into().first(self.len());
        // SAFETY: both sides are lent, and have that many bytes.
        unsafe { copy(source.start, self.as_ptr(), source.len) };
        self.skip(source.len)
    }

    /// Sets every byte to zero.
    pub fn clear(self) {
        static ZEROS: [u8; 4096] = [0; _];
        let mut rest = self;
        while !rest.is_empty() {
            rest = rest.store(&ZEROS[..]);
        }
    }
}

impl<'a> From<&'a [u8]> for Lent<'a> {
    #[inline(always)]
    fn from(bytes: &'a [u8]) -> Self {
        // SAFETY: the result cannot outlive the slice.
        unsafe { Self::new(bytes.as_ptr(), bytes.len()) }
    }
}

impl<'a> From<&'a mut [u8]> for LentMut<'a> {
    #[inline(always)]
    fn from(bytes: &'a mut [u8]) -> Self {
        // SAFETY: the result cannot outlive the slice, which it borrows exclusively.
        unsafe { Self::new(bytes.as_mut_ptr(), bytes.len()) }
    }
}

impl<'a> From<LentMut<'a>> for Lent<'a> {
    #[inline(always)]
    fn from(bytes: LentMut<'a>) -> Self {
        bytes.0
    }
}

/// A word as it is in memory, whether others write it or it is the padding of a struct.
///
/// # Safety
/// It must be readable.
#[inline(always)]
unsafe fn load_word(from: *const u8) -> u64 {
    let word;
    // SAFETY: the caller's promise, and either way of loading is one that the compiler cannot see through.
    unsafe {
        cfg_select! {
            target_arch = "x86_64" => std::arch::asm!(
                "mov {}, [{}]", lateout(reg) word, in(reg) from, options(nostack, readonly, preserves_flags)
            ),
            _ => {
                let mut copy = 0_u64;
                copy_racing(from, (&raw mut copy).cast(), 8);
                word = copy;
            }
        }
    }
    word
}

/// The reverse of [`load_word`].
///
/// # Safety
/// The word must be writable.
#[inline(always)]
unsafe fn store_word(to: *mut u8, word: u64) {
    // SAFETY: as for a load.
    unsafe {
        cfg_select! {
            target_arch = "x86_64" => std::arch::asm!("mov [{}], {}", in(reg) to, in(reg) word, options(nostack, preserves_flags)),
            _ => copy_racing((&raw const word).cast(), to, 8),
        }
    }
}

/// [`copy_racing`], with no call for a few bytes: that would be a tenth of a small message's cost.
///
/// # Safety
/// As for that function, but the pointers may be null if `len` is 0.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise. The first and the last word together cover the bytes.
    unsafe {
        match len {
            0 => {}
            8..=16 => {
                let ends = [0, len - 8].map(|offset| (offset, load_word(from.add(offset))));
                ends.into_iter()
                    .for_each(|(offset, word)| store_word(to.add(offset), word));
            }
            _ => copy_racing(from, to, len),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_of_any_length_touches_only_the_bytes_that_both_sides_have() {
        let source: Vec<u8> = (1..=40).collect();
        for (len, room) in (0..=40).flat_map(|len| [(len, 40), (40, len)]) {
            let (mut target, stored) = ([0; 42], len.min(room));
            let left = LentMut::from(&mut target[1..=room]).store(&source[..len]);
            assert_eq!(left.len(), room - stored);
            assert_eq!(target[1..=stored], source[..stored]);
            assert_eq!((target[0], target[stored + 1]), (0, 0));
            let words = Lent::from(&source[..stored]).to_words();
            assert_eq!(bytemuck::bytes_of(&words), &target[1..=32]);
        }
    }
}
