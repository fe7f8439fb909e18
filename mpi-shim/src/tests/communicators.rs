//! Making communicators, and keeping their messages apart.

use super::{Array, assert_fails, job};
use crate::raw::{Comm, Likeness, Mode, Session};
use crate::{Class, Rank, Result, Status, Tag};

/// The world rank of each peer, as its own message says.
fn roll_call(comm: &Comm) -> Result<Vec<u64>> {
    let own = Array::new(1, [comm.process().world_rank().0.into()]);
    let (heard, mut status) = (Array::zeroed(1, 1), Status::EMPTY);
    let mut names = vec![u64::MAX; comm.peer_count()];
    let send = |peer: usize| comm.start_send(own.all(), peer.into(), Tag(5), Mode::Standard);
    let sends = (0..names.len()).map(send).collect::<Result<Vec<_>>>()?;
    for _ in 0..names.len() {
        comm.start_receive(heard.all(), Rank::ANY, Tag::ANY)?
            .wait(comm.process(), &mut status)?;
        names[status.source.index()] = heard.items()[0];
    }
    sends
        .into_iter()
        .try_for_each(|mut send| send.wait(comm.process(), &mut status))?;
    Ok(names)
}

#[test]
fn a_split_orders_each_color_by_key_and_then_by_rank() {
    job(6, |world| {
        let me = world.rank().0;
        let part = world.split((me != 4).then_some(me % 2), -(me / 3))?;
        let expected = [Some(vec![0, 2]), Some(vec![3, 5, 1])][me as usize % 2].clone();
        assert_eq!(
            part.as_ref().map(roll_call).transpose()?,
            expected.filter(|_| me != 4)
        );
        assert_fails(world.split(Some(-5), 0), Class::Arg);
        let host_of = |rank| world.engine().host_of(crate::engine::WorldRank(rank));
        let host = world.split(Some(host_of(me as u32) as _), 0)?.unwrap();
        assert_eq!(
            world.split_shared(0)?.unwrap().compare(&host),
            Likeness::Congruent
        );
        Ok(())
    });
}

#[test]
fn copies_keep_their_messages_apart_though_ranks_number_them_differently() {
    job(3, |world| {
        let alone = Comm::alone(world.process());
        let _uneven = (0..world.rank().0)
            .map(|_| alone.duplicate())
            .collect::<Result<Vec<_>>>()?;
        let (started, mut request) = world.start_duplicate()?;
        let copy = world.duplicate()?;
        request.wait(world.process(), &mut { Status::EMPTY })?;
        let (me, comms) = (world.rank().index(), [world, &started, &copy]);
        let (next, words) = (Rank::from((me + 1) % 3), Array::new(1, 0..3));
        let send = |index: usize| {
            comms[index].start_send(words.part(index, 1), next, Tag(0), Mode::Standard)
        };
        let sends = [send(2)?, send(1)?, send(0)?];
        let (heard, mut status) = (Array::zeroed(1, 3), Status::EMPTY);
        for (index, comm) in comms.iter().enumerate() {
            comm.receive(heard.part(index, 1), Rank::ANY, Tag::ANY, &mut status)?;
        }
        heard.assert_holds(0..3, me);
        sends
            .into_iter()
            .try_for_each(|mut send| send.wait(world.process(), &mut status))?;
        assert_eq!(
            [
                world.compare(world),
                world.compare(&copy),
                world.compare(&alone)
            ],
            [Likeness::Identical, Likeness::Congruent, Likeness::Unequal]
        );
        Ok(())
    });
}

#[test]
fn a_subgroup_needs_only_its_members() {
    job(4, |world| {
        let group = world.group().include(&[3, 0, 2])?;
        let expected = (world.rank() != Rank(1)).then(|| vec![3, 0, 2]);
        if let Some(expected) = &expected {
            let comm = world.create_group(&group, Tag(9))?.unwrap();
            assert_eq!(&roll_call(&comm)?, expected);
            assert_fails(comm.create(world.group()), Class::Group);
        }
        assert_eq!(
            world.create(&group)?.as_ref().map(roll_call).transpose()?,
            expected
        );
        Ok(())
    });
}

#[test]
fn an_intercommunicator_can_be_copied_split_and_merged() {
    job(5, |world| {
        let is_odd = world.rank().0 % 2 == 1;
        let local = world.split(Some(is_odd.into()), 0)?.unwrap();
        let inter = local.create_inter(
            Rank(1),
            Some(world),
            Rank(if is_odd { 2 } else { 3 }),
            Tag(0),
        )?;
        let remote = if is_odd { vec![0, 2, 4] } else { vec![1, 3] };
        let (started, mut request) = inter.start_duplicate()?;
        request.wait(world.process(), &mut { Status::EMPTY })?;
        for comm in [&inter, &inter.duplicate()?, &started] {
            assert_eq!(roll_call(comm)?, remote);
        }
        // Rank 4's color has nobody on the other side.
        let pair = inter.split(Some(local.rank().0), 0)?;
        let partner = (world.rank().0 < 4).then(|| vec![world.rank().0 as u64 ^ 1]);
        assert_eq!(pair.as_ref().map(roll_call).transpose()?, partner);
        assert_eq!(roll_call(&inter.merge(!is_odd)?)?, [1, 3, 0, 2, 4]);
        assert_eq!(roll_call(&inter.merge(true)?)?, [0, 2, 4, 1, 3]);
        assert_fails(world.merge(true), Class::Comm);
        Ok(())
    });
}

#[test]
fn a_leader_with_a_bad_argument_fails_its_whole_group() {
    job(2, |world| {
        let class = [Class::Rank, Class::Other][world.rank().index()];
        assert_fails(
            world.create_inter(Rank(0), Some(world), Rank(7), Tag(0)),
            class,
        );
        assert_fails(
            world.create_inter(Rank(0), Some(world), Rank(0), Tag(0)),
            Class::Comm,
        );
        Ok(())
    });
}

#[test]
fn threads_make_communicators_at_the_same_time() {
    job(2, |world| {
        let parents = [world.duplicate()?, world.duplicate()?, world.duplicate()?];
        std::thread::scope(|scope| {
            for parent in &parents {
                scope.spawn(|| {
                    for _ in 0..20 {
                        assert_eq!(roll_call(&parent.duplicate().unwrap()).unwrap(), [0, 1]);
                    }
                });
            }
        });
        Ok(())
    });
}

#[test]
fn groups_alone_make_communicators() {
    job(4, |world| {
        let (process, is_odd) = (world.process(), world.rank().0 % 2 == 1);
        let all = Session::new(process).group("mpi://WORLD")?;
        let mut sides = [all.include(&[2, 0])?, all.include(&[1, 3])?];
        let mut names = [vec![2, 0], vec![1, 3]];
        sides.rotate_left(is_odd.into());
        names.rotate_left(is_odd.into());
        let [local, remote] = &sides;
        let side = Comm::from_group(process, local, b"side")?.unwrap();
        assert_eq!(roll_call(&side)?, names[0]);
        assert_fails(Comm::from_group(process, remote, b"side"), Class::Group);
        let join = |leader| Comm::from_groups(process, (local, Rank(1)), (remote, leader), b"both");
        assert!(join(Rank(2)).is_err());
        let both = join(Rank(1))?.unwrap();
        assert_eq!(roll_call(&both)?, names[1]);
        assert_eq!(both.merge(is_odd)?.group().session(), all.session());
        Ok(())
    });
}
