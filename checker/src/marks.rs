//! A mark on the mappings of registered memory, which a new mapping at the same address lacks.
//!
//! The mark is `MADV_RANDOM`, which needs no privilege and changes only read-ahead. The kernel shows it only
//! in `/proc/self/smaps`, which takes about a millisecond to read. But new pages take page faults, so what
//! was read still holds while the process has had none.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::budget::Budget;

/// Pages that `mremap` brings take no fault, so a reading is also trusted no longer than this.
const TRUSTED: Duration = Duration::from_millis(20);

pub struct Marks {
    /// In order, and none touching another.
    marked: Vec<Range<usize>>,
    /// The process's page faults, and the time, when that was read.
    read_at: Option<(i64, Instant)>,
    budget: Budget,
}

impl Marks {
    pub fn new() -> Self {
        Self {
            marked: Vec::new(),
            read_at: None,
            budget: Budget::new(Duration::from_millis(500), 10),
        }
    }

    /// Marks the pages of `range`, and says whether that worked.
    pub fn mark(&mut self, range: &Range<usize>) -> bool {
        let pages = pages_of(range);
        let start = std::ptr::without_provenance_mut(pages.start);
        // SAFETY: the advice changes no contents and no rights.
        unsafe { libc::madvise(start, pages.len(), libc::MADV_RANDOM) == 0 }
    }

    /// The parts of `range` that have no mark. It finds none if there is no time to look.
    pub fn unmarked(&mut self, range: &Range<usize>) -> Vec<Range<usize>> {
        let is_current =
            |(faults, time): (i64, Instant)| time.elapsed() < TRUSTED && faults == page_faults();
        let is_known = self.read_at.is_some_and(is_current) && self.gaps(range).is_empty();
        if is_known || self.budget.left().is_zero() {
            return Vec::new();
        }
        let start = Instant::now();
        let Ok(smaps) = std::fs::read("/proc/thread-self/smaps") else {
            return Vec::new();
        };
        self.marked = marked_in(&String::from_utf8_lossy(&smaps));
        self.read_at = Some((page_faults(), Instant::now()));
        self.budget.spend(start.elapsed());
        self.gaps(range)
    }

    fn gaps(&self, range: &Range<usize>) -> Vec<Range<usize>> {
        let first = self.marked.partition_point(|it| it.end <= range.start);
        let (mut gaps, mut next) = (Vec::new(), range.start);
        for marked in self.marked[first..].iter() {
            if marked.start >= range.end {
                break;
            }
            gaps.extend((next < marked.start).then_some(next..marked.start));
            next = marked.end;
        }
        gaps.extend((next < range.end).then_some(next..range.end));
        gaps
    }
}

pub fn pages_of(range: &Range<usize>) -> Range<usize> {
    // SAFETY: the call takes no pointers.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    range.start / page * page..range.end.next_multiple_of(page)
}

fn page_faults() -> i64 {
    // SAFETY: the struct is plain numbers, and the call writes only to it.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_minflt + usage.ru_majflt
    }
}

fn marked_in(smaps: &str) -> Vec<Range<usize>> {
    let (mut marked, mut mapping) = (Vec::<Range<usize>>::new(), 0..0);
    let number = |text| usize::from_str_radix(text, 16).ok();
    for line in smaps.lines() {
        if let Some(flags) = line.strip_prefix("VmFlags:") {
            // A program that advises `MADV_SEQUENTIAL` replaces the mark with that.
            if flags.split(' ').any(|flag| matches!(flag, "rr" | "sr")) {
                match marked.last_mut().filter(|last| last.end >= mapping.start) {
                    Some(last) => last.end = last.end.max(mapping.end),
                    None => marked.push(mapping.clone()),
                }
            }
        } else if !line.starts_with(char::is_uppercase)
            && let Some((start, rest)) = line.split_once('-')
            && let Some((end, _)) = rest.split_once(' ')
            && let Some((start, end)) = number(start).zip(number(end))
        {
            mapping = start..end;
        }
    }
    marked
}
