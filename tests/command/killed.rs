//! Jobs in which a rank is killed at a random moment, from before start-up to full traffic.

use std::process::Command;
use std::time::Duration;

use mpi_shim::{Mpi, Op, Rank, Tag, Window};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use testkit::{Host, Run, rerun_as, role, scratch};

use crate::{SECONDS, announced, assert_all_end, farside};

const RANKS: usize = 3;
const AXES: [(&str, &[&str]); 5] = [
    ("--link", &["shm", "tcp"]),
    ("--eager", &["send", "write", "datagram"]),
    ("--rendezvous", &["read", "write", "copy"]),
    ("--rma", &["shared", "native", "message", "server"]),
    ("--progress", &["hybrid", "poll", "thread"]),
];

/// Uses every kind of transfer until one fails.
fn traffic() -> mpi_shim::Result<()> {
    let mpi = Mpi::init()?;
    let world = mpi.world();
    let [next, previous] =
        [1, RANKS - 1].map(|step| Rank::from((world.rank().index() + step) % RANKS));
    let window = Window::<u64>::allocate(&world, 1 << 13)?;
    let (outgoing, mut incoming) = (vec![1_u64; 1 << 16], vec![0_u64; 1 << 16]);
    println!("\nconnected");
    loop {
        for len in [1, outgoing.len()] {
            world.send_receive(
                &outgoing[..len],
                next,
                Tag(0),
                &mut incoming,
                previous,
                Tag(0),
            )?;
        }
        window.lock_all(|epoch| {
            epoch.put(next, 1, &outgoing[1..window.len()])?;
            epoch.fetch_and_op(previous, 0, 1, Op::Sum)
        })?;
        world.barrier()?;
    }
}

/// Kills one process of each of `runs` jobs. The launcher must name it, and leave no process or file.
fn kill_at_random(runs: u64, launcher: impl Fn() -> Command) {
    let (folder, program) = (scratch(), rerun_as("rank"));
    for seed in 0..runs {
        let mut random = fastrand::Rng::with_seed(seed);
        let mapping = AXES
            .map(|(flag, values)| [flag, random.choice(values).unwrap()])
            .concat();
        let processes = RANKS + usize::from(mapping.contains(&"server"));
        let mut command = launcher();
        command
            .args(["mpirun", "-n", &RANKS.to_string()])
            .args(&mapping);
        command.args([
            "sh",
            "-c",
            r#"printf 'pid %s\nrank %s is %s.\n' $$ $PMI_RANK $$; exec "$@""#,
            "sh",
        ]);
        command.arg(program.get_program()).args(program.get_args());
        command.envs(
            program
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        command.envs(["HOME", "TMPDIR", "XDG_RUNTIME_DIR"].map(|name| (name, folder.path())));
        let mut job = command.current_dir(&folder).background();

        let pids = announced(&mut job, processes);
        if random.u8(..3) > 0 {
            job.wait_for_output("connected", SECONDS);
        }
        std::thread::sleep(Duration::from_micros(random.u64(..20_000)));
        let victim = pids[random.usize(..processes)];
        kill(Pid::from_raw(victim), Signal::SIGKILL).unwrap();

        let finished = job.finishes_within(SECONDS);
        let is_victim = |rank: &usize| {
            finished
                .stdout
                .contains(&format!("rank {rank} is {victim}."))
        };
        let name = (0..RANKS)
            .find(is_victim)
            .map_or("server 0".into(), |rank| format!("rank {rank}"));
        finished.says(&format!("farside: {name} was killed by SIGKILL"));
        assert_eq!(finished.status.code(), Some(137), "{finished}");
        for crash in ["SIGSEGV", "SIGBUS", "SIGABRT", "panicked"] {
            assert!(!finished.stderr.contains(crash), "{finished}");
        }
        assert_all_end(&pids);
        assert_eq!(folder.path().read_dir().unwrap().count(), 0, "{finished}");
    }
}

fn be_a_rank_if_asked() {
    if role().is_some() {
        eprintln!("{}", traffic().unwrap_err());
        std::process::exit(1);
    }
}

#[test]
fn a_killed_rank_is_named_and_its_job_ends() {
    be_a_rank_if_asked();
    kill_at_random(5, || farside(""));
}

/// `KILLED_RUNS=200` makes the long form.
#[test]
#[ignore = "needs root"]
fn killed_jobs_leave_no_socket_and_no_shared_memory() {
    be_a_rank_if_asked();
    let host = Host::alone("host");
    let launcher = || {
        let script = r#"mount -t tmpfs none /dev/shm; "$@" && exit; status=$?
            [ -z "$(ls -A /dev/shm)" ] && exit $status"#;
        let mut command = host.command("unshare");
        command
            .args(["--mount", "sh", "-ec", script, "sh"])
            .arg(farside("").get_program());
        command
    };
    kill_at_random(
        std::env::var("KILLED_RUNS").map_or(30, |runs| runs.parse().unwrap()),
        launcher,
    );
    // The kernel closes an io_uring's sockets a little after its process has ended.
    testkit::until(SECONDS, "the sockets to close", || {
        let sockets = host
            .command("ss")
            .args(["-Htux", "state", "all", "exclude", "time-wait"])
            .succeeds_within(SECONDS);
        sockets.stdout.is_empty().then_some(())
    });
}
