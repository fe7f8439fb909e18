//! Jobs that Hydra, Slurm and Farside's own launcher start.

use std::fs;

use testkit::{Host, Run};

use crate::preload::{documented_preloads, tied_to_mpich};
use crate::{Program, SECONDS, all_passed, mpirun, source};

#[test]
#[ignore = "needs root, `cargo xtask dist` and mpich"]
fn calibrate_measures_the_fabric_between_two_hosts_of_hydra() {
    let (folder, hosts) = (testkit::scratch(), Host::pair());
    for host in &hosts {
        let file = folder.path().join(host.address().to_string());
        fs::write(file, host.id().to_string()).unwrap();
    }
    let [first, second] = hosts.each_ref().map(Host::address);
    let launcher = format!(
        "mpiexec.hydra -hosts {first},{second} -localhost {first} -launcher rsh -launcher-exec {:?}",
        source("in-namespace")
    );
    let mut calibrate = hosts[0].command(testkit::dist().join("bin/farside"));
    calibrate.args(["calibrate", "--quick", "--launcher", &launcher, "--out"]);
    let card = folder.path().join("card.toml");
    (calibrate.arg(&card).env("HOSTS", folder.path())).succeeds_within(SECONDS);

    let text = fs::read_to_string(card).unwrap();
    for line in ["needs_peer_cpu = true", "direct = false", "[[costs.range]]"] {
        assert!(text.contains(line), "{text}");
    }
}

#[test]
#[ignore = "needs root, `cargo xtask dist` and mpich"]
fn hydra_runs_a_job_on_two_hosts_over_both_links() {
    let (program, hosts) = (Program::of("job.c"), Host::pair());
    for host in &hosts {
        let file = program.folder().join(host.address().to_string());
        fs::write(file, host.id().to_string()).unwrap();
    }
    let [first, second] = hosts.each_ref().map(Host::address);
    let mut hydra = hosts[0].command("mpiexec.hydra");
    hydra.args(["-n", "4", "-hosts", &format!("{first}:2,{second}:2")]);
    hydra.args([
        "-localhost",
        &first.to_string(),
        "-launcher",
        "rsh",
        "-launcher-exec",
    ]);
    hydra.args([&source("in-namespace"), &program.path]);
    let finished = hydra
        .env("HOSTS", program.folder())
        .succeeds_within(SECONDS);

    all_passed(&finished, 4);
    finished
        .says("rank 1 is one of 2 on host1")
        .says("rank 2 is one of 2 on host2");
    let crossing = [
        format!("host1 has the TCP peer {second}"),
        format!("host2 has the TCP peer {first}"),
    ];
    finished.says(&crossing[0]).says(&crossing[1]);
    let mut connections = finished
        .stdout
        .lines()
        .filter(|line| line.contains("TCP peer"));
    assert!(
        connections.all(|line| crossing.iter().any(|it| it == line)),
        "{finished}"
    );
}

#[test]
#[ignore = "needs root, `cargo xtask dist`, slurm-wlm and munge"]
fn slurm_runs_a_job() {
    // Slurm resolves no address on a host that has only loopback.
    let (program, [host, _peer]) = (Program::of("job.c"), Host::pair());
    let mut cluster = host.command("unshare");
    cluster.args(["--pid", "--fork", "--kill-child", "--mount-proc"]);
    cluster
        .arg(source("with-slurm"))
        .arg(host.address().to_string());
    let (late, tied) = (Program::of("late.c"), tied_to_mpich());
    let jobs = r#"
        srun --mpi=pmi2 -n 4 "$1"
        FARSIDE_EAGER=datagram srun --mpi=pmi2 -n 2 "$2" finalizing
        srun --mpi=pmi2 --export="ALL,LD_PRELOAD=$4" -n 3 "$3""#;
    cluster
        .args(["sh", "-ec", jobs, "sh"])
        .args([&program.path, &late.path, &tied.path])
        .arg(documented_preloads());
    let finished = cluster
        .current_dir(program.folder())
        .succeeds_within(SECONDS);
    all_passed(finished.says("rank 3 is one of 4 on host1"), 4);
    all_passed(&finished, 2);
    all_passed(&finished, 3);
}

#[test]
#[ignore = "needs `cargo xtask dist` and mpich"]
fn a_rank_in_the_last_barrier_can_look_up_a_peer() {
    let program = Program::of("late.c");
    let mut hydra = std::process::Command::new("mpiexec.hydra");
    hydra.args(["-n", "2"]).arg(&program.path);
    for mut job in [mpirun(2, "shm", &program.path), hydra] {
        job.arg("finalizing").env("FARSIDE_EAGER", "datagram");
        all_passed(&job.succeeds_within(SECONDS), 2);
    }
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn printed_lines_survive_a_failed_job() {
    let program = Program::of("dying.c");
    for arguments in [&[][..], &["with an early flush"]] {
        let finished = mpirun(2, "shm", &program.path)
            .args(arguments)
            .finishes_within(SECONDS);
        let mut lines: Vec<_> = finished.stdout.lines().collect();
        lines.sort_unstable();
        let (early, late) = ("before MPI_Init", "by puts");
        assert_eq!(lines, [early, early, "by printf from rank 0", late, late]);
        assert_eq!(finished.status.code(), Some(137), "{finished}");
    }
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn several_programs_make_one_job() {
    let program = Program::of("parts.c");
    for rma in ["auto", "server"] {
        let mut job = mpirun(1, "shm", &program.path);
        job.args(["0", ":", "-n", "2", "--rma", rma])
            .arg(&program.path)
            .arg("1");
        all_passed(&job.succeeds_within(SECONDS), 3);
    }
}
