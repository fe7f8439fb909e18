//! Pointers, non-blocking calls, atomic mode and failures, where several ranks matter.

use std::sync::Barrier;

use super::Direction::{Read, Write};
use super::*;
use crate::Status;
use crate::file::Whence;

/// Gives each of the job's ranks every so many bytes of the file.
fn interleave(me: &Member, file: &File) -> Result<()> {
    let filetype = Datatype::resized(byte(), 0, me.world.size() as isize)?;
    set_view(file, me.rank, &filetype)
}

#[test]
fn writes_at_the_shared_pointer_neither_overlap_nor_leave_gaps() {
    job(3, |me| {
        let (file, mut record) = (me.open(NEW)?, [1 + me.rank as u8; 5]);
        for round in 0..4 {
            for _ in 0..10 {
                file.run(transfer(Write, Place::Shared, &mut record, byte()))?;
            }
            file.run(together(transfer(
                Write,
                Place::Shared,
                &mut record[..=me.rank],
                byte(),
            )))?;
            me.barrier();
            assert_eq!(file.position(Place::Shared)?, (round + 1) * 156);
            me.barrier();
        }
        file.seek_shared(-6, Whence::Current)?;
        assert_eq!(file.position(Place::Shared)?, 4 * 156 - 6);
        file.close()?;
        let contents = me.contents();
        assert_eq!(contents.len(), 4 * 156);
        for (unordered, ordered) in contents.chunks(156).map(|round| round.split_at(150)) {
            let own = unordered.chunks(5).filter(|it| *it == record).count();
            assert_eq!((own, ordered), (10, &[1, 2, 2, 3, 3, 3][..]));
        }
        let folder = std::fs::read_dir(me.path.parent().unwrap()).unwrap();
        assert_eq!(folder.count(), 1);
        Ok(())
    });
}

#[test]
fn the_shared_pointer_moves_while_rank_0_makes_no_call() {
    let outside_mpi = Barrier::new(2);
    job(2, move |me| {
        let file = me.open(NEW)?;
        if me.rank == 1 {
            file.run(transfer(Write, Place::Shared, &mut [7; 3], byte()))?;
        }
        outside_mpi.wait();
        assert_eq!(file.position(Place::Shared)?, 3);
        file.close()
    });
}

#[test]
fn a_non_blocking_collective_waits_for_no_rank_and_holds_up_no_independent_call() {
    let outside_mpi = Barrier::new(2);
    job(2, move |me| {
        let (file, process) = (me.open(NEW)?, me.job.process());
        interleave(me, &file)?;
        let mut data = [me.rank as u8; 4];
        let write = together(transfer(Write, Place::Individual, &mut data, byte()));
        let mut status = Status::EMPTY;
        if me.rank == 1 {
            outside_mpi.wait();
        }
        let mut requests = [file.start(write)?, file.start(write)?];
        if me.rank == 0 {
            let mut room = vec![0; 1 << 20];
            let mut read = file.start(transfer(Read, Place::At(0), &mut room, byte()))?;
            read.wait(process, &mut status)?;
            assert_eq!(status.bytes, 0);
            outside_mpi.wait();
        }
        file.run(write)?;
        for request in requests.iter_mut().rev() {
            request.wait(process, &mut status)?;
            assert_eq!(status.bytes, 4);
        }
        file.close()?;
        assert_eq!(me.contents(), [0, 1].repeat(12));
        Ok(())
    });
}

#[test]
fn closing_completes_a_write_whose_request_was_freed() {
    job(1, |me| {
        let (file, mut data) = (me.open(NEW)?, vec![5; 1 << 20]);
        let request = file.start(transfer(Write, Place::At(0), &mut data, byte()))?;
        request.free(me.job.process())?;
        file.close()?;
        assert!(me.contents() == data);
        Ok(())
    });
}

#[test]
fn the_failure_of_a_write_whose_request_was_freed_comes_from_the_next_sync_or_close() {
    job(1, |me| {
        let file = me.open_at("/dev/full".as_ref(), Mode::WRITE_ONLY, &[])?;
        let mut data = vec![5; 1 << 20];
        let write = transfer(Write, Place::At(0), &mut data, byte());
        file.start(write)?.free(me.job.process())?;
        assert_fails(file.sync(), Class::NoSpace);
        file.sync()?;
        file.start(together(write))?.free(me.job.process())?;
        assert_fails(file.close(), Class::NoSpace);
        Ok(())
    });
}

#[test]
fn in_atomic_mode_a_read_sees_all_of_a_write_or_none() {
    job(3, |me| {
        let file = me.open_at(me.path, NEW, &[("cb_buffer_size", "64")])?;
        file.set_size(1000)?;
        file.set_atomic(true)?;
        set_view(&file, 0, &Datatype::resized(byte(), 0, 2_isize)?)?;
        for round in 0..40 {
            let mut data = [round * 3 + me.rank as u8; 500];
            file.run(transfer(Write, Place::At(0), &mut data, byte()))?;
            file.run(transfer(Read, Place::At(0), &mut data, byte()))?;
            assert_eq!(data, [data[0]; 500]);
        }
        file.close()
    });
}

#[test]
fn a_full_disk_under_the_one_aggregator_is_an_error_on_every_rank() {
    job(3, |me| {
        let hints = [("cb_nodes", "1"), ("cb_buffer_size", "64")];
        let file = me.open_at("/dev/full".as_ref(), Mode::WRITE_ONLY, &hints)?;
        interleave(me, &file)?;
        let mut data = [0; 100];
        let alone = transfer(Write, Place::At(0), &mut data, byte());
        for write in [alone, together(alone)] {
            assert_fails(file.run(write), Class::NoSpace);
            let mut request = file.start(write)?;
            let outcome = request.wait(me.job.process(), &mut { Status::EMPTY });
            assert_fails(outcome, Class::NoSpace);
        }
        file.close()
    });
}

#[test]
fn a_rank_whose_collective_call_is_refused_leaves_no_other_waiting() {
    job(3, |me| {
        let file = me.open(NEW)?;
        interleave(me, &file)?;
        let (place, mut data) = (Place::At([0, -1, 0][me.rank]), [7; 2]);
        let outcome = file.run(together(transfer(Write, place, &mut data, byte())));
        let class = outcome.err().map(|error| error.class());
        assert_eq!(class, [None, Some(Class::Arg), None][me.rank]);
        assert_fails(file.set_size(me.rank as i64), Class::NotSame);
        file.close()?;
        assert_eq!(me.contents(), [7, 0, 7].repeat(2));
        Ok(())
    });
}

#[test]
fn ranks_whose_names_lead_to_different_files_each_write_their_own() {
    job(2, |me| {
        let path = me.path.with_extension(me.rank.to_string());
        std::fs::write(&path, []).unwrap();
        let file = me.open_at(&path, Mode::WRITE_ONLY, &[])?;
        interleave(me, &file)?;
        file.run(together(transfer(Write, Place::At(0), &mut [7; 2], byte())))?;
        file.close()?;
        assert_eq!(std::fs::read(path).unwrap(), [0, 7, 0, 7][1 - me.rank..]);
        Ok(())
    });
}
