//! The raw layer, with ranks as threads. `tests/api` has the safe API and the mappings.

mod collectives;
mod communicators;
mod partitioned;
mod point_to_point;
mod recording;

use std::fmt::Debug;

use crate::raw::{Basic, Buffer, Comm, Datatype, Job, Process};
use crate::{Class, Result, engine};

testkit::under_every_card!("engine::tests rma::tests tests::collectives tests::comm tests::p");

#[test]
fn a_sample_passes_under_a_model() {
    let sample = "messages_of_every_size what_is_put tests::point_to_point";
    testkit::passes_under_model("e810-iwarp", 1, sample);
    testkit::passes_under_model("broadcom-roce", 2, "tests::communicators");
}

/// What a gap between items holds.
const GAP: u64 = 0x6a70_6a70_6a70_6a70;

/// Runs `rank` in a job of `size`, whose collectives take it to be crowded or not.
fn job_with(size: usize, is_crowded: bool, rank: impl Fn(&Comm) -> Result<()> + Sync) {
    let settings = testkit::mpi_settings();
    engine::run_threads(size, &settings, |engine| {
        let mut process = Process::new(engine);
        process.is_crowded = is_crowded;
        let job = Job::of(process);
        rank(&Comm::world(job.process())).unwrap();
        job.process().finish().unwrap();
    });
}

fn job(size: usize, rank: impl Fn(&Comm) -> Result<()> + Sync) {
    job_with(size, false, rank);
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, class: Class) {
    assert_eq!(outcome.err().map(|error| error.class()), Some(class));
}

/// Words, each followed by a gap if `stride` is 2.
struct Array {
    words: Vec<u64>,
    start: *mut u64,
    stride: usize,
    datatype: Datatype,
}

impl Array {
    fn new(stride: usize, items: impl IntoIterator<Item = u64>) -> Self {
        let spread = |item| [item, GAP].into_iter().take(stride);
        let mut words: Vec<_> = items.into_iter().flat_map(spread).collect();
        let datatype = Datatype::resized(Basic::Uint64.datatype(), 0, 8 * stride as isize).unwrap();
        datatype.commit();
        Self {
            start: words.as_mut_ptr(),
            words,
            stride,
            datatype,
        }
    }

    fn zeroed(stride: usize, count: usize) -> Self {
        Self::new(stride, std::iter::repeat_n(0, count))
    }

    fn part(&self, first: usize, count: usize) -> Buffer<'_> {
        assert!((first + count) * self.stride <= self.words.len());
        let address = self.start.wrapping_add(first * self.stride).cast();
        // SAFETY: the part is inside the array, and every test keeps that until its operations end.
        unsafe { Buffer::unchecked(address, count, &self.datatype) }
    }

    fn all(&self) -> Buffer<'_> {
        self.part(0, self.words.len() / self.stride)
    }

    /// Consecutive parts of `counts` items.
    fn parts(&self, counts: &[usize]) -> Vec<Buffer<'_>> {
        let part = |index: usize| self.part(counts[..index].iter().sum(), counts[index]);
        (0..counts.len()).map(part).collect()
    }

    fn items(&self) -> Vec<u64> {
        let items = self.words.chunks(self.stride);
        assert!(
            items
                .clone()
                .all(|item| item[1..].iter().all(|&gap| gap == GAP))
        );
        items.map(|item| item[0]).collect()
    }

    #[track_caller]
    fn assert_holds(&self, expected: impl IntoIterator<Item = u64>, what: impl Debug) {
        let (items, expected) = (self.items(), Vec::from_iter(expected));
        let wrong = items
            .iter()
            .zip(&expected)
            .position(|(item, expected)| item != expected);
        assert_eq!((wrong, items.len()), (None, expected.len()), "{what:?}");
    }
}
