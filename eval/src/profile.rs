//! Reads the counters that the ranks of the user's program leave under `FARSIDE_STATS`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::catalogue::Metric;
use crate::experiments::Sample;

#[derive(Deserialize)]
struct RankFile {
    server: bool,
    counters: BTreeMap<String, u64>,
    message_sizes: Vec<u64>,
    one_sided_sizes: Vec<u64>,
}

/// The files of counters in `folder`.
pub fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|it| it == "json"));
    Ok(files)
}

/// The times of the application's ranks, and the sums of every process's counts.
pub fn read(folder: &Path) -> Result<Vec<Sample>> {
    let mut ranks = Vec::new();
    for file in files(folder)? {
        let text = std::fs::read(file)?;
        ranks.push(serde_json::from_slice(&text).context("a rank left unreadable counters")?);
    }
    summarise(&ranks)
}

fn summarise(processes: &[RankFile]) -> Result<Vec<Sample>> {
    let ranks: Vec<_> = processes.iter().filter(|process| !process.server).collect();
    ensure!(
        !ranks.is_empty(),
        "no rank left its counters: the program must start and finalize Farside's MPI, \
         and reach the report's folder"
    );
    let in_mpi = ranks
        .iter()
        .filter_map(|rank| rank.counters.get("mpi_nanoseconds"));
    let seconds = in_mpi.map(|&time| time as f64 / 1e9).sum::<f64>() / ranks.len() as f64;
    let mut samples = vec![Sample::new(Metric::MpiTime, "", None, seconds)];
    let spans = ranks
        .iter()
        .filter_map(|rank| rank.counters.get("application_nanoseconds"));
    let longest = spans.max().map(|&time| time as f64 / 1e9);
    samples.extend(longest.map(|seconds| Sample::new(Metric::RunTime, "", None, seconds)));

    samples.extend(sizes(Metric::MessageSizes, &ranks, |it| &it.message_sizes));
    samples.extend(sizes(Metric::OneSidedSizes, &ranks, |it| {
        &it.one_sided_sizes
    }));
    let mut totals = BTreeMap::new();
    for (name, &count) in processes.iter().flat_map(|process| &process.counters) {
        *totals.entry(name).or_default() += count as f64;
    }
    totals.retain(|name, _| !name.ends_with("_nanoseconds"));
    samples.extend(
        totals
            .iter()
            .map(|(name, &sum)| Sample::new(Metric::Counter, name, None, sum)),
    );
    Ok(samples)
}

/// The sum of the ranks' histograms. A bucket is known by the least size in it.
fn sizes(metric: Metric, ranks: &[&RankFile], histogram: fn(&RankFile) -> &[u64]) -> Vec<Sample> {
    let least = [0].into_iter().chain((0..64).map(|bit| 1 << bit));
    let sum = |(bucket, least)| {
        let counts = ranks.iter().filter_map(|rank| histogram(rank).get(bucket));
        let count: f64 = counts.map(|&count: &u64| count as f64).sum();
        (count > 0.0).then(|| Sample::new(metric, "", Some(least), count))
    };
    least.enumerate().filter_map(sum).collect()
}

#[test]
fn servers_count_towards_the_counters_but_not_the_time() {
    let process = |server, nanoseconds| RankFile {
        server,
        counters: [("mpi_nanoseconds".into(), nanoseconds), ("sends".into(), 5)].into(),
        message_sizes: vec![0, 0, 0, 0, 2],
        one_sided_sizes: vec![0, 0, 0, 0, 1],
    };
    let job = [
        process(false, 1_000_000_000),
        process(false, 0),
        process(true, u64::MAX),
    ];
    let expected = [
        Sample::new(Metric::MpiTime, "", None, 0.5),
        Sample::new(Metric::MessageSizes, "", Some(8), 4.0),
        Sample::new(Metric::OneSidedSizes, "", Some(8), 2.0),
        Sample::new(Metric::Counter, "sends", None, 15.0),
    ];
    assert_eq!(summarise(&job).unwrap(), expected);
    assert!(summarise(&job[2..]).is_err());
}
