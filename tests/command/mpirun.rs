//! The launcher, with shell scripts as its ranks.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use testkit::{Run, scratch, shell, until, within};

use crate::{SECONDS, announced, assert_all_end, farside, state};

/// Waits for ever, without a child.
const STAY: &str = r#"echo "pid $$"; exec sleep 600"#;

pub fn ranks(flags: &str, script: &str) -> Command {
    let mut command = farside(&format!("mpirun {flags} bash -c"));
    command.arg(script);
    command
}

pub fn sorted_lines(command: &mut Command) -> Vec<String> {
    let mut lines: Vec<_> = command
        .succeeds_within(SECONDS)
        .stdout
        .lines()
        .map(String::from)
        .collect();
    lines.sort();
    lines
}

#[test]
fn ranks_are_numbered_and_servers_come_on_top() {
    let script = "echo $PMI_RANK/$PMI_SIZE";
    assert_eq!(sorted_lines(&mut ranks("-np 2", script)), ["0/2", "1/2"]);
    assert_eq!(
        sorted_lines(&mut ranks("-n 1 --rma server --servers 2", script)),
        ["0/3", "1/3", "2/3"]
    );
}

#[test]
fn the_programs_own_flags_are_left_alone() {
    for words in ["-n 1 echo -np 3 --link x", "-np 1 echo -np 3 --link x"] {
        assert_eq!(
            sorted_lines(&mut farside(&format!("mpirun {words}"))),
            ["-np 3 --link x"]
        );
    }
}

#[test]
fn a_job_has_a_key_of_its_own() {
    let keys = || sorted_lines(ranks("-n 2", "echo $FARSIDE_KEY").env_remove("FARSIDE_KEY"));
    let (first, second) = (keys(), keys());
    assert!(first[0].len() == 32 && first[0] == first[1] && first != second);
}

#[test]
fn input_goes_to_rank_0_alone() {
    let mut job = ranks("-n 2", r#"echo "$PMI_RANK:$(cat)""#).background();
    job.send("hello");
    job.succeeds_within(SECONDS).says("0:hello\n").says("1:\n");
}

#[test]
fn lines_from_different_ranks_are_never_mixed() {
    let script = "for i in {1..200}; do for j in {1..20}; do printf $PMI_RANK; done; echo; done";
    let mut lines = sorted_lines(&mut ranks("-n 3", script));
    assert_eq!(lines.len(), 600);
    lines.dedup();
    assert_eq!(lines, ["0", "1", "2"].map(|digit| digit.repeat(20)));
}

#[test]
fn nothing_is_lost_in_a_pipe_that_does_not_block() {
    let (reader, writer) = std::io::pipe().unwrap();
    fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    // One long line is written at once, and is more than the pipe holds.
    let mut job = farside("mpirun head -c 500000 /dev/zero")
        .stdout(writer)
        .spawn()
        .unwrap();
    let (text, status) = within(SECONDS, move || {
        (std::io::read_to_string(reader), job.wait())
    });
    assert_eq!(
        (text.unwrap().len(), status.unwrap().code()),
        (500_000, Some(0))
    );
}

#[test]
fn a_reader_that_leaves_ends_the_job() {
    let script = r#"set +o pipefail; "$1" mpirun -n 2 yes | head -1"#;
    let finished = shell(script)
        .arg(farside("").get_program())
        .succeeds_within(SECONDS);
    assert_eq!(finished.stdout, "y\n");
}

#[test]
fn a_failed_rank_is_named_and_even_stubborn_ranks_are_ended() {
    let script = format!("trap '' TERM; if [ $PMI_RANK = 0 ]; then read; exit 7; fi; {STAY}");
    let mut job = ranks("-n 3", &script).background();
    let others = announced(&mut job, 2);
    job.send("\n");
    let finished = job.finishes_within(SECONDS);
    assert_eq!(finished.stderr, "farside: rank 0 exited with status 7\n");
    assert_eq!(finished.status.code(), Some(7));
    assert_all_end(&others);
}

#[test]
fn an_abort_gives_its_code() {
    let script = format!("[ $PMI_RANK = 1 ] && echo cmd=abort exitcode=9 >&$PMI_FD; {STAY}");
    let finished = ranks("-n 2", &script).finishes_within(SECONDS);
    assert_eq!(
        finished
            .says("rank 1 aborted the job with code 9")
            .status
            .code(),
        Some(9)
    );
}

#[test]
fn a_rank_that_never_joins_does_not_leave_the_others_waiting() {
    let script = format!("[ $PMI_RANK = 1 ] && exit; echo cmd=barrier_in >&$PMI_FD; {STAY}");
    let finished = ranks("-n 2", &script).finishes_within(SECONDS);
    assert!(
        !finished
            .says("rank 1 exited while other ranks wait")
            .status
            .success()
    );
}

#[test]
fn signals_reach_every_rank() {
    let mut job = ranks("-n 2", STAY).background();
    let pids = announced(&mut job, 2);
    for (signal, stopped) in [(libc::SIGTSTP, true), (libc::SIGCONT, false)] {
        job.signal(signal);
        let mut all = pids.clone();
        all.push(job.id() as i32);
        until(SECONDS, "the job to follow", || {
            all.iter()
                .all(|&pid| (state(pid) == Some('T')) == stopped)
                .then_some(())
        });
    }
    job.signal(libc::SIGINT);
    assert_eq!(
        job.finishes_within(SECONDS).status.signal(),
        Some(libc::SIGINT)
    );
    assert_all_end(&pids);
}

#[test]
fn killing_the_launcher_ends_the_ranks_and_their_children() {
    let mut job = ranks("-n 2", &format!(r#"sleep 600 & echo "pid $!"; {STAY}"#)).background();
    let pids = announced(&mut job, 4);
    job.signal(libc::SIGKILL);
    assert_all_end(&pids);
}

#[test]
fn ranks_are_pinned_only_if_cores_suffice() {
    let cores = std::thread::available_parallelism().unwrap().get();
    let masks = |flags: String| {
        let mut masks = sorted_lines(&mut ranks(
            &flags,
            "grep Cpus_allowed_list /proc/self/status",
        ));
        masks.dedup();
        masks.len()
    };
    assert_eq!(masks(format!("-n {cores}")), cores);
    assert_eq!(masks(format!("-n {cores} --no-pin")), 1);
    assert_eq!(masks(format!("-n {cores} -bind-to none")), 1);
    assert_eq!(masks(format!("-n {cores} --bind-to core")), cores);
    assert_eq!(masks(format!("-n {}", cores + 1)), 1);
}

#[test]
fn a_server_leaves_the_ranks_where_they_were() {
    let cores = std::thread::available_parallelism().unwrap().get();
    let script = format!(
        "[ $PMI_RANK = {cores} ] || echo $PMI_RANK $(grep Cpus_allowed_list /proc/self/status)"
    );
    let masks = |rma| sorted_lines(&mut ranks(&format!("-n {cores} --rma {rma}"), &script));
    assert_eq!(masks("server"), masks("native"));
}

#[test]
fn a_missing_program_and_a_bad_count_are_refused() {
    let missing = farside("mpirun -n 2 no-such-program").finishes_within(SECONDS);
    assert_eq!(
        missing.says("cannot run \"no-such-program\"").status.code(),
        Some(127)
    );
    for count in ["0", "4097", "two"] {
        assert!(
            !farside("mpirun -n")
                .args([count, "true"])
                .finishes_within(SECONDS)
                .status
                .success()
        );
    }
}

#[test]
fn another_mpi_library_is_used_only_on_request() {
    let folder = scratch();
    let build = r#"
        echo 'int other(void) { return 0; }' | cc -xc - -shared -o libmpi.so.40
        echo 'int other(void); int main(void) { return other(); }' |
            cc -xc - -o app -L. -l:libmpi.so.40 -Wl,-rpath,"$PWD"
    "#;
    shell(build).current_dir(&folder).succeeds_within(SECONDS);
    let mpirun = |words| {
        farside(&format!("mpirun {words}"))
            .current_dir(&folder)
            .finishes_within(SECONDS)
    };
    for words in [
        "./app",
        "-n 2 env X=1 ./app",
        "timeout 60 nice -n 1 ./app",
        "echo started : ./app",
    ] {
        let refused = mpirun(words);
        refused.says("not Farside's MPI").says("cargo xtask dist");
        assert!(
            !refused.status.success() && refused.stdout.is_empty(),
            "{refused}"
        );
    }
    for words in [
        "--system-mpi ./app",
        "--system-mpi env ./app",
        "ls ./app",
        "env ldd ./app",
    ] {
        let finished = mpirun(words);
        assert!(finished.status.success(), "{finished}");
    }
}

#[test]
#[ignore = "needs openmpi-bin"]
fn open_mpi_under_a_script_does_not_run_as_jobs_of_one_rank() {
    let folder = scratch();
    let build = r#"
        echo 'int MPI_Init(void *, void *), MPI_Finalize(void);
            int main(void) { MPI_Init(0, 0); return MPI_Finalize(); }' |
            cc -xc - -o app -l:libmpi.so.40
    "#;
    shell(build).current_dir(&folder).succeeds_within(SECONDS);
    let script = "./app && echo ran";
    let refused = ranks("-n 2", script)
        .current_dir(&folder)
        .finishes_within(SECONDS);
    refused.says("not Farside's MPI");
    assert!(
        !refused.status.success() && refused.stdout.is_empty(),
        "{refused}"
    );
    ranks("--system-mpi", script)
        .current_dir(&folder)
        .succeeds_within(SECONDS)
        .says("ran\n");
}

#[test]
fn a_flushed_prompt_reaches_a_pipe_before_its_answer() {
    let script = r#"[ $PMI_RANK = 1 ] && exit; printf 'ready\nsteps? '; read n; echo "got $n""#;
    let mut job = ranks("-n 2", script).background();
    job.wait_for_output("steps? ", SECONDS);
    job.send("7\n");
    assert_eq!(job.succeeds_within(SECONDS).stdout, "ready\nsteps? got 7\n");
}

#[test]
fn a_line_that_is_shown_early_is_not_mixed_with_another_ranks_errors() {
    let folder = scratch();
    let script = r#"
        if [ $PMI_RANK = 0 ]; then printf 'steps? '; read; echo > go; read < done; echo 7; exit; fi
        read < go; echo complaint >&2; echo > done"#;
    let mut job = shell(r#"mkfifo go done; "$1" mpirun -n 2 bash -c "$2" 2>&1"#)
        .arg(farside("").get_program())
        .arg(script)
        .current_dir(&folder)
        .background();
    job.wait_for_output("steps? ", SECONDS);
    job.send("\n");
    assert_eq!(job.succeeds_within(SECONDS).stdout, "steps? 7\ncomplaint\n");
}

#[test]
fn a_background_child_outlives_a_job_that_succeeds_and_its_output_comes_out() {
    let folder = scratch();
    let script = r#"mkfifo go
        "$1" mpirun bash -c '(read < go; echo late; echo again) & echo early'
        echo returned; echo > go; read"#;
    let mut job = shell(script)
        .arg(farside("").get_program())
        .current_dir(&folder)
        .background();
    job.wait_for_output("again\n", SECONDS);
    job.send("\n");
    assert_eq!(
        job.succeeds_within(SECONDS).stdout,
        "early\nreturned\nlate\nagain\n"
    );
}

#[test]
fn a_background_child_keeps_open_only_the_stream_that_it_has() {
    let folder = scratch();
    let script = r#"mkfifo go
        said=$("$1" mpirun bash -c '(exec > /dev/null; read < go) & echo early')
        echo > go; echo "$said""#;
    let finished = shell(script)
        .arg(farside("").get_program())
        .current_dir(&folder)
        .succeeds_within(SECONDS);
    assert_eq!(finished.stdout, "early\n");
}

#[test]
fn a_background_child_ends_with_a_job_that_fails() {
    let mut job = ranks("", r#"sleep 600 & echo "pid $!"; read; exit 3"#).background();
    let child = announced(&mut job, 1);
    assert_eq!(job.finishes_within(SECONDS).status.code(), Some(3));
    assert_all_end(&child);
}

#[test]
fn a_job_that_runs_out_of_time_is_ended_and_fails() {
    let script = "trap 'exit 0' TERM; sleep 600 & wait";
    let by_flag = ranks("-n 2 --timeout 0.2", script).finishes_within(SECONDS);
    let by_variable = ranks("-n 2", script)
        .env("MPIEXEC_TIMEOUT", "1")
        .finishes_within(SECONDS);
    for finished in [by_flag, by_variable] {
        assert_eq!(finished.says("timed out").status.code(), Some(124));
    }
    for unlimited in ["-1", "0", "", "1e30"] {
        ranks("", "true")
            .env("MPIEXEC_TIMEOUT", unlimited)
            .succeeds_within(SECONDS);
    }
    let refused = ranks("", "true")
        .env("MPIEXEC_TIMEOUT", "soon")
        .finishes_within(SECONDS);
    assert!(!refused.says("MPIEXEC_TIMEOUT").status.success());
}

#[test]
fn python_is_told_not_to_hold_lines_back() {
    let mut job = farside("mpirun printenv PYTHONUNBUFFERED");
    assert_eq!(sorted_lines(job.env_remove("PYTHONUNBUFFERED")), ["1"]);
    assert_eq!(sorted_lines(job.env("PYTHONUNBUFFERED", "")), [""]);
}
