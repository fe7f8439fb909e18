//! `farside eval` and `farside report`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use mpi_shim::{Mpi, Rank, Tag};
use serde_json::Value;
use testkit::{Host, Run, guest, rerun_as, role, scratch};

use crate::{SECONDS, assert_all_end, farside};

fn eval(folder: &Path, flags: &str) -> Command {
    let mut command = farside(&format!("eval --quick --out . {flags}"));
    command.current_dir(folder);
    command
}

fn results(folder: &Path) -> Value {
    serde_json::from_slice(&fs::read(folder.join("results.json")).unwrap()).unwrap()
}

/// The first sample of the measurement whose key has these fields.
#[track_caller]
fn sample(results: &Value, metric: &str, variant: &str, case: &str, x: Option<u64>) -> f64 {
    let wanted = |found: &&Value| {
        found["metric"] == metric
            && found["variant"] == variant
            && found["case"] == case
            && found["x"].as_u64() == x
    };
    let found = results["measurements"]
        .as_array()
        .unwrap()
        .iter()
        .find(wanted);
    found.unwrap_or_else(|| panic!("no {metric} under {variant}"))["samples"][0]
        .as_f64()
        .unwrap()
}

/// The variant of each measurement of `metric`, sorted.
fn variants(results: &Value, metric: &str) -> Vec<String> {
    let all = results["measurements"].as_array().unwrap().iter();
    let found = all.filter(|found| found["metric"] == metric);
    let mut names = Vec::from_iter(found.map(|it| it["variant"].as_str().unwrap().to_owned()));
    names.sort();
    names
}

/// Has `eval` run the current test as the user's program, after `wrapper`.
fn on_this_test(mut eval: Command, wrapper: &[&str]) -> Command {
    let program = rerun_as("rank");
    eval.arg("--")
        .args(wrapper)
        .arg(program.get_program())
        .args(program.get_args());
    eval.envs(
        program
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    eval
}

/// Sends ten messages of 1000 bytes.
fn small_program() {
    let mpi = Mpi::init().unwrap();
    let world = mpi.world();
    for _ in 0..10 {
        match world.rank() {
            Rank(0) => world.send(&[7_u8; 1000], Rank(1), Tag(0)).unwrap(),
            _ => drop(world.receive(&mut [0_u8; 1000], Rank(0), Tag(0)).unwrap()),
        }
    }
    mpi.finalize().unwrap();
}

/// A card so far away that its latency is all of a prediction, however busy this machine is.
const FAR_CARD: &str = r#"
format = 1
extends = "chelsio-t6"

[[costs.range]]
verbs = ["send", "write"]
latency_us = 2e6
overhead_us = 0.1
gap_us = 0.1
gap_ns_per_byte = 0.1

[[costs.range]]
verbs = ["read"]
latency_us = 4e6
overhead_us = 0.1
gap_us = 0.1
gap_ns_per_byte = 0.1
assumed = ["latency_us"]
"#;

/// Sends 300 kB there and back, twice.
fn rally() {
    let mpi = Mpi::init().unwrap();
    let (world, mut ball) = (mpi.world(), vec![7_u8; 300_000]);
    for server in [0, 1, 0, 1] {
        match world.rank() == Rank(server) {
            true => world.send(&ball, Rank(1 - server), Tag(0)).unwrap(),
            false => drop(world.receive(&mut ball, Rank(server), Tag(0)).unwrap()),
        }
    }
    mpi.finalize().unwrap();
}

#[test]
fn every_experiment_runs_and_the_report_can_be_drawn_again() {
    let folder = scratch();
    let folder = folder.path();
    let finished = eval(folder, "--repeats 1 --link shm").succeeds_within(4 * SECONDS);
    assert!(finished.stdout.starts_with("Findings\n"), "{finished}");
    assert!(
        finished.stderr.is_empty() && !finished.stdout.contains('\u{1b}'),
        "{finished}"
    );
    finished
        .says("N½")
        .says("no clear winner")
        .says("Settings to use");

    let table = fs::read_to_string(folder.join("results.csv")).unwrap();
    let experiments: BTreeSet<_> = table
        .lines()
        .skip(1)
        .filter_map(|line| line.split(',').next())
        .collect();
    assert_eq!(experiments, farside_eval::EXPERIMENTS.into());
    let results = results(folder);
    let queue_pairs = |variant| sample(&results, "queue_pairs", variant, "", Some(24));
    assert_eq!(
        [queue_pairs("eager=send"), queue_pairs("eager=datagram")],
        [23.0, 1.0]
    );
    let copies = |variant| sample(&results, "copies_per_byte", variant, "send/receive", None);
    assert_eq!(
        [copies("rendezvous=read"), copies("rendezvous=copy")],
        [0.0, 2.0]
    );

    // These two are one plan, and so one job.
    let peak = |variant| sample(&results, "peak_bandwidth", variant, "", None);
    assert_eq!(peak("eager=write"), peak("rendezvous=read"));
    assert!(sample(&results, "all_reduce_time", "eager=send", "", Some(8)) > 0.0);

    let report = |words| farside(words).current_dir(folder).succeeds_within(SECONDS);
    report("report results.json --out again");
    let page = |path| fs::read_to_string(folder.join(path)).unwrap();
    assert!(page("index.html") == page("again/index.html"));
    assert!(page("index.html").contains("<svg") && !page("index.html").contains("src="));
    report("report results.json results.json").says("B is better in 0 and worse in 0");
    assert!(page("farside-comparison/index.html").contains("shm in B"));
}

#[test]
fn the_algorithms_are_right_on_three_ranks_over_tcp() {
    let folder = scratch();
    let flags = "--repeats 1 --only algorithms -n 3 --link tcp --eager-limit 0";
    eval(folder.path(), flags)
        .succeeds_within(SECONDS)
        .says("Irregular contraction")
        .says("the same plan as rma=native");
    let halos = variants(&results(folder.path()), "halo_time");
    assert_eq!(halos, ["", "rma=message", "rma=native", "rma=server"]);
}

#[test]
fn a_program_is_profiled_and_its_failures_are_shown_as_such() {
    if role().is_some() {
        return small_program();
    }
    let folder = scratch();
    let mut command = eval(folder.path(), "--repeats 1 -n 2 --progress poll");
    command.args(["--baseline", "sh -c 'exit 0'"]);
    let script = r#"[ "$FARSIDE_EAGER" = send ] && { echo "<b>broken" >&2; exit 3; }; exec "$@""#;
    let finished = on_this_test(command, &["sh", "-c", script, "sh"]).finishes_within(SECONDS);
    finished
        .says("eager=send: failed")
        .says("<b>broken")
        .says("exited with status 3")
        .says("loaded no shared MPI library");
    assert_eq!(finished.status.code(), Some(1));

    let results = results(folder.path());
    let problems = results["problems"].as_array().unwrap();
    assert_eq!(problems.len(), 1, "{finished}");
    let sizes = sample(&results, "message_sizes", "defaults", "", Some(512));
    assert_eq!(sizes, 10.0);
    let datagrams = |variant| sample(&results, "counter", variant, "datagrams", None);
    assert!(datagrams("defaults") == 0.0 && datagrams("eager=datagram") >= 10.0);
    assert!(sample(&results, "mpi_time", "defaults", "", None) > 0.0);
    assert!(sample(&results, "wall_time", "baseline", "", None) > 0.0);
    let attribution = &results["attribution"];
    let mut traffic = attribution["traffic"].as_array().unwrap().iter();
    let sent = traffic.find(|it| it["from"] == 0 && it["to"] == 1).unwrap();
    assert!(attribution["predicted"] == false && sent["bytes"] == 10_000);
    let page = fs::read_to_string(folder.path().join("index.html")).unwrap();
    assert!(!page.contains("<b>broken") && page.contains("Where the time went"));
    let timeline = fs::read(folder.path().join("timeline.json")).unwrap();
    let timeline: serde_json::Value = serde_json::from_slice(&timeline).unwrap();
    let events = timeline["traceEvents"].as_array().unwrap().iter();
    let arrivals = events.filter(|it| it["name"] == "from 0" && it["args"]["bytes"] == 1000);
    assert_eq!(arrivals.count(), 10);
}

#[test]
fn only_plans_that_differ_on_an_axis_that_the_program_used_are_run() {
    if role().is_some() {
        return small_program();
    }
    let folder = scratch();
    let mut command = eval(folder.path(), "--repeats 1 -n 2");
    command.env("COLUMNS", "90");
    command.args([
        "--baseline",
        &format!("{} mpirun -n 2", shell_word(env!("CARGO_BIN_EXE_farside"))),
    ]);
    let finished = on_this_test(command, &[]).succeeds_within(SECONDS);
    finished
        .says("the same plan as defaults")
        .says("the program made no one-sided call")
        .says("also rendezvous=copy rma=message")
        .says("The baseline is Farside itself");
    let results = results(folder.path());
    let run = "baseline defaults eager=datagram eager=send progress=poll progress=thread";
    assert_eq!(variants(&results, "wall_time").join(" "), run);
    let mut changed = results["variants"].as_array().unwrap().iter();
    let thread = changed.find(|it| it["name"] == "progress=thread").unwrap();
    assert_eq!(thread["changes"][0], "eager=send");
}

#[test]
fn each_mapping_gets_one_predicted_time_from_the_costs_of_a_card() {
    if role().is_some() {
        return rally();
    }
    let folder = scratch();
    fs::write(folder.path().join("far.toml"), FAR_CARD).unwrap();
    let command = eval(folder.path(), "-n 2 --card far.toml --progress poll");
    on_this_test(command, &[])
        .succeeds_within(SECONDS)
        .says("eager=datagram: does not start on this device")
        .says("Predicted time, by rendezvous mapping")
        .says("latency of read 4 s")
        .says("Contention in the network");
    let results = results(folder.path());
    let run = "advised defaults eager-limit=4194304 registration=cache registration=each \
               rendezvous=copy rendezvous=write";
    let mut run = Vec::from_iter(run.split(' '));
    // A kernel without userfaultfd keeps no registration.
    run.retain(|it| *it != "registration=cache" || mpi_shim::engine::check_monitor().is_ok());
    assert_eq!(variants(&results, "predicted_time"), run);

    // The advice does not rest on one run of the defaults, which may have been disturbed.
    let mut all = results["measurements"].as_array().unwrap().iter();
    let defaults = all.find(|it| it["metric"] == "predicted_time" && it["variant"] == "defaults");
    assert_eq!(defaults.unwrap()["samples"].as_array().unwrap().len(), 3);

    // Each of the four messages takes a trip to be offered and two to be read, or one if it is eager.
    let trips = |variant| (sample(&results, "predicted_time", variant, "", None) / 2.0).floor();
    assert!(trips("defaults") >= 12.0 && trips("advised") < trips("defaults"));
    let registrations = |variant| sample(&results, "counter", variant, "registrations", None);
    assert!(registrations("registration=each") >= registrations("rendezvous=copy") + 4.0);
    let later = |added| sample(&results, "time_by_latency", "defaults", "", Some(added));
    assert!(later(300_000) > later(0) + 0.003);
    assert!(sample(&results, "tolerated_latency", "defaults", "", None) > 0.05);
    assert_eq!(results["attribution"]["predicted"], true);
}

#[test]
fn the_halo_exchange_is_predicted_by_messages_and_by_puts() {
    let folder = scratch();
    let flags =
        "--repeats 1 --only algorithms -n 2 --card connectx6-ib --rma native --progress poll";
    eval(folder.path(), flags)
        .succeeds_within(SECONDS)
        .says("the halo exchange takes")
        .says("are assumed");
    let results = results(folder.path());
    for (variant, case) in [("defaults", "send/receive"), ("rma=native", "put")] {
        // Each of 100 sweeps waits for at least 1.2 µs of latency.
        assert!(sample(&results, "predicted_time", variant, case, None) > 120e-6);
    }
}

fn shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[test]
fn a_mapping_whose_output_is_ever_wrong_has_no_result() {
    if role().is_some() {
        return small_program();
    }
    let folder = scratch();
    let flags = "--repeats 2 -n 2 --progress poll --expect -76.01";
    // Under `send`, only the first repeat is right.
    let script = r#"if [ "$FARSIDE_EAGER" != send ] || mkdir once.$PMI_RANK; then echo -76.0105; fi; exec "$@""#;
    let command = eval(folder.path(), flags);
    let finished = on_this_test(command, &["sh", "-c", script, "sh"]).finishes_within(SECONDS);
    finished
        .says("eager=send: wrong output")
        .says("lacks \"-76.01\"");
    assert_eq!(finished.status.code(), Some(1));
    let timed = variants(&results(folder.path()), "wall_time");
    assert_eq!(timed, ["defaults", "eager=datagram"]);
}

#[test]
fn reports_of_the_first_release_are_drawn_with_their_advice() {
    let folder = scratch();
    for (file, finding) in [
        ("experiments", "Halo exchange"),
        ("program", "by eager mapping"),
    ] {
        let mut report = farside("report");
        report.arg(format!(
            "{}/eval/fixtures/0.1.0-{file}.json",
            env!("CARGO_MANIFEST_DIR")
        ));
        let finished = report.current_dir(&folder).succeeds_within(SECONDS);
        finished.says(finding).says("keep the present settings");
    }
}

#[test]
fn an_interrupt_keeps_what_was_measured_and_leaves_no_rank() {
    if role().is_some() {
        return small_program();
    }
    let folder = scratch();
    let script =
        r#"[ "$FARSIDE_EAGER" = datagram ] && { echo $$ >> pids; exec sleep 600; }; exec "$@""#;
    let mut run =
        on_this_test(eval(folder.path(), "-n 2"), &["sh", "-c", script, "sh"]).background();
    let pids = || -> Vec<i32> {
        let text = fs::read_to_string(folder.path().join("pids")).unwrap_or_default();
        text.lines().map(|line| line.parse().unwrap()).collect()
    };
    run.wait_for("the job that stalls", SECONDS, |_| pids().len() == 2);
    run.signal_group(libc::SIGINT);
    assert_eq!(
        run.finishes_within(SECONDS)
            .says("interrupted")
            .status
            .code(),
        Some(130)
    );
    assert!(sample(&results(folder.path()), "wall_time", "eager=send", "", None) > 0.0);
    assert_all_end(&pids());
}

#[test]
fn bad_requests_are_refused_with_their_cause() {
    let folder = scratch();
    fs::write(folder.path().join("file"), "{}").unwrap();
    for (words, cause) in [
        ("eval --only speed", "messages, matching"),
        ("eval --out file/report", "cannot write to file/report"),
        ("eval --device nothing0", "nothing0"),
        ("eval --launcher '", "unclosed quote"),
        ("eval --launcher true", "printed no result"),
        ("eval --expect= -- true", "a value is required"),
        ("eval -- no-such-program", "no-such-program"),
        ("report absent.json", "cannot read absent.json"),
        ("report file", "not a results.json"),
    ] {
        let refused = farside(words).current_dir(&folder).finishes_within(SECONDS);
        assert!(!refused.says(cause).status.success(), "{refused}");
    }
    let mut stalled = farside("eval --timeout 1 --launcher");
    stalled
        .arg("sh -c 'sleep 600'")
        .current_dir(&folder)
        .finishes_within(SECONDS)
        .says("still running after 1s");
    assert!(!folder.path().join("farside-report/results.json").exists());
}

#[test]
#[ignore = "needs `cargo xtask dist`, mpich and root"]
fn hydra_can_launch_the_jobs() {
    let (folder, host) = (scratch(), Host::alone("host"));
    let mut command = host.command(testkit::farside().get_program());
    command.args("eval --quick --repeats 1 --only one-sided --link tcp --out .".split(' '));
    command
        .args(["--launcher", "mpiexec.hydra -hosts 127.0.0.1"])
        .current_dir(&folder);
    command.succeeds_within(SECONDS);
    assert!(
        sample(
            &results(folder.path()),
            "transfer_time",
            "rma=server",
            "get",
            None
        ) > 0.0
    );
}

#[test]
#[ignore = "needs `cargo xtask dist` and QEMU"]
fn mappings_that_a_device_lacks_are_shown_as_that_in_the_guest() {
    let script = r#""$1" eval --quick --repeats 1 --only one-sided,collectives --device siw0 \
        --rendezvous read --rma native --progress poll --out "$TMPDIR""#;
    let finished = guest(script)
        .arg(testkit::farside().get_program())
        .succeeds_within(3 * SECONDS);
    finished
        .says("eager=datagram: does not start on this device")
        .says("put (rma=native)");
}
