//! Random views and accesses, against a model that lists the offset of every byte.

use fastrand::Rng;

use super::*;
use crate::Status;
use crate::file::Whence;

const RANKS: usize = 3;
const CASES: u64 = 80;
/// What the file holds where nothing has been written, and memory where nothing has been read.
const UNTOUCHED: u8 = 0xff;

/// What is written at `offset`. Ranks whose pieces overlap agree on it.
fn byte_at(offset: usize) -> u8 {
    (offset % 251) as u8
}

/// A filetype whose lower bound is 0, and where its bytes lie.
struct Model {
    datatype: Datatype,
    offsets: Vec<usize>,
    extent: usize,
}

impl Model {
    fn random(rng: &mut Rng, depth: usize) -> Self {
        let Some(depth) = depth.checked_sub(1) else {
            let len = [1, 2, 3, 8, 70][rng.usize(..5)];
            let datatype = Datatype::contiguous(len as i32, byte()).unwrap();
            return Self::of(datatype, (0..len).collect(), len);
        };
        let (mut offsets, mut end) = (Vec::new(), 0);
        let mut place = |item: &Self, start: usize, count: usize| {
            for index in 0..count {
                offsets.extend(
                    item.offsets
                        .iter()
                        .map(|it| start + index * item.extent + it),
                );
            }
            end = start + count * item.extent;
            end
        };
        let datatype = if rng.bool() {
            let (item, count, len) = (Self::random(rng, depth), rng.usize(1..5), rng.usize(1..3));
            let stride = len + rng.usize(..3);
            for block in 0..count {
                place(&item, block * stride * item.extent, len);
            }
            Datatype::vector(count as i32, len as i32, stride as i32, &item.datatype)
        } else {
            let (mut counts, mut starts, mut items, mut free) = (vec![], vec![], vec![], 0);
            for field in 0..rng.usize(1..4) {
                let (item, count) = (
                    Self::random(rng, depth),
                    rng.usize(usize::from(field == 0)..3),
                );
                let start = free + rng.usize(..3) * rng.usize(..9);
                free = place(&item, start, count);
                counts.push(count as i32);
                starts.push(start as isize);
                items.push(item.datatype);
            }
            Datatype::structure(&counts, &starts, &items)
        };
        Self::of(
            datatype.unwrap(),
            offsets,
            end + rng.usize(..2) * rng.usize(..9),
        )
    }

    fn of(datatype: Datatype, offsets: Vec<usize>, extent: usize) -> Self {
        Self {
            datatype: Datatype::resized(&datatype, 0, extent as isize).unwrap(),
            offsets,
            extent,
        }
    }
}

/// One rank's view, and an access to it.
struct Share {
    filetype: Model,
    displacement: usize,
    position: usize,
    len: usize,
    /// The distance between bytes in memory.
    stride: usize,
}

impl Share {
    fn random(rng: &mut Rng) -> Self {
        let depth = rng.usize(..4);
        Self {
            filetype: Model::random(rng, depth),
            displacement: rng.usize(..40),
            position: rng.usize(..30),
            len: rng.usize(..8).min(1) * rng.usize(..400),
            stride: rng.usize(1..3),
        }
    }

    fn offset_of(&self, position: usize) -> usize {
        let Model {
            offsets, extent, ..
        } = &self.filetype;
        self.displacement + position / offsets.len() * extent + offsets[position % offsets.len()]
    }

    fn offsets(&self) -> impl Iterator<Item = usize> {
        (self.position..self.position + self.len).map(|it| self.offset_of(it))
    }

    /// Its memory, when the file's bytes are `source`.
    fn memory(&self, source: impl Fn(usize) -> u8) -> Vec<u8> {
        let spread = |offset| [source(offset), UNTOUCHED].into_iter().take(self.stride);
        self.offsets().flat_map(spread).collect()
    }
}

/// What all ranks know of a case.
struct Case {
    shares: [Share; RANKS],
    is_collective: bool,
    is_blocking: bool,
    hints: [(&'static str, &'static str); 3],
}

impl Case {
    fn random(rng: &mut Rng) -> Self {
        let policy = ["enable", "automatic"][rng.usize(..2)];
        Self {
            shares: std::array::from_fn(|_| Share::random(rng)),
            is_collective: rng.usize(..4) > 0,
            is_blocking: rng.usize(..4) > 0,
            hints: [
                ("cb_buffer_size", ["61", "256", "100000"][rng.usize(..3)]),
                ("cb_nodes", ["1", "2", "3"][rng.usize(..3)]),
                (["romio_cb_read", "romio_cb_write"][rng.usize(..2)], policy),
            ],
        }
    }

    /// Makes this rank's call, and returns the bytes in its status.
    fn run(
        &self,
        me: &Member,
        file: &File,
        direction: Direction,
        memory: &mut [u8],
    ) -> Result<usize> {
        let share = &self.shares[me.rank];
        let item = Datatype::resized(byte(), 0, share.stride as isize)?;
        let transfer = Transfer {
            is_collective: self.is_collective,
            ..transfer(direction, Place::At(share.position as i64), memory, &item)
        };
        let mut status = Status::EMPTY;
        match self.is_blocking {
            true => status = file.run(transfer)?,
            false => file.start(transfer)?.wait(me.job.process(), &mut status)?,
        }
        Ok(status.bytes)
    }

    /// Opens a file that holds `contents`, with this rank's view.
    fn open(&self, me: &Member, contents: &[u8]) -> Result<File> {
        me.barrier();
        if me.rank == 0 {
            std::fs::write(me.path, contents).unwrap();
        }
        let (file, share) = (
            me.open_at(me.path, NEW, &self.hints)?,
            &self.shares[me.rank],
        );
        set_view(&file, share.displacement, &share.filetype.datatype)?;
        Ok(file)
    }

    fn offsets(&self) -> impl Iterator<Item = usize> {
        self.shares.iter().flat_map(Share::offsets)
    }
}

#[test]
fn a_write_changes_the_bytes_of_the_views_and_no_others() {
    job(RANKS, |me| {
        for seed in 0..CASES {
            let case = Case::random(&mut Rng::with_seed(seed));
            let mut expected = vec![UNTOUCHED; case.offsets().max().unwrap_or(0) + 9];
            let (file, share) = (case.open(me, &expected)?, &case.shares[me.rank]);
            let written = case.run(me, &file, Direction::Write, &mut share.memory(byte_at))?;
            file.close()?;
            case.offsets().for_each(|it| expected[it] = byte_at(it));
            assert_eq!(
                (written, me.contents()),
                (share.len, expected),
                "seed {seed}"
            );
        }
        Ok(())
    });
}

#[test]
fn a_read_gives_the_bytes_of_the_view_up_to_the_end_of_the_file() {
    job(RANKS, |me| {
        for seed in 0..CASES {
            let mut rng = Rng::with_seed(seed);
            let case = Case::random(&mut rng);
            let size = rng.usize(..=2 * case.offsets().max().unwrap_or(0));
            let contents: Vec<_> = (0..size).map(byte_at).collect();
            let (file, share) = (case.open(me, &contents)?, &case.shares[me.rank]);
            let mut memory = share.memory(|_| UNTOUCHED);
            let found = case.run(me, &file, Direction::Read, &mut memory)?;
            let expected = share.memory(|offset| *contents.get(offset).unwrap_or(&UNTOUCHED));
            let count = share.offsets().filter(|&offset| offset < size).count();
            assert_eq!((found, memory), (count, expected), "seed {seed}");

            file.seek(0, Whence::End)?;
            let end = (0..).find(|&it| share.offset_of(it) >= size).unwrap();
            let told = (
                file.position(Place::Individual)?,
                file.view().byte_offset(end as i64)?,
            );
            assert_eq!(
                told,
                (end as u64, share.offset_of(end) as u64),
                "seed {seed}"
            );
            file.close()?;
        }
        Ok(())
    });
}

#[test]
fn an_overlap_between_ranks_does_not_hide_a_hole_of_the_same_size() {
    job(2, |me| {
        let file = me.open(NEW)?;
        file.run(together(transfer(
            Direction::Write,
            Place::At(0),
            &mut [9; 4],
            byte(),
        )))?;
        let offsets = [[0, 3], [0, 1]][me.rank];
        set_view(&file, 0, &Datatype::indexed_block(1, &offsets, byte())?)?;
        file.run(together(transfer(
            Direction::Write,
            Place::At(0),
            &mut [1; 2],
            byte(),
        )))?;
        assert_eq!(me.contents(), [1, 1, 9, 1]);
        file.close()
    });
}

#[test]
fn a_view_of_a_terabyte_costs_only_what_is_accessed() {
    const APART: usize = 1 << 33;
    job(2, |me| {
        let file = me.open(NEW)?;
        let row = Datatype::vector(1 << 30, 1, 2, byte())?;
        set_view(&file, me.rank, &Datatype::vector(1 << 9, 1, 1, &row)?)?;
        assert_eq!(file.view().byte_offset(1000)?, 2000 + me.rank as u64);

        set_view(
            &file,
            me.rank,
            &Datatype::resized(byte(), 0, APART as isize)?,
        )?;
        let (mut written, mut read) = ([1 + me.rank as u8; 3], [0; 3]);
        file.run(together(transfer(
            Direction::Write,
            Place::At(0),
            &mut written,
            byte(),
        )))?;
        file.run(together(transfer(
            Direction::Read,
            Place::At(0),
            &mut read,
            byte(),
        )))?;
        assert_eq!((read, file.size()?), (written, 2 * APART as u64 + 2));
        file.close()
    });
}

#[test]
fn only_a_file_that_is_not_written_may_have_a_filetype_that_overlaps() {
    job(2, |me| {
        let overlapping = Datatype::indexed_block(2, &[0, 1, 1], byte())?;
        let file = me.open(NEW)?;
        file.run(together(transfer(
            Direction::Write,
            Place::At(0),
            &mut [1, 2, 3],
            byte(),
        )))?;
        assert_fails(set_view(&file, 0, &overlapping), Class::Type);
        file.close()?;

        let (file, mut read) = (me.open(Mode::READ_ONLY)?, [0; 6]);
        set_view(&file, 0, &overlapping)?;
        file.run(together(transfer(
            Direction::Read,
            Place::At(0),
            &mut read,
            byte(),
        )))?;
        assert_eq!(read, [1, 2, 2, 3, 2, 3]);
        file.close()
    });
}
