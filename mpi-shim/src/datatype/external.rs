//! The `external32` representation: big-endian, with the sizes that the standard fixes.
#![forbid(unsafe_code)]

use rustc_apfloat::ieee::{Quad, X87DoubleExtended};
use rustc_apfloat::{Float, FloatConvert};

use super::basic::{Number, external_size};
use super::signature::Signature;

/// Shows `convert` each number of `bytes` of packed data: its kind, and its size in `external32`.
fn numbers(signature: &Signature, bytes: usize, mut convert: impl FnMut(Number, usize)) {
    signature.series(bytes, &mut |basic, count| {
        let (number, each) = basic.form().numbers();
        (0..count * each).for_each(|_| convert(number, external_size(basic) / each));
    });
}

/// Takes a number of `len` bytes from the front of `bytes`.
fn take(bytes: &mut &[u8], len: usize, big_endian: bool) -> u128 {
    let number = bytes.split_off(..len).expect("the data is whole items");
    let append = |value: u128, byte: &u8| value << 8 | u128::from(*byte);
    match big_endian {
        true => number.iter().fold(0, append),
        false => number.iter().rfold(0, append),
    }
}

/// Puts the low `len` bytes of `value` at the front of `bytes`.
fn put(bytes: &mut &mut [u8], len: usize, big_endian: bool, value: u128) {
    let number = bytes.split_off_mut(..len).expect("the room is whole items");
    number.copy_from_slice(&value.to_le_bytes()[..len]);
    if big_endian {
        number.reverse();
    }
}

fn recode<From: FloatConvert<To>, To: Float>(bits: u128) -> u128 {
    From::from_bits(bits).convert(&mut false).value.to_bits()
}

pub(super) fn from_native(signature: &Signature, mut native: &[u8], mut external: &mut [u8]) {
    numbers(signature, native.len(), |number, len| {
        let mut value = take(&mut native, number.size(), cfg!(target_endian = "big"));
        if number == Number::F80 {
            value = recode::<X87DoubleExtended, Quad>(value & ((1 << 80) - 1));
        }
        put(&mut external, len, true, value);
    });
}

pub(super) fn to_native(signature: &Signature, mut external: &[u8], mut native: &mut [u8]) {
    numbers(signature, native.len(), |number, len| {
        let value = match (number, take(&mut external, len, true)) {
            (Number::F80, quad) => recode::<Quad, X87DoubleExtended>(quad),
            (Number::I64, narrow) if len == 4 => narrow as i32 as u128,
            (_, value) => value,
        };
        put(
            &mut native,
            number.size(),
            cfg!(target_endian = "big"),
            value,
        );
    });
}
