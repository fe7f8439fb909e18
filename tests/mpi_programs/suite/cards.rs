//! C programs within a card's limits on queues and locked memory.

use std::path::Path;
use std::process::Command;

use testkit::{Run, dist, farside, guest, passes_under_model};

use crate::{Program, SECONDS, all_passed, source};

/// The tests of this suite that are worth a run under a model.
const PROGRAMS: &str = "--ignored an_invalid_call a_fatal_error an_operation_outlives threads_call \
    a_forked_child netpipe_passes_its_integrity_check --skip confined";

testkit::under_every_card!(super::PROGRAMS);

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn c_programs_pass_under_a_model() {
    passes_under_model("connectx6-roce", 2, "--ignored an_operation_outlives");
}

/// Each value of a counter in files of `--stats`.
fn counts(stats: &str, name: &str) -> Vec<usize> {
    let number = |rest: &str| rest.split([',', '}']).next().unwrap().parse().unwrap();
    stats
        .split(&format!("\"{name}\":"))
        .skip(1)
        .map(number)
        .collect()
}

/// Runs `program` under a model, and returns its ranks' files of counters.
fn stats_of(program: &Program, ranks: usize, flags: &str, argument: Option<&str>) -> String {
    let finished = farside()
        .args(["mpirun", "--stats", "stats", "-n", &ranks.to_string()])
        .args(flags.split(' '))
        .arg(&program.path)
        .args(argument)
        .current_dir(program.folder())
        .succeeds_within(4 * SECONDS);
    all_passed(&finished, ranks);
    let file = |rank| program.folder().join(format!("stats/rank-{rank}.json"));
    (0..ranks)
        .map(|rank| std::fs::read_to_string(file(rank)).unwrap())
        .collect()
}

/// How often each rank registered a buffer of the program's, in MiB.
fn mebibytes_registered(stats: &str) -> Vec<usize> {
    let (all, own) = (
        counts(stats, "registered_bytes"),
        counts(stats, "buffer_bytes"),
    );
    all.iter()
        .zip(own)
        .map(|(all, own)| (all - own) >> 20)
        .collect()
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn registrations_are_kept_within_8_mib_of_locked_memory_under_a_model() {
    let program = Program::of("registered.c");
    let card = "format = 1\nextends = \"e810-iwarp\"\nmemlock = \"8 MiB\"";
    std::fs::write(program.folder().join("card.toml"), card).unwrap();
    let [repeated, ..] =
        ["loop", "changes", "limit"].map(|it| stats_of(&program, 2, "--card card.toml", Some(it)));
    assert!(
        matches!(mebibytes_registered(&repeated)[..], [1..=5, 1..=5]),
        "{repeated}"
    );
}

#[test]
#[ignore = "needs `cargo xtask dist` and QEMU"]
fn nobody_keeps_registrations_that_are_never_stale_under_8_mib_in_the_guest() {
    // The guest cannot see the temporary folder.
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("registered");
    Command::new(dist().join("bin/mpicc"))
        .args(["-O1", "-pthread", "-o"])
        .args([&program, &source("registered.c")])
        .succeeds_within(SECONDS);
    // The one capability lets it read a build that is in somebody's home.
    let script = r#"
        chmod a+rw /dev/infiniband/*
        ulimit -l 8192
        cd "$TMPDIR"
        for case in loop changes limit; do
            setpriv --reuid=nobody --regid=nogroup --clear-groups \
                --inh-caps=+dac_read_search --ambient-caps=+dac_read_search \
                "$1" mpirun -n 2 --device rxe0 --stats $case "$2" $case
        done
        cat loop/* limit/*"#;
    let finished = guest(script)
        .arg(farside().get_program())
        .arg(program)
        .succeeds_within(2 * SECONDS);
    println!("{finished}");
    finished.says("the heap shrank");
    assert_eq!(finished.stdout.matches("of 2 passed").count(), 6);
    assert!(matches!(
        mebibytes_registered(&finished.stdout)[..],
        [1..=5, 1..=5, _, _]
    ));
    let copied = counts(&finished.stdout, "copied_bytes");
    assert!(copied[..2].iter().all(|&bytes| bytes < 1_000_000));
    assert!(copied[2..].iter().all(|&bytes| bytes >= 7_900_000));
}

/// Four hosts of 32 ranks, as `docs/hardware.md` has them.
fn all_to_all_on_128_ranks(card: &str) {
    let flags = format!("--card {card} --ranks-per-host 32");
    let stats = stats_of(&Program::of("all_to_all.c"), 128, &flags, None);
    assert_eq!(counts(&stats, "queue_pairs"), [127; 128]);
    let buffers = counts(&stats, "buffer_bytes");
    let fullest = buffers.chunks(32).map(|host| host.iter().sum::<usize>());
    println!(
        "{card}: {} MiB of buffers on a host",
        fullest.max().unwrap() >> 20
    );
}

mod every_card_at_scale {
    #[test]
    #[ignore = "is long, and needs `cargo xtask dist`"]
    fn connectx6_ib() {
        super::all_to_all_on_128_ranks("connectx6-ib");
    }

    #[test]
    #[ignore = "is long, and needs `cargo xtask dist`"]
    fn e810_iwarp() {
        super::all_to_all_on_128_ranks("e810-iwarp");
    }
}
