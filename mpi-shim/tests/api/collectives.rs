//! Collectives on slices. The algorithms have their own tests, on the raw layer.

use mpi_shim::{Class, Op, Rank};

use crate::{assert_fails, job};

#[test]
fn equal_pieces_go_where_they_belong() {
    job(3, |world| {
        let (me, root) = (world.rank().0, Rank(1));
        let (mut all, mut own) = ([0; 3], [0]);
        world.gather(&[me * 10], if me == 1 { &mut all } else { &mut [] }, root)?;
        world.scatter(&all, &mut own, root)?;
        assert_eq!(own, [me * 10]);
        world.all_gather(&own, &mut all)?;
        assert_eq!(all, [0, 10, 20]);
        world.all_to_all(&[me, me + 10, me + 20], &mut all)?;
        assert_eq!(all, [0, 1, 2].map(|rank| rank + me * 10));
        world.reduce_scatter(&all, &mut own, Op::Max)?;
        assert_eq!(own, [20 + me]);
        world.reduce(&[me + 2], &mut own, Op::Product, root)?;
        world.broadcast(&mut own, root)?;
        assert_eq!(own, [24]);
        world.exclusive_scan(&[me + 1], &mut own, Op::Sum)?;
        assert_eq!(own[0], [24, 1, 3][me as usize]);
        world.scan(&[1 << me], &mut own, Op::BitOr)?;
        assert_eq!(own, [(2 << me) - 1]);
        Ok(())
    });
}

#[test]
fn varying_pieces_go_where_they_belong() {
    job(3, |world| {
        let (me, counts) = (world.rank().index(), [0, 1, 2]);
        let (mut own, mut all) = (vec![me as u16; me], [9; 3]);
        world.all_gather_varying(&own, &mut all, &counts)?;
        assert_eq!(all, [1, 2, 2]);
        world.scatter_varying(&[5, 6, 7], &counts, &mut own, Rank(0))?;
        world.gather_varying(&own, &mut all, &counts, Rank(2))?;
        assert_eq!(all, if me == 2 { [5, 6, 7] } else { [1, 2, 2] });
        let mut heard = vec![0; 3 * me];
        world.all_to_all_varying(&[me as u16; 3], &counts, &mut heard, &[me; 3])?;
        assert!(
            heard
                .iter()
                .copied()
                .eq((0..3).flat_map(|rank| vec![rank; me]))
        );
        Ok(())
    });
}

#[test]
fn every_rank_gets_the_same_bits_where_order_matters() {
    for count in [1, 5000] {
        let results = job(3, |world| {
            let mut sums = vec![[1e16, 1.0, -1e16][world.rank().index()]; count];
            let mut zeros = vec![[0.0, -0.0, 0.0][world.rank().index()]; count];
            world.all_reduce_in_place::<f64>(&mut sums, Op::Sum)?;
            world.all_reduce_in_place::<f64>(&mut zeros, Op::Min)?;
            Ok(Vec::from_iter(
                sums.iter().chain(&zeros).map(|value| value.to_bits()),
            ))
        });
        assert!(results.iter().all(|result| *result == results[0]));
    }
}

#[test]
fn slices_of_the_wrong_length_are_refused_before_anything_is_sent() {
    job(2, |world| {
        let (own, mut three) = ([1.0_f32; 2], [0.0; 3]);
        assert_fails(world.all_gather(&own, &mut three), Class::Count);
        assert_fails(world.all_to_all(&[0.0; 3], &mut three), Class::Count);
        assert_fails(world.all_reduce(&own, &mut three, Op::Sum), Class::Count);
        assert_fails(
            world.reduce_scatter(&own, &mut three, Op::Sum),
            Class::Count,
        );
        assert_fails(
            world.all_gather_varying(&own, &mut three, &[3]),
            Class::Count,
        );
        assert_fails(
            world.all_gather_varying(&own, &mut three, &[usize::MAX, 4]),
            Class::Count,
        );
        assert_fails(world.all_reduce_value(1.0, Op::BitXor), Class::Op);
        assert_eq!(world.all_reduce_value(1.0, Op::Sum)?, 2.0);
        Ok(())
    });
}
