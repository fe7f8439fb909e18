//! The launcher's command line, host files and config files, as users of other MPIs write them.

use std::fs;
use std::path::Path;
use std::process::Command;

use testkit::{Run, scratch, shell};

use crate::mpirun::sorted_lines;
use crate::{SECONDS, farside};

fn mpirun(folder: &Path, words: &str) -> Command {
    let mut command = farside(&format!("mpirun {words}"));
    command
        .current_dir(folder)
        .env("OUTER", "o")
        .env("OTHER", "p");
    command
}

/// The job's sorted lines, with spaces between them.
fn output(folder: &Path, words: &str) -> String {
    sorted_lines(&mut mpirun(folder, words)).join(" ")
}

#[track_caller]
fn assert_refused(folder: &Path, words: &str, says: &str) {
    let refused = mpirun(folder, words).finishes_within(SECONDS);
    refused.says(says);
    assert!(
        !refused.status.success() && refused.stdout.is_empty(),
        "{refused}"
    );
}

#[test]
fn the_everyday_flags_of_the_standard_hydra_and_open_mpi_work() {
    let folder = scratch();
    let prepare = r#"echo localhost:2 > hosts; echo '-n 2 echo x' > config
        mkdir inner; printf '#!/bin/sh\necho "${PWD##*/}"' > inner/where; chmod +x inner/where"#;
    shell(prepare).current_dir(&folder).succeeds_within(SECONDS);
    let own = nix::unistd::gethostname().unwrap().into_string().unwrap();
    for flags in [
        "-np 2",
        "--np=2",
        "-n2",
        "-n=2",
        "--n 2",
        "-c 2",
        "-N 2",
        "-ppn 2",
        "-ppn 1 -n 2",
        "-host localhost -n 2",
        "-hosts localhost,127.0.0.1",
        "-H localhost:2",
        "-host [::1]:2",
        "-n 2 -host ::1",
        &format!("-host {own}:2"),
        "-f hosts",
        "-machinefile hosts -n 2",
        "-hostfile hosts",
        "--hostfile hosts -np 2",
        "-n 3 -soft 1:2",
        "-n 2 -arch x86_64",
        "-genvall -n 2",
        "-n 2 -bind-to socket",
        "-n 2 -bind-to numa",
        "-launcher fork -n 2",
        "--oversubscribe --allow-run-as-root -n 2",
        "-n 2 -link tcp",
    ] {
        assert_eq!(
            output(folder.path(), &format!("{flags} echo x")),
            "x x",
            "{flags}"
        );
    }
    for (words, expected) in [
        ("-configfile config", "x x"),
        ("-configfile config -l", "[0] x [1] x"),
        ("-prepend-rank -n 2 echo x", "[0] x [1] x"),
        ("-f hosts -n 3 echo x", "x x x"),
        ("-wdir inner ./where", "inner"),
        ("-wdir inner where", "inner"),
        ("-wdir inner inner/where", "inner"),
        ("-wdir / -path inner where", ""),
        ("-genv NAME v -n 2 printenv NAME", "v v"),
        ("-genv NAME=v=w printenv NAME", "v=w"),
        ("-env NAME -v printenv NAME", "-v"),
        (
            "-x NAME=v -x OUTER -x ABSENT -envnone printenv NAME OUTER",
            "o v",
        ),
        ("-iface lo printenv FARSIDE_ADDR", "lo"),
        ("-n 2 printenv MPI_LOCALRANKID MPI_LOCALNRANKS", "0 1 2 2"),
        ("-genv FARSIDE_RMA server printenv PMI_SIZE", "2 2"),
        ("-- echo a : b", "a : b"),
    ] {
        assert_eq!(output(folder.path(), words), expected, "{words}");
    }
}

#[test]
fn only_the_variables_asked_for_are_passed_on() {
    for (flags, expected) in [
        ("-genvnone", ""),
        ("-genvlist OUTER,ABSENT", "OUTER=o"),
        ("-genvlist OUTER -envlist OTHER", "OTHER=p"),
        ("-genvnone -envall", "OTHER=p OUTER=o"),
    ] {
        let mut job = mpirun("/".as_ref(), &format!("{flags} env"));
        let mut lines = sorted_lines(job.env("FARSIDE_LINK", "tcp"));
        assert!(lines.contains(&"FARSIDE_LINK=tcp".into()));
        lines.retain(|line| line.starts_with("OUTER=") || line.starts_with("OTHER="));
        assert_eq!(lines.join(" "), expected, "{flags}");
    }
}

#[test]
fn each_program_of_a_job_has_its_own_flags() {
    let words = "-genv A job -wdir /usr printenv A PWD PMI_SIZE : -l -n 2 -env A own printenv A";
    assert_eq!(
        output("/".as_ref(), words),
        "[0] /usr [0] 3 [0] job [1] own [2] own"
    );
}

#[test]
fn a_command_line_that_cannot_be_followed_starts_nothing_and_fails() {
    let folder = scratch();
    for (name, text) in [
        ("remote", "localhost\n\nfar.invalid slots=2\n"),
        ("odd", "localhost 2\n"),
        ("empty", "# nothing\n"),
        ("quote", "echo x\necho 'x\n"),
        ("nested", "-configfile nested\n"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    for (words, says) in [
        ("-hostile -n 2 echo x", "\"-hostile\" is not a flag"),
        ("--mca btl self echo x", "\"--mca\" is not a flag"),
        ("- echo x", "\"-\" is not a flag"),
        ("-n", "needs a value"),
        ("-n 2", "<COMMAND>"),
        ("", "<COMMAND>"),
        ("echo x :", "<COMMAND>"),
        ("echo x : -n 0 echo y", "1..=4096"),
        ("-n 4096 echo x : echo y", "at most 4096"),
        ("echo x : no-such-program", "cannot run"),
        (
            "-host far.invalid echo x",
            "Hydra (`mpiexec.hydra`) or Slurm",
        ),
        (
            "-hosts localhost,192.0.2.1 echo x",
            "\"192.0.2.1\" is not this host",
        ),
        ("-host localhost:0 echo x", "number of slots"),
        (
            "-f remote echo x",
            "remote, line 3: \"far.invalid\" is not this host",
        ),
        ("-f odd echo x", "line 1: cannot understand \"2\""),
        ("-f empty echo x", "names no host"),
        ("-f absent echo x", "cannot read absent"),
        ("-configfile empty", "names no program"),
        ("-configfile quote", "line 2: a quote"),
        ("-configfile nested", "cannot name another"),
        ("-configfile odd echo x", "not in both"),
        ("-wdir absent echo x", "cannot work in absent"),
        ("-wdir odd echo x", "cannot work in odd"),
        ("-genv FARSIDE_LINK pigeon echo x", "auto, shm, tcp"),
    ] {
        assert_refused(folder.path(), words, says);
    }
}

/// `text` as different editors and systems save it.
fn saved_forms(text: &str) -> [Vec<u8>; 6] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        text.into(),
        text.trim_end().into(),
        text.replace('\n', "\r").into(),
        [b"# caf\xe9\n\n \t\n", text.as_bytes(), b"\n\n"].concat(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into(),
    ]
}

#[test]
fn host_files_read_the_same_however_they_are_saved() {
    let folder = scratch();
    let text = "LocalHost:2  # the first\n\tlocalhost  SLOTS = 2 max_slots=8\n127.0.0.1\n";
    for bytes in saved_forms(text) {
        fs::write(folder.path().join("hosts"), bytes).unwrap();
        assert_eq!(output(folder.path(), "-f hosts echo x"), "x x x x x");
    }
}

#[test]
fn config_files_read_the_same_however_they_are_saved() {
    let folder = scratch();
    let text = "-l -env A shared\n-NP 2 \\\n  echo 'a  #1' :  # two ranks\nprintenv A\n";
    for bytes in saved_forms(text) {
        fs::write(folder.path().join("config"), bytes).unwrap();
        assert_eq!(
            output(folder.path(), "-configfile config"),
            "[0] a  #1 [1] a  #1 [2] shared"
        );
    }
}
