//! The predefined operations, on each family of elements.

use bytemuck::Pod;

use super::Builtin::*;
use super::*;
use crate::error::Class;

fn reduce<T: Pod, const N: usize>(
    op: Builtin,
    datatype: &Datatype,
    input: [T; N],
    mut inout: [T; N],
) -> [T; N] {
    let count = size_of_val(&input) as isize / datatype.extent();
    // SAFETY: the array holds `count` items, and outlives the call.
    let buffer = unsafe { Buffer::new(inout.as_mut_ptr().cast(), count as i64, datatype) }.unwrap();
    // SAFETY: both arrays hold `count` items.
    unsafe { Op::Builtin(op).reduce_local(input.as_ptr().cast(), buffer) }.unwrap();
    inout
}

#[test]
fn integers_wrap_and_compare_by_their_sign() {
    let [signed, unsigned] = [Basic::Int8, Basic::Uint8].map(Basic::datatype);
    let (left, right) = ([200_u8, 6, 0], [100, 3, 5]);
    let results = [
        (Sum, [44, 9, 5]),
        (Product, [32, 18, 0]),
        (Max, [200, 6, 5]),
        (Min, [100, 3, 0]),
        (LogicalAnd, [1, 1, 0]),
        (LogicalOr, [1, 1, 1]),
        (LogicalXor, [0, 0, 1]),
        (BitAnd, [64, 2, 0]),
        (BitOr, [236, 7, 5]),
        (BitXor, [172, 5, 5]),
        (Replace, left),
        (NoOp, right),
    ];
    for (op, expected) in results {
        assert_eq!(reduce(op, unsigned, left, right), expected, "{op:?}");
        assert_eq!(Builtin::from_code(op as u8), Some(op));
    }
    assert_eq!(reduce(Max, signed, left, right), [100, 6, 5]);
}

#[test]
fn complex_and_software_floats_multiply() {
    assert_eq!(
        reduce(
            Product,
            Basic::DoubleComplex.datatype(),
            [1.0, 2.0],
            [3.0, 4.0]
        ),
        [-5.0, 10.0]
    );
    let (two, three, six) = (0x4000_0000_u128 << 96, 0x4000_8000 << 96, 0x4001_8000 << 96);
    assert_eq!(
        reduce(Product, Basic::Real16.datatype(), [two], [three]),
        [six]
    );
    assert_eq!(
        reduce(Max, Basic::Real16.datatype(), [three], [two]),
        [three]
    );
}

#[test]
fn of_equal_values_the_lower_location_wins_and_padding_is_kept() {
    let (input, inout) = ([5_i64, 1, 7, 9, 2, 0], [5, 4 | 8 << 32, 7, 3, 6, 1]);
    let pairs = Basic::LongInt.datatype();
    assert_eq!(
        reduce(MaxLocation, pairs, input, inout),
        [5, 1 | 8 << 32, 7, 3, 6, 1]
    );
    assert_eq!(
        reduce(MinLocation, pairs, input, inout),
        [5, 1 | 8 << 32, 7, 3, 2, 0]
    );
}

#[test]
fn gaps_are_left_alone_across_several_stages() {
    let every_other = Datatype::resized(Basic::Int.datatype(), 0, 8_isize).unwrap();
    every_other.commit();
    let sums = reduce(
        Sum,
        &every_other,
        std::array::from_fn(|at| at as i32),
        [1; 5000],
    );
    assert!(
        (0..)
            .zip(sums)
            .all(|(at, sum)| sum == if at % 2 == 0 { at + 1 } else { 1 })
    );
}

#[test]
fn operations_exist_where_the_standard_defines_them() {
    for (op, element) in [
        (Sum, Basic::Byte),
        (BitOr, Basic::Double),
        (Max, Basic::Complex),
    ] {
        assert_eq!(op.kernel(element).unwrap_err().class(), Class::Op);
    }
    for &element in Basic::ALL.iter().filter(|element| element.size() > 0) {
        assert!(Replace.kernel(element).is_ok(), "{element:?}");
        let is_pair = element.datatype().elements_in(element.size()) == Some(2);
        assert_eq!(MinLocation.kernel(element).is_ok(), is_pair, "{element:?}");
    }
}
