//! Holds datatypes against a model that lists every element.

use fastrand::Rng;

use super::arrays::*;
use super::limits::MAX_DEPTH;
use super::*;
use crate::error::Class;

/// The standard's type map.
#[derive(Clone, Default)]
struct Model {
    elements: Vec<(isize, Basic)>,
    extent: isize,
}

impl Model {
    fn add(&mut self, part: &Self, count: i32, offset: isize) {
        for item in 0..count as isize {
            let moved = |&(at, basic)| (at + offset + item * part.extent, basic);
            self.elements.extend(part.elements.iter().map(moved));
        }
    }

    /// The offset of each byte of the stream of `count` items.
    fn bytes(&self, count: i32) -> Vec<isize> {
        let mut array = Self::default();
        array.add(self, count, 0);
        let bytes = |(at, basic): (isize, Basic)| at..at + basic.size() as isize;
        array.elements.into_iter().flat_map(bytes).collect()
    }
}

fn random(rng: &mut Rng, depth: u32) -> (Datatype, Model) {
    if depth == 0 {
        let basic = rng
            .choice([Basic::Char, Basic::Short, Basic::Int, Basic::Double])
            .unwrap();
        let model = Model {
            elements: vec![(0, basic)],
            extent: basic.size() as isize,
        };
        return (basic.datatype().clone(), model);
    }
    let ((old, part), mut model) = (random(rng, depth - 1), Model::default());
    let (count, length, stride) = (rng.i32(0..5), rng.i32(1..4), rng.i32(-4..5));
    let lengths: Vec<_> = (0..count).map(|_| rng.i32(0..3)).collect();
    let offsets: Vec<_> = (0..count).map(|_| rng.i32(-3..6)).collect();
    let datatype = match rng.u8(0..5) {
        0 => {
            model.add(&part, count, 0);
            Datatype::contiguous(count, &old)
        }
        1 => {
            (0..count)
                .for_each(|at| model.add(&part, length, (at * stride) as isize * part.extent));
            Datatype::vector(count, length, stride, &old)
        }
        2 => {
            for (&length, &offset) in lengths.iter().zip(&offsets) {
                model.add(&part, length, offset as isize * part.extent);
            }
            Datatype::indexed(&lengths, &offsets, &old)
        }
        3 => {
            let offsets: Vec<_> = offsets.iter().map(|&offset| offset as isize * 4).collect();
            let field = |(&length, &offset)| {
                let (field, part) = random(rng, depth - 1);
                model.add(&part, length, offset);
                field
            };
            let fields: Vec<_> = lengths.iter().zip(&offsets).map(field).collect();
            Datatype::structure(&lengths, &offsets, &fields)
        }
        _ => {
            model = part;
            Datatype::resized(&old, stride as isize, rng.isize(-8..40))
        }
    };
    let datatype = datatype.unwrap();
    datatype.commit();
    model.extent = datatype.extent();
    (datatype, model)
}

fn for_random_types(check: impl Fn(&mut Rng, &Datatype, &Model)) {
    for seed in 0..1500 {
        let mut rng = Rng::with_seed(seed);
        let (datatype, model) = random(&mut rng, seed as u32 % 4);
        check(&mut rng, &datatype, &model);
    }
}

fn offsets(layout: &Layout, count: usize) -> Vec<isize> {
    layout
        .blocks(count)
        .flat_map(|(at, len)| at..at + len as isize)
        .collect()
}

#[test]
fn blocks_bounds_and_contiguity_follow_the_type_map() {
    for_random_types(|rng, datatype, model| {
        let count = rng.i32(0..4);
        let (bytes, layout) = (model.bytes(count), datatype.layout());
        assert_eq!(offsets(layout, count as usize), bytes);
        let span =
            bytes.iter().min().map_or(0, |low| *low)..bytes.iter().max().map_or(0, |high| high + 1);
        assert_eq!(layout.span(count as usize), span);
        let items = Items::new(count.into(), datatype).unwrap();
        assert_eq!(items.bytes(), bytes.len());
        if let Some(first) = items.contiguous() {
            assert!(
                bytes
                    .iter()
                    .copied()
                    .eq(first..first + bytes.len() as isize)
            );
        }
    });
}

#[test]
fn any_part_of_the_stream_packs_and_unpacks() {
    for_random_types(|rng, datatype, model| {
        let (bytes, layout) = (model.bytes(3), datatype.layout());
        let span = layout.span(3);
        let mut memory: Vec<u8> = span.clone().map(|_| rng.u8(..)).collect();
        let skip = rng.usize(0..=bytes.len());
        let part = bytes[skip..rng.usize(skip..=bytes.len())].iter();
        let part: Vec<_> = part.map(|at| (at - span.start) as usize).collect();

        let mut packed = vec![0; part.len()];
        let base = memory.as_ptr().wrapping_offset(-span.start);
        // SAFETY: the memory covers the span, and `packed` is as long as the part.
        unsafe { layout.pack(base, skip, packed.as_mut_ptr(), part.len()) };
        assert!(packed.iter().eq(part.iter().map(|&at| &memory[at])));

        let mut expected = memory.clone();
        rng.fill(&mut packed);
        part.iter()
            .zip(&packed)
            .for_each(|(&at, &byte)| expected[at] = byte);
        let base = memory.as_mut_ptr().wrapping_offset(-span.start);
        // SAFETY: as above.
        unsafe { layout.unpack(base, skip, packed.as_ptr(), part.len()) };
        assert_eq!(memory, expected);
    });
}

#[test]
fn elements_are_counted_in_partial_items() {
    for_random_types(|rng, datatype, model| {
        let (sizes, count) = (
            model.elements.iter().map(|it| it.1.size()),
            model.elements.len(),
        );
        let elements = rng.usize(0..=3 * count);
        let bytes = sizes.clone().cycle().take(elements).sum();
        assert_eq!(datatype.bytes_of_elements(elements), bytes);
        assert_eq!(datatype.elements_in(bytes), Some(elements));
        if sizes.cycle().nth(elements).is_some_and(|next| next > 1) {
            assert_eq!(datatype.elements_in(bytes + 1), None);
        }
    });
}

#[test]
fn a_layout_survives_encoding_and_damage_stays_within_its_span() {
    for_random_types(|rng, datatype, _| {
        let mut bytes = Vec::new();
        datatype.layout().encode(&mut bytes);
        bytes.push(7);
        assert_eq!(
            Layout::decode(&bytes).unwrap(),
            (datatype.layout().clone(), &[7][..])
        );
        assert!(Layout::decode(&bytes[..bytes.len() - 2]).is_err());

        let at = rng.usize(..bytes.len());
        bytes[at] = rng.u8(..);
        if let Ok((layout, _)) = Layout::decode(&bytes) {
            let span = layout.span(1);
            let is_inside =
                |(at, len): (isize, usize)| span.start <= at && at + len as isize <= span.end;
            assert!(layout.blocks(1).take(100).all(is_inside));
        }
    });
}

fn int() -> &'static Datatype {
    Basic::Int.datatype()
}

fn structure(fields: &[(isize, &Datatype)]) -> Datatype {
    let (offsets, types): (Vec<_>, Vec<_>) =
        fields.iter().map(|&(at, it)| (at, it.clone())).unzip();
    Datatype::structure(&vec![1; fields.len()], &offsets, &types).unwrap()
}

#[test]
fn a_struct_is_padded_unless_a_marker_bounds_it() {
    let bounds = |datatype: Datatype| {
        (
            datatype.lower_bound(),
            datatype.extent(),
            datatype.true_extent(),
        )
    };
    let [double, char, lower, upper] = [
        Basic::Double,
        Basic::Char,
        Basic::LowerBound,
        Basic::UpperBound,
    ]
    .map(Basic::datatype);
    assert_eq!(bounds(structure(&[(0, double), (8, char)])), (0, 16, 9));
    let marked = structure(&[(-3, lower), (0, int()), (6, upper)]);
    assert_eq!(
        bounds(Datatype::contiguous(2, &marked).unwrap()),
        (-3, 18, 13)
    );
    assert_eq!(
        bounds(structure(&[(0, &marked), (16, double)])),
        (-3, 9, 24)
    );
    assert_eq!(
        bounds(Datatype::vector(3, 1, -2, int()).unwrap()),
        (-16, 20, 20)
    );
    assert_eq!(bounds(Basic::ShortInt.datatype().clone()), (0, 8, 8));
    assert_eq!(bounds(Basic::LongDoubleInt.datatype().clone()), (0, 32, 20));
}

fn indices(datatype: &Datatype) -> Vec<isize> {
    offsets(datatype.layout(), 1)
        .into_iter()
        .step_by(4)
        .map(|at| at / 4)
        .collect()
}

#[test]
fn a_subarray_takes_a_box_in_either_order() {
    let subarray = |order| Datatype::subarray(&[3, 4], &[2, 2], &[1, 2], order, int()).unwrap();
    assert_eq!(indices(&subarray(ORDER_C)), [6, 7, 10, 11]);
    assert_eq!(indices(&subarray(ORDER_FORTRAN)), [7, 8, 10, 11]);
    assert_eq!(
        (subarray(ORDER_C).lower_bound(), subarray(ORDER_C).extent()),
        (0, 48)
    );
}

#[test]
fn a_distributed_array_gives_each_index_to_its_owner() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..200 {
        let (sizes, grid) = ([0; 2].map(|_| rng.i32(1..9)), [0; 2].map(|_| rng.i32(1..4)));
        let blocks = [(sizes[0] + grid[0] - 1) / grid[0], rng.i32(1..4)];
        let (rank, given) = (rng.i32(0..grid[0] * grid[1]), [DEFAULT_BLOCK, blocks[1]]);
        let (processes, kinds) = (grid[0] * grid[1], [BLOCK, CYCLIC]);
        let share = Datatype::darray(
            processes,
            rank,
            &sizes,
            &kinds,
            &given,
            &grid,
            ORDER_C,
            int(),
        );
        let owner =
            |at: i32| at / sizes[1] / blocks[0] * grid[1] + at % sizes[1] / blocks[1] % grid[1];
        let owned = (0..sizes[0] * sizes[1]).filter(|&at| owner(at) == rank);
        let share = share.unwrap();
        assert!(indices(&share).into_iter().eq(owned.map(|at| at as isize)));
        assert_eq!(share.extent(), (4 * sizes[0] * sizes[1]) as isize);
    }
}

#[test]
fn dense_data_is_contiguous_however_it_was_described() {
    let dense = [
        Datatype::vector(5, 3, 3, int()),
        Datatype::indexed(&[1, 2, 3], &[0, 1, 3], int()),
        Datatype::subarray(&[2, 3, 4], &[2, 3, 4], &[0; 3], ORDER_C, int()),
        Ok(structure(&[(0, int()), (4, Basic::Float.datatype())])),
    ];
    for datatype in dense {
        assert_eq!(datatype.unwrap().0.contiguous_count, usize::MAX);
    }
}

#[test]
fn a_datatype_is_rebuilt_on_other_parts_whichever_width_made_it() {
    type Constructor = fn(&Datatype) -> crate::Result<Datatype>;
    const KINDS: &[i32] = &[BLOCK, CYCLIC];
    let constructors: [Constructor; 12] = [
        |old| Datatype::contiguous(3, old),
        |old| Datatype::vector(2_i64, 3, 5, old),
        |old| Datatype::hvector(2, 3, 40_isize, old),
        |old| Datatype::indexed(&[1, 2], &[7, 3], old),
        |old| Datatype::hindexed(&[1_i64, 2], &[56_i64, 8], old),
        |old| Datatype::indexed_block(2, &[7, 3], old),
        |old| Datatype::hindexed_block(2, &[56_isize, 8], old),
        |old| Datatype::structure(&[2], &[8_isize], std::slice::from_ref(old)),
        |old| Datatype::subarray(&[3, 4], &[2, 2], &[1, 2], ORDER_C, old),
        |old| Datatype::subarray(&[3_i64, 4], &[2, 2], &[1, 2], ORDER_FORTRAN, old),
        |old| Datatype::darray(6, 4, &[4, 7], KINDS, &[2, 1], &[2, 3], ORDER_C, old),
        |old| Datatype::darray(6, 4, &[4_i64, 7], KINDS, &[2, 1], &[2, 3], ORDER_C, old),
    ];
    for constructor in constructors {
        let of_longs = constructor(Basic::Long.datatype()).unwrap();
        let rebuilt = of_longs.rebuilt_on(&[int().clone()]).unwrap();
        let wanted = constructor(int()).unwrap();
        assert_eq!(
            (indices(&rebuilt), rebuilt.extent()),
            (indices(&wanted), wanted.extent())
        );
    }
}

#[test]
fn what_would_overflow_is_refused() {
    let huge = Datatype::vector(i32::MAX, i32::MAX, i32::MAX, Basic::Byte.datatype()).unwrap();
    assert_eq!(
        Datatype::contiguous(3, &huge).unwrap_err().class(),
        Class::Arg
    );
    assert!(Datatype::hindexed(&[1, 1], &[isize::MIN, isize::MAX - 4], int()).is_err());
    assert!(Datatype::resized(int(), isize::MAX, 1).is_err());
    let class = |count| Items::new(count, &huge).unwrap_err().class();
    assert_eq!(class(0), Class::Type);
    huge.commit();
    assert_eq!([class(3), class(-1)], [Class::Count; 2]);
}

#[test]
fn nesting_has_a_limit_that_the_stack_can_bear() {
    let wrap = |inner: &Datatype| {
        Datatype::structure(&[1, 1], &[1_isize, 0], &[inner.clone(), int().clone()])
    };
    let deepest = (0..MAX_DEPTH).fold(Basic::Char.datatype().clone(), |it, _| wrap(&it).unwrap());
    assert_eq!(wrap(&deepest).unwrap_err().class(), Class::Type);
    let mut bytes = Vec::new();
    deepest.layout().encode(&mut bytes);
    assert_eq!(Layout::decode(&bytes).unwrap().0.size(), deepest.size());
    assert_eq!(deepest.elements_in(1), Some(1));
}

#[test]
fn external32_is_big_endian_with_the_standard_sizes() {
    let one_and_a_half: u128 = match Basic::LongDouble.form() {
        Form::Real(Number::F80) => 0x3fff_c000 << 48,
        _ => 0x3fff_8000 << 96,
    };
    let native = [
        &(-2_i64).to_ne_bytes()[..],
        &1.0_f32.to_ne_bytes(),
        &one_and_a_half.to_ne_bytes(),
    ];
    let [long, float, wide] = [Basic::Long, Basic::Float, Basic::LongDouble].map(Basic::datatype);
    let datatype = structure(&[(0, long), (8, float), (12, wide)]);
    datatype.commit();
    let (mut native, mut packed, mut back) = (native.concat(), [9; 24], [9; 28]);
    // SAFETY: each array holds one item, and outlives the call that it is given to.
    let buffer =
        |memory: &mut [u8]| unsafe { Buffer::new(memory.as_mut_ptr(), 1, &datatype) }.unwrap();
    buffer(&mut native)
        .pack_external((&mut packed[..]).into(), &mut 0)
        .unwrap();
    buffer(&mut back)
        .unpack_external(packed[..].into(), &mut 0)
        .unwrap();
    assert!(
        buffer(&mut back)
            .unpack_external(packed[..].into(), &mut 1)
            .is_err()
    );
    assert_eq!(
        packed[..12],
        [255, 255, 255, 254, 0x3f, 0x80, 0, 0, 0x3f, 0xff, 0x80, 0]
    );
    assert_eq!(back[..], native);
}

#[test]
fn long_data_goes_to_external32_and_back_as_far_as_it_is_wanted() {
    const ITEMS: u32 = 9000;
    let fields = [Basic::UnsignedLong, Basic::WideChar, Basic::Short].map(Basic::datatype);
    let datatype = structure(&[(0, fields[0]), (8, fields[1]), (14, fields[2])]);
    datatype.commit();
    let (mut native, mut expected) = (Vec::new(), Vec::new());
    for item in 0..ITEMS {
        let (long, short) = (!item, !item as u16);
        native.extend(u64::from(long).to_ne_bytes());
        native.extend(u32::from(short).to_ne_bytes());
        native.extend([[9; 2], short.to_ne_bytes()].concat());
        expected.extend(long.to_be_bytes());
        expected.extend(short.to_be_bytes().repeat(2));
    }
    let (mut packed, mut back) = (vec![0; expected.len()], vec![9; native.len()]);
    let buffer = |memory: &mut [u8]| {
        // SAFETY: each vector holds that many items, and outlives the call that it is given to.
        unsafe { Buffer::new(memory.as_mut_ptr(), ITEMS.into(), &datatype) }.unwrap()
    };
    buffer(&mut native)
        .pack_external((&mut packed[..]).into(), &mut 0)
        .unwrap();
    assert!(packed == expected);
    buffer(&mut back).unpack_external_elements(&packed, 8000 * 3 + 1);
    native[8000 * 16 + 8..].fill(9);
    assert!(back == native);
}

#[test]
fn a_count_may_exceed_32_bits_but_not_the_address_space() {
    assert_eq!(Items::new(1 << 40, int()).unwrap().bytes(), 4 << 40);
    let class = |count| Items::new(count, int()).unwrap_err().class();
    assert_eq!([1 << 61, i64::MAX, i64::MIN].map(class), [Class::Count; 3]);
}

#[test]
fn a_part_of_a_buffer_never_leaves_it() {
    let mut words = [0_i32; 4];
    let start = words.as_mut_ptr().cast::<u8>();
    // SAFETY: the array outlives the buffer.
    let all = unsafe { Buffer::new(start, 4, int()) }.unwrap();
    let part = |first, count| {
        let part = all.part(first, count);
        (part.address().addr() - start.addr(), part.count())
    };
    assert_eq!(
        [part(1, 2), part(3, 9), part(9, 9)],
        [(4, 2), (12, 1), (16, 0)]
    );
}
