//! The `files` group: collective access to a block-cyclic matrix by four ranks, against MPICH.

use super::libraries::FARSIDE;
use super::table::Table;
use super::targets::Target;
use super::{Selection, Trial, parse};
use crate::Result;

/// On `shm`, unless `tcp` alone was asked for.
pub fn tables(chosen: &Selection) -> Result<Vec<Table>> {
    let link = chosen.links[0];
    let peers = chosen.peers.iter().copied();
    let peers = peers.filter(|peer| peer.name == "MPICH" || peer.is_farside());
    let mut trials = Vec::new();
    for library in [FARSIDE].into_iter().chain(peers) {
        trials.push(Trial {
            column: library.name,
            command: library.launch(link, 4, &library.compile("files")?)?,
            read: Box::new(parse::plain),
        });
    }
    let title = format!("Files, {link}: 32 MiB of doubles on 4 ranks, by the size of a block");
    Ok(vec![Table::new(title, trials, target)])
}

fn target(row: &str) -> Option<Target> {
    match row.split('_').next()? {
        "write" => Some(Target::BestPeer(1.0)),
        // MiB at both sizes. An aggregator's buffers take 9, and `soft0`'s rings up to 4 for each peer.
        "memory" => Some(Target::Under(32.0)),
        _ => None,
    }
}
