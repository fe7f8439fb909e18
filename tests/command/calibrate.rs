//! `farside calibrate`, and what MPI does under the file that it writes.

use std::fs;
use std::path::Path;

use cards::{Card, Verb};
use testkit::{Run, scratch};

use crate::{SECONDS, farside};

fn calibrate(folder: &Path, flags: &str) -> Card {
    let mut command = farside(&format!("calibrate --quick --out card.toml {flags}"));
    let finished = command.current_dir(folder).succeeds_within(SECONDS);
    finished.says("Wrote card.toml");
    Card::load(folder.join("card.toml").to_str().unwrap()).unwrap()
}

fn verbs(card: &Card) -> Vec<Verb> {
    let ranges = card.costs.iter().flat_map(|costs| &costs.range);
    let first = ranges.filter(|range| range.from_bytes == 0);
    first.flat_map(|range| range.verbs.clone()).collect()
}

/// The mappings, sizes and memory of rank 0, in a job in which each rank sends the other a message.
fn plan(folder: &Path, flags: &str) -> Vec<serde_json::Value> {
    let counters = scratch();
    let mut job = farside(&format!("mpirun -n 2 {flags} --stats"));
    job.arg(counters.path()).arg(env!("CARGO_BIN_EXE_farside"));
    job.args([
        "eval-rank",
        r#"{"workload":"Memory","ranks":2,"quick":true}"#,
    ]);
    job.current_dir(folder).succeeds_within(SECONDS);
    let file = fs::read(counters.path().join("rank-0.json")).unwrap();
    let file: serde_json::Value = serde_json::from_slice(&file).unwrap();
    let keys = "/eager /rendezvous /rma /counters/buffer_bytes /counters/queue_pairs";
    let value = |key| file.pointer(key).expect(key).clone();
    keys.split(' ').map(value).collect()
}

#[test]
fn mpi_plans_under_a_calibrated_file_as_on_its_fabric() {
    for fabric in ["--link tcp", "--link shm --ranks-per-host 1"] {
        let folder = scratch();
        let card = calibrate(folder.path(), fabric);
        assert_eq!(verbs(&card).len(), 5, "{fabric}");
        let modelled = plan(folder.path(), "--card card.toml");
        assert_eq!(modelled, plan(folder.path(), fabric), "{fabric}");
    }
}

#[test]
fn a_delay_is_in_the_latency_of_every_verb() {
    let card = calibrate(scratch().path(), "--faults delay=1ms");
    let ranges = card.costs.unwrap().range;
    for range in ranges.iter().filter(|range| range.from_bytes == 0) {
        // A busy machine only adds to a time, so none is less than the delay at the range's long end.
        let trips = 1 + u8::from(matches!(range.verbs[0], Verb::Read | Verb::Atomic));
        let longest = range.latency_us + range.latency_per_byte() * 1024.0;
        assert!(longest >= 999.0 * f64::from(trips), "{range:?}");
    }
}

#[test]
fn a_card_without_datagrams_or_atomics_gets_no_costs_for_them() {
    let card = calibrate(scratch().path(), "--card chelsio-t6");
    assert_eq!(verbs(&card), [Verb::Send, Verb::Read, Verb::Write]);
    assert_eq!(card.fabric, cards::Fabric::Iwarp);
    assert!(!card.features.needs_peer_cpu && card.limits.max_sge == 4);
}

#[test]
fn a_run_that_fails_leaves_the_file_as_it_was() {
    let folder = scratch();
    let file = folder.path().join("card.toml");
    fs::write(&file, "precious").unwrap();
    for (flags, says) in [
        ("--out card.toml --device absent0", "absent0"),
        ("--out card.toml --launcher true", "printed no result"),
        ("--out card.toml --launcher /absent", "cannot run"),
        ("--out absent/card.toml", "cannot write absent/card.toml"),
        ("--out .", "not a regular file"),
    ] {
        let mut command = farside(&format!("calibrate {flags}"));
        let failed = command.current_dir(&folder).finishes_within(SECONDS);
        assert_eq!(failed.says(says).status.code(), Some(1), "{failed}");
        assert_eq!(fs::read_to_string(&file).unwrap(), "precious");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}
