//! `farside run --check`: each misuse is caught, and correct programs are left alone.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::thread;

use testkit::{Finished, Run, dist, farside, free_port};

use crate::DEADLINE;
use crate::place::{Listener, Place};

const REPORTED: Option<i32> = Some(66);
const SIZES: [u32; 2] = [64, 256 << 10];

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("verbs-misuse");
    Command::new("cc")
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("c"))
        .args(["-g", "-Wall", "-Wextra", "-Werror", "-pthread"])
        .args(["harness.c", "misuse/misuse.c", "-libverbs", "-o"])
        .arg(&program)
        .succeeds_within(DEADLINE);
    program
});

fn run(flags: &[&str], scenario: &str, bytes: u32) -> Command {
    let mut command = farside();
    command.arg("run").args(flags).arg(&*PROGRAM).arg(scenario);
    command.env("BYTES", bytes.to_string());
    command
}

fn has_no_report(run: &Finished) {
    assert!(
        run.status.success() && !run.stderr.contains("check:"),
        "{run}"
    );
}

/// The misuse is reported as the `rule` with `words` about the bytes, or else shows in the data.
fn is_caught(flags: &[&str], scenario: &str, report: Option<(&str, &str)>) {
    for bytes in SIZES {
        let misuse = run(flags, scenario, bytes).finishes_within(DEADLINE);
        if let Some((rule, words)) = report {
            let first = misuse.stderr.lines().find(|line| line.contains("check:"));
            let words = words.replace("LEN", &bytes.to_string());
            let words = words.replace("BYTE", &format!("{}..{}", bytes - 3, bytes - 2));
            let names = [&format!("check: {rule}: QP 0x"), &words];
            let is_whole = |line: &str| names.iter().all(|&name| line.contains(name));
            assert!(first.is_some_and(is_whole), "{misuse}");
            misuse.says("Rule: ").says("misuse.c:");
            assert_eq!(misuse.status.code(), REPORTED, "{misuse}");
        } else {
            assert_eq!(misuse.stdout, "wrong data\n", "{misuse}");
        }
        let mut twin = run(flags, scenario, bytes);
        has_no_report(&twin.env("CORRECT", "1").finishes_within(DEADLINE));
    }
}

macro_rules! misuses {
    ($($scenario:ident: $report:expr,)*) => {$(
        #[test]
        #[ignore = "needs target/dist and Debian's RDMA packages"]
        fn $scenario() {
            is_caught(&["--check"], stringify!($scenario), $report);
        }
    )*};
}

mod catches {
    use super::*;

    misuses! {
        send_reused: Some(("reuse", "SEND with wr_id 77 (0x4d): bytes BYTE of its LEN bytes")),
        write_reused: Some(("reuse", "RDMA_WRITE with wr_id 77 (0x4d): bytes BYTE of its LEN")),
        unsignalled_write_reused: Some(("reuse", "bytes BYTE of its LEN bytes")),
        read_used_early: None,
        receive_used_early: None,
        read_forwarded: Some(("fence", "sends LEN bytes")),
        unsignalled_read_forwarded: Some(("fence", "sends LEN bytes")),
        read_overwritten: None,
        read_declared_done: None,
        flag_on_another_queue_pair: None,
        source_deregistered: Some(("deregister", "its LEN bytes")),
        sink_deregistered: Some(("deregister", "its LEN bytes")),
        receive_deregistered: Some(("deregister", "RECV with wr_id 77")),
        source_replaced: Some(("pages", "the pages of LEN bytes")),
        source_replaced_and_registered_twice: Some(("pages", "the pages of LEN bytes")),
        target_replaced: Some(("pages", "the peer's RDMA_WRITE")),
        receive_replaced: Some(("pages", "RECV with wr_id 77")),
    }
}

#[test]
#[ignore = "needs target/dist and Debian's RDMA packages"]
fn it_works_under_a_card_model_and_over_tcp() {
    for flags in [
        ["--check", "--card=connectx6-roce"],
        ["--check", "--link=tcp"],
    ] {
        is_caught(&flags, "send_reused", Some(("reuse", "bytes BYTE")));
        is_caught(&flags, "read_declared_done", None);
    }
}

#[test]
#[ignore = "needs target/dist and Debian's RDMA packages"]
fn an_answer_that_a_peer_writes_over_the_question_is_no_report() {
    has_no_report(&run(&["--check"], "answer_in_place", 64).finishes_within(DEADLINE));
}

#[test]
#[ignore = "needs target/dist and Debian's RDMA packages"]
fn one_rule_can_be_left_out() {
    let flags = ["--check=no-reuse"];
    has_no_report(&run(&flags, "write_reused", 64).finishes_within(DEADLINE));
    let other = run(&flags, "source_deregistered", 64).finishes_within(DEADLINE);
    assert_eq!(other.status.code(), REPORTED, "{other}");
    has_no_report(
        &run(&["--check=no-early-read"], "receive_used_early", 64).finishes_within(DEADLINE),
    );
}

#[test]
#[ignore = "needs target/dist and Debian's RDMA packages"]
fn a_report_fails_a_run_on_the_library_path_and_a_command_that_ignores_its_child() {
    let mut plain = Command::new(&*PROGRAM);
    plain.env("LD_LIBRARY_PATH", dist().join("lib/farside/verbs"));
    plain.env("FARSIDE_CHECK", "on").arg("send_reused");
    let mut script = farside();
    script.args(["run", "--check", "sh", "-c", r#""$0" send_reused; true"#]);
    script.arg(&*PROGRAM);
    for mut command in [plain, script] {
        let run = command.env("BYTES", "64").finishes_within(DEADLINE);
        assert_eq!(run.says("check: reuse").status.code(), REPORTED, "{run}");
    }
}

#[test]
#[ignore = "needs root, target/dist and Debian's RDMA packages"]
fn other_peoples_correct_programs_get_no_report() {
    let place = &Place::shm();
    let pair = |server: &str, client: &str, listener| {
        let [server, client] = [server, client].map(|line| format!("env FARSIDE_CHECK=on {line}"));
        for side in place.call(&client, place.serve(&server, listener)) {
            has_no_report(&side);
            assert!(!side.stdout.contains("invalid data"), "{side}");
        }
    };
    let over_tcp = |program: &str| {
        let port = free_port();
        let line = format!("{program} -n 100 -p {port}");
        pair(&line, &format!("{line} 127.0.0.1"), Listener::Tcp(port));
    };
    thread::scope(|scope| {
        for test in [
            "send_lat",
            "write_lat -s 4096",
            "read_lat",
            "atomic_lat",
            "read_bw",
        ] {
            scope.spawn(move || over_tcp(&format!("ib_{test} -F")));
        }
        for kind in ["rc", "uc", "ud", "srq"] {
            over_tcp(&format!("ibv_{kind}_pingpong -g 0 -c"));
        }
        over_tcp("ibv_rc_pingpong -g 0 -c -e -r 1");
        let rping = "rping -a 127.0.0.1 -C 20 -S 4000 -V";
        pair(&format!("{rping} -s"), &format!("{rping} -c"), Listener::Cm);
        pair("rdma_server", "rdma_client -s 127.0.0.1", Listener::Cm);
        for program in ["ucmatose -c 4", "udaddy -c 2"] {
            pair(program, &format!("{program} -s 127.0.0.1"), Listener::Cm);
        }
    });
}
