//! How many ranks each program gets.

use anyhow::{Context, Result};

use super::arguments::{JobFlags, ProgramFlags};
use super::hosts;

/// `-n`, else the slots of the program's own hosts, else the job's if it is the only program.
pub fn ranks(programs: &[&ProgramFlags], job: &JobFlags) -> Result<Vec<usize>> {
    let total = |slots: Vec<usize>| slots.iter().map(|&own| job.ppn.unwrap_or(own)).sum();
    let in_file = job.hostfile.as_deref().map(hosts::from_file).transpose()?;
    let in_job = in_file
        .map(total)
        .or(job.ppn)
        .filter(|_| programs.len() == 1);
    let count = |program: &&ProgramFlags| {
        let own = program.host.as_deref().map(hosts::from_list).transpose()?;
        let most = program.ranks.or(own.map(total)).or(in_job).unwrap_or(1);
        let Some(counts) = &program.soft else {
            return Ok(most);
        };
        largest_allowed(counts, most).with_context(|| {
            format!(
                "-soft {counts} is not a list of A, A:B or A:B:STEP with a number from 1 to {most}"
            )
        })
    };
    programs.iter().map(count).collect()
}

/// The largest number up to `most` in the standard's list of triplets.
fn largest_allowed(triplets: &str, most: usize) -> Option<usize> {
    let mut largest = 0;
    for triplet in triplets.split(',') {
        let numbers = triplet
            .split(':')
            .map(|number| number.trim().parse::<i32>().ok().map(i64::from));
        let (first, last, step) = match numbers.collect::<Option<Vec<_>>>()?[..] {
            [only] => (only, only, 1),
            [first, last] => (first, last, 1),
            [first, last, step] if step != 0 => (first, last, step),
            _ => return None,
        };
        let (low, high) = if step > 0 {
            (first, last)
        } else {
            (last, first)
        };
        let top = high.min(most as i64);
        let found = top - (top - first).rem_euclid(step);
        if found >= low {
            largest = largest.max(found);
        }
    }
    (largest > 0).then_some(largest as usize)
}

#[test]
fn soft_counts_give_the_largest_that_fits() {
    for (triplets, most, expected) in [
        ("2:10:2,7", 9, Some(8)),
        ("2:10:2,7", 7, Some(7)),
        ("10:1:-3", 6, Some(4)),
        ("0:3", 8, Some(3)),
        ("4:8", 3, None),
        ("1:8:0", 3, None),
        ("many", 3, None),
    ] {
        assert_eq!(largest_allowed(triplets, most), expected, "{triplets}");
    }
}
