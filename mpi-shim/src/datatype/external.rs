//! The `external32` representation: big-endian, with the sizes that the standard fixes.

use std::ops::Range;

use rustc_apfloat::ieee::{Quad, X87DoubleExtended};
use rustc_apfloat::{Float, FloatConvert};

use super::basic::Number::{self, F80, I64, U32, U64};
use super::basic::external_size;
use super::buffer::{Buffer, advance};
use super::signature::Signature;
use crate::base::{Lent, LentMut};
use crate::error::Result;

/// Data is packed and converted about this many bytes at a time, so that they stay in the cache.
const STEP: usize = 64 << 10;
const WHOLE: &str = "both sides have whole items";

impl Buffer<'_> {
    /// As [`Buffer::pack`], in the `external32` representation.
    pub fn pack_external(self, packed: LentMut, position: &mut usize) -> Result<()> {
        let len = self.count() * self.datatype().external_size();
        let out = packed.skip(advance(position, len, packed.len())?);
        if len > 0 {
            // SAFETY: the bytes are lent to this call alone, and there are that many.
            let out = unsafe { std::slice::from_raw_parts_mut(out.as_ptr(), len) };
            encode(self, out);
        }
        Ok(())
    }

    /// Undoes [`Buffer::pack_external`].
    pub fn unpack_external(self, packed: Lent, position: &mut usize) -> Result<()> {
        let len = self.count() * self.datatype().external_size();
        let input = packed.skip(advance(position, len, packed.len())?);
        if len > 0 {
            // SAFETY: the bytes are lent to this call alone, and there are that many.
            let input = unsafe { std::slice::from_raw_parts(input.as_ptr(), len) };
            decode(input, self, self.bytes());
        }
        Ok(())
    }

    /// Overwrites its first `elements` from `stored`, which is all its items in `external32`.
    pub(crate) fn unpack_external_elements(self, stored: &[u8], elements: usize) {
        decode(stored, self, self.datatype().bytes_of_elements(elements));
    }
}

/// Stores all the data of `buffer` in `external`.
fn encode(buffer: Buffer<'_>, mut external: &mut [u8]) {
    let (signature, mut scratch) = (&buffer.datatype().0.signature, Vec::new());
    for step in steps(signature, buffer.bytes()) {
        scratch.resize(step.len(), 0);
        buffer.gather_from(step.start, (&mut scratch[..]).into());
        let mut native = &scratch[..];
        series(signature, step.len(), |number, len, count| {
            let from = native.split_off(..count * number.size()).expect(WHOLE);
            let to = external.split_off_mut(..count * len).expect(WHOLE);
            to_external(number, len, from, to);
        });
    }
}

/// Overwrites the first `bytes` of the data of `buffer` from `external`, which has all its items.
fn decode(mut external: &[u8], buffer: Buffer<'_>, bytes: usize) {
    let (signature, mut scratch) = (&buffer.datatype().0.signature, Vec::new());
    for step in steps(signature, buffer.bytes()).take_while(|step| step.start < bytes) {
        scratch.resize(step.len(), 0);
        let mut native = &mut scratch[..];
        series(signature, step.len(), |number, len, count| {
            let from = external.split_off(..count * len).expect(WHOLE);
            let to = native.split_off_mut(..count * number.size()).expect(WHOLE);
            to_native(number, len, from, to);
        });
        let wanted = step.end.min(bytes) - step.start;
        buffer.scatter_from(step.start, scratch[..wanted].into());
    }
}

/// Cuts `bytes` of packed data into parts that are whole periods of `signature`.
fn steps(signature: &Signature, bytes: usize) -> impl Iterator<Item = Range<usize>> {
    let len = STEP.next_multiple_of(signature.period().bytes.max(1));
    (0..bytes)
        .step_by(len)
        .map(move |start| start..bytes.min(start + len))
}

/// Shows `visit` each series of like numbers in `bytes` of packed data: their kind, the size of one
/// in `external32`, and how many there are.
fn series(signature: &Signature, bytes: usize, mut visit: impl FnMut(Number, usize, usize)) {
    signature.series(bytes, &mut |basic, count| {
        let (number, each) = basic.form().numbers();
        visit(number, external_size(basic) / each, count * each);
    });
}

fn to_external(number: Number, len: usize, from: &[u8], to: &mut [u8]) {
    match (number, len) {
        (F80, _) => map(from, to, |it| {
            let bits = u128::from_ne_bytes(it) & ((1 << 80) - 1);
            recode::<X87DoubleExtended, Quad>(bits).to_be_bytes()
        }),
        (I64 | U64, 4) => map(from, to, |it| (u64::from_ne_bytes(it) as u32).to_be_bytes()),
        (U32, 2) => map(from, to, |it| (u32::from_ne_bytes(it) as u16).to_be_bytes()),
        _ => reorder(len, from, to),
    }
}

fn to_native(number: Number, len: usize, from: &[u8], to: &mut [u8]) {
    match (number, len) {
        (F80, _) => map(from, to, |it| {
            recode::<Quad, X87DoubleExtended>(u128::from_be_bytes(it)).to_ne_bytes()
        }),
        (I64, 4) => map(from, to, |it| (i32::from_be_bytes(it) as i64).to_ne_bytes()),
        (U64, 4) => map(from, to, |it| (u32::from_be_bytes(it) as u64).to_ne_bytes()),
        (U32, 2) => map(from, to, |it| (u16::from_be_bytes(it) as u32).to_ne_bytes()),
        _ => reorder(len, from, to),
    }
}

/// Copies numbers of `len` bytes from this machine's byte order to big-endian, or back.
fn reorder(len: usize, from: &[u8], to: &mut [u8]) {
    match len {
        2 => map(from, to, |it| u16::from_ne_bytes(it).to_be_bytes()),
        4 => map(from, to, |it| u32::from_ne_bytes(it).to_be_bytes()),
        8 => map(from, to, |it| u64::from_ne_bytes(it).to_be_bytes()),
        16 => map(from, to, |it| u128::from_ne_bytes(it).to_be_bytes()),
        _ => to.copy_from_slice(from),
    }
}

fn map<const FROM: usize, const TO: usize>(
    from: &[u8],
    to: &mut [u8],
    convert: impl Fn([u8; FROM]) -> [u8; TO],
) {
    for (from, to) in from.as_chunks().0.iter().zip(to.as_chunks_mut().0) {
        *to = convert(*from);
    }
}

fn recode<From: FloatConvert<To>, To: Float>(bits: u128) -> u128 {
    From::from_bits(bits).convert(&mut false).value.to_bits()
}
