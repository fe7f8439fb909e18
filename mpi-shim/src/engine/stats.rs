//! The file of counters that a rank leaves under `FARSIDE_STATS`.

use std::path::Path;

use crate::base::{Counters, WorldRank};
use crate::mapping::Mapping;

pub fn write(
    folder: &Path,
    (rank, ranks): (WorldRank, usize),
    device: &str,
    mapping: Mapping,
    counters: &Counters,
) -> std::io::Result<()> {
    let Mapping {
        eager,
        rendezvous,
        rma,
        progress,
        ..
    } = mapping;
    let is_server = rank.index() >= ranks - mapping.servers;
    let named = counters
        .iter()
        .map(|(name, count)| format!(r#""{name}":{count}"#));
    let (named, sizes) = (named.collect::<Vec<_>>().join(","), counters.message_sizes);
    let one_sided = counters.one_sided_sizes;
    let json = format!(
        "{{\"rank\":{rank},\"server\":{is_server},\"device\":{device:?},\"eager\":\"{eager}\",\
         \"rendezvous\":\"{rendezvous}\",\"rma\":\"{rma}\",\"progress\":\"{progress}\",\
         \"counters\":{{{named}}},\"message_sizes\":{sizes:?},\"one_sided_sizes\":{one_sided:?}}}\n"
    );
    std::fs::write(folder.join(format!("rank-{rank}.json")), json)
}
