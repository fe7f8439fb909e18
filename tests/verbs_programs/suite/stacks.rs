//! UCX, the MPI libraries on it, libfabric and fio, from their packages. Each runs as `nobody`, and
//! fails unless it moves data over `soft0`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use testkit::{Finished, Run, conda_environment, free_port};

use crate::DEADLINE;
use crate::place::{Listener, Place};

pub const MPI_EXCHANGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/mpi_exchange.c");

/// The two MPI libraries cannot share an environment. This one also has UCX and libfabric.
fn open_mpi() -> PathBuf {
    conda_environment(&["openmpi=5.0", "ucx=1.22", "libfabric=2.6"])
}

fn mpich() -> PathBuf {
    conda_environment(&["mpich=5.0", "ucx=1.22"])
}

/// Runs `line` as a server, and with `address` added as its client. `PORT` stands for a free one.
fn client_of(place: &Place, line: &str, address: &str) -> Finished {
    let port = free_port();
    let line = line.replace("PORT", &port.to_string());
    let server = place.serve(&line, Listener::Tcp(port));
    let [_, client] = place.call(&format!("{line} {address}"), server);
    client
}

fn ucx_perftest(place: &Place, prefix: &Path, variables: &str, test: &str) {
    let program = prefix.join("bin/ucx_perftest");
    let line = format!(
        "env {variables} {} -p PORT -n 50 -w 2 -t {test}",
        program.display()
    );
    client_of(place, &line, "127.0.0.1").says("Final:");
}

#[test]
#[ignore = "needs root, target/dist and micromamba"]
fn conda_forges_ucx_runs_over_rc_and_ud() {
    let prefix = open_mpi();
    let place = Place::for_stack(&prefix);
    for test in ["tag_lat -s 8", "tag_bw -s 300000"] {
        ucx_perftest(&place, &prefix, "UCX_TLS=rc_v", test);
    }
    // Its strong fence is a READ with a key that is invalid on any device but Mellanox's.
    for test in ["ucp_get -s 5000", "ucp_put_bw -s 5000", "ucp_fadd -s 8"] {
        ucx_perftest(&place, &prefix, "UCX_TLS=rc_v UCX_FENCE_MODE=weak", test);
    }
    for test in ["tag_lat -s 8", "tag_bw -s 30000"] {
        ucx_perftest(&place, &prefix, "UCX_TLS=ud_v", test);
    }
}

#[test]
#[ignore = "needs root, target/dist and micromamba"]
fn the_checker_reports_nothing_of_ucx() {
    let prefix = open_mpi();
    let place = Place::for_stack(&prefix);
    for (rules, transport, test) in [
        ("on", "rc_v", "tag_lat -s 20000"),
        ("on", "rc_v", "tag_bw -s 300000"),
        // It reuses a datagram's buffer at the peer's acknowledgement, which may come before the poll.
        ("no-reuse", "ud_v", "tag_lat -s 30000"),
    ] {
        let variables = format!("FARSIDE_CHECK={rules} UCX_TLS={transport}");
        ucx_perftest(&place, &prefix, &variables, test);
    }
}

#[test]
#[ignore = "needs root, target/dist and micromamba"]
fn ucx_runs_on_the_models_of_infiniband_and_roce_cards() {
    let prefix = open_mpi();
    let place = Place::for_stack(&prefix);
    for card in ["connectx6-ib", "connectx6-roce"] {
        let variables = format!("FARSIDE_CARD={card} UCX_TLS=rc_v UCX_RC_VERBS_RX_BUFS_GROW=64");
        ucx_perftest(&place, &prefix, &variables, "tag_lat -s 20000");
    }
}

#[test]
#[ignore = "needs root, target/dist and Debian's RDMA packages"]
fn debians_ucx_runs_over_rc_and_ud() {
    let prefix = Path::new("/usr");
    let place = Place::for_stack(prefix);
    for transport in ["UCX_TLS=rc_v", "UCX_TLS=ud_v"] {
        ucx_perftest(&place, prefix, transport, "tag_lat -s 20000");
    }
    for test in ["ucp_put_bw -s 5000", "ucp_fadd -s 8"] {
        ucx_perftest(&place, prefix, "UCX_TLS=rc_v", test);
    }
}

/// Builds the MPI test against the library in `prefix`, and runs two ranks with its own launcher.
fn exchange(prefix: &Path, options: &str, library: &str) {
    let place = Place::for_stack(prefix);
    let folder = testkit::scratch();
    let (program, path) = (folder.path().join("exchange"), prefix.display());
    Command::new("cc")
        .args([MPI_EXCHANGE, "-lmpi", "-o"])
        .arg(&program)
        .args([
            format!("-I{path}/include"),
            format!("-L{path}/lib"),
            format!("-Wl,-rpath,{path}/lib"),
        ])
        .succeeds_within(DEADLINE);
    (place.run([prefix.join("bin/mpiexec")]))
        .args(options.split_whitespace())
        .args(["-n", "2"])
        .arg(place.share(&program))
        .env("UCX_TLS", "rc_v,ud_v,self")
        .env("UCX_FENCE_MODE", "weak")
        .succeeds_within(DEADLINE)
        .says(&format!("rank 0 of 2 is right on {library}"))
        .says(&format!("rank 1 of 2 is right on {library}"));
}

#[test]
#[ignore = "needs root, target/dist and micromamba"]
fn conda_forges_open_mpi_runs_over_ucx() {
    // Unless told otherwise, it uses UCX only on Mellanox's cards.
    let options = "--oversubscribe --bind-to none --mca pml ucx --mca osc ucx \
        --mca opal_common_ucx_tls any --mca opal_common_ucx_devices any";
    exchange(&open_mpi(), options, "Open MPI");
}

#[test]
#[ignore = "needs root, target/dist and micromamba"]
fn conda_forges_mpich_runs_over_ucx() {
    let options = "-genv MPIR_CVAR_CH4_NETMOD ucx -genv MPIR_CVAR_NOLOCAL 1";
    exchange(&mpich(), options, "MPICH");
}

/// Debian's `fi_pingpong`, on the libfabric in `prefix`, with both types of endpoint.
fn fi_pingpong(prefix: &Path) {
    let place = Place::for_stack(prefix);
    let libraries = prefix.join("lib");
    for endpoint in ["msg", "rdm"] {
        let line = format!(
            "env LD_LIBRARY_PATH={} fi_pingpong -p verbs -e {endpoint} -c -I 5",
            libraries.display()
        );
        let port = free_port();
        let server = place.serve(&format!("{line} -B {port}"), Listener::Tcp(port));
        let [_, client] = place.call(&format!("{line} -P {port} 127.0.0.1"), server);
        client.says("=5 ");
    }
}

#[test]
#[ignore = "needs root, target/dist, micromamba and Debian's RDMA packages"]
fn conda_forges_libfabric_runs_with_both_types_of_endpoint() {
    fi_pingpong(&open_mpi());
}

#[test]
#[ignore = "needs root, target/dist and Debian's RDMA packages"]
fn debians_libfabric_runs_on_a_busy_machine() {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let test = scope.spawn(|| fi_pingpong(Path::new("/usr")));
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let outcome = test.join();
        is_done.store(true, Relaxed);
        outcome.unwrap();
    });
}

#[test]
#[ignore = "needs root, target/dist and Debian's RDMA packages"]
fn fio_writes_and_reads_a_servers_memory() {
    let place = Place::for_stack(Path::new("/usr"));
    for verb in ["write", "read"] {
        let line = format!(
            "fio --thread --name=test --ioengine=rdma --port={} --size=4m --bs=64k",
            free_port()
        );
        let server = place.serve(&format!("{line} --rw=read --iodepth=4"), Listener::Cm);
        let client = format!("{line} --rw=write --hostname=127.0.0.1 --verb={verb}");
        place.call(&client, server)[1].says("io=4096KiB");
    }
}
