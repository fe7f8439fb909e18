//! Finds which ranks share a host by their hosts' names, for a launcher that does not say.

use rustc_hash::FxHashMap;

use super::bootstrap::Bootstrap;
use super::launcher::garbled;
use super::reply::process_mapping;
use crate::base::{Result, WorldRank};

/// The characters of the mapping in one value. Slurm reads 1,024 of a request.
const PIECE: usize = 800;
/// Ends every piece but the last.
const MORE: char = '+';

/// The number of each rank's host. Only rank 0 reads every name.
pub fn by_name(launcher: &mut impl Bootstrap, own: &str) -> Result<Vec<u32>> {
    let (rank, size) = (launcher.rank(), launcher.size());
    let name_key = |rank| format!("farside-host-{rank}");
    let piece_key = |index| format!("farside-hosts-{index}");
    launcher.put(&name_key(rank.index()), &format!("@{own}"))?;
    launcher.barrier()?;
    if rank == WorldRank(0) {
        let mut numbers = FxHashMap::default();
        let number = |rank| {
            let next = numbers.len() as u32;
            Ok(*numbers
                .entry(launcher.get(&name_key(rank))?)
                .or_insert(next))
        };
        let mapping = describe(&(0..size).map(number).collect::<Result<Vec<_>>>()?);
        for (index, start) in (0..mapping.len()).step_by(PIECE).enumerate() {
            let piece = match mapping.get(start..start + PIECE + 1) {
                Some(longer) => format!("{}{MORE}", &longer[..PIECE]),
                None => mapping[start..].into(),
            };
            launcher.put(&piece_key(index), &piece)?;
        }
    }
    launcher.barrier()?;
    let mut mapping = String::new();
    for index in 0..size {
        mapping += &launcher.get(&piece_key(index))?;
        match mapping.ends_with(MORE) {
            true => _ = mapping.pop(),
            false => break,
        }
    }
    process_mapping(&mapping, size).ok_or_else(garbled)
}

/// `hosts` in the form of `PMI_process_mapping`, which is short for ranks in blocks or in turn.
fn describe(hosts: &[u32]) -> String {
    let mut blocks: Vec<[u32; 3]> = Vec::new();
    for run in hosts.chunk_by(|a, b| a == b) {
        match blocks.last_mut() {
            Some([first, count, each])
                if *first + *count == run[0] && *each == run.len() as u32 =>
            {
                *count += 1;
            }
            _ => blocks.push([run[0], 1, run.len() as u32]),
        }
    }
    let write = |blocks: &[[u32; 3]]| {
        let block = |[first, count, each]: &[u32; 3]| format!(",({first},{count},{each})");
        format!("(vector{})", String::from_iter(blocks.iter().map(block)))
    };
    let first = write(&blocks[..1]);
    match process_mapping(&first, hosts.len()).is_some_and(|repeated| repeated == hosts) {
        true => first,
        false => write(&blocks),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pmi::InMemory;

    /// What each rank finds, and how many requests that takes in all.
    fn find(hosts: &[u32]) -> (Vec<Vec<u32>>, usize) {
        let mut members = InMemory::job(hosts.len(), Some(std::time::Duration::from_secs(60)));
        let found = std::thread::scope(|scope| {
            let ranks = members.iter_mut().zip(hosts);
            let threads = ranks.map(|(member, host)| {
                scope.spawn(move || by_name(member, &format!("node{host}")).unwrap())
            });
            let threads = Vec::from_iter(threads);
            threads.into_iter().map(|it| it.join().unwrap()).collect()
        });
        (found, members[0].counter()())
    }

    #[test]
    fn every_rank_learns_every_host_in_a_few_requests() {
        let layouts: [fn(u32) -> u32; 3] = [
            |rank| rank / 16,
            |rank| rank % 7,
            |rank| if rank < 9 { rank } else { rank * rank % 9 },
        ];
        for (layout, pieces) in layouts.into_iter().zip([1, 1, 2]) {
            let hosts = Vec::from_iter((0..160).map(layout));
            let (found, requests) = find(&hosts);
            assert!(found.iter().all(|found| *found == hosts));
            assert_eq!(requests, pieces + (4 + pieces) * hosts.len());
        }
    }
}
