//! `cargo xtask ci layers`: a module imports only from those below it, and no folder has a cycle.

mod modules;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use self::modules::{Crate, Import};
use crate::Result;
use crate::shell::root;

/// Each layered crate's folder, and its top-level modules from top to bottom.
const LAYERS: &[(&str, &str)] = &[
    (
        "capi/verbs",
        "cm device device_files unsupported ibv object context wait instance call",
    ),
    (
        "mpi-shim",
        "safe raw job file rma construct collective partitioned point_to_point request comm \
         engine protocol mapping path pmi staging op datatype topology group types error base",
    ),
    ("cards", "model file validate card costs rounding"),
    ("record", "recorder file event"),
    (
        "replay",
        "job sensitivity simulation limits rank inbox script network ledger costs agenda results",
    ),
    (
        "checker",
        "context shared queues send_queue receives request inspector regions marks buffer report budget",
    ),
    (
        "soft-rdma",
        "harness device engine cm link transport traffic memory wire os address limits",
    ),
];

pub fn run() -> Result {
    let mut faults = Vec::new();
    for (folder, layers) in LAYERS {
        faults.extend(check(root(), folder, layers)?);
    }
    faults.iter().for_each(|fault| eprintln!("{fault}"));
    match faults.len() {
        0 => Ok(()),
        count => Err(format!("{count} fault(s) in the layers that {} lists", file!()).into()),
    }
}

/// What is wrong with the crate in `folder` of `root`, a line for each fault.
fn check(root: &Path, folder: &str, layers: &str) -> Result<Vec<String>> {
    let source = Crate::read(root, &Path::new(folder).join("src"))?;
    let layers: Vec<_> = layers.split_whitespace().collect();
    let depth = |name: &str| layers.iter().position(|&layer| layer == name);
    let mut faults = Vec::new();
    for (name, place) in source.top_level() {
        if depth(name).is_none() {
            faults.push(format!("{place}: the table of layers lacks `{name}`"));
        }
    }
    for layer in &layers {
        if source.top_level().all(|(name, _)| name != *layer) {
            faults.push(format!("{folder}: there is no module `{layer}`"));
        }
    }
    let mut folders: BTreeMap<_, Vec<Import>> = BTreeMap::new();
    for import in source.imports() {
        folders.entry(import.parent).or_default().push(import);
    }
    for (parent, imports) in &folders {
        for Import {
            from, to, place, ..
        } in imports
        {
            if parent.is_empty() {
                if depth(to).is_some() && depth(to) < depth(from) {
                    faults.push(format!(
                        "{place}: `{from}` imports `{to}`, which is above it"
                    ));
                }
            } else if reaches(imports, to, from) {
                let parent = parent.join("::");
                faults.push(format!(
                    "{place}: `{from}` imports `{to}`, on a cycle in `{parent}`"
                ));
            }
        }
    }
    Ok(faults)
}

fn reaches(imports: &[Import], start: &str, goal: &str) -> bool {
    let (mut seen, mut pending) = (BTreeSet::new(), vec![start]);
    while let Some(module) = pending.pop() {
        if seen.insert(module) {
            let onward = imports.iter().filter(|import| import.from == module);
            pending.extend(onward.map(|import| import.to));
        }
    }
    seen.contains(goal)
}
