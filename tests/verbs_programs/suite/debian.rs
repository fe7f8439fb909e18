//! Debian's own binaries, between two processes.

use std::thread;

use testkit::{Finished, Run, free_port};

use crate::DEADLINE;
use crate::place::{Listener, Place};

in_places!([shm tcp confined confined_tcp]: device_tools pingpong rdmacm_examples);
in_places!([shm tcp confined]: perftest perftest_through_the_cm qperf);

fn device_tools(place: &Place) {
    let run = |words: &[&str]| place.run(words).succeeds_within(DEADLINE);
    run(&["ibv_devices"]).says("soft0");
    (run(&["ibv_devinfo", "-v"]).says("soft0"))
        .says("PORT_ACTIVE")
        .says("Ethernet")
        .says("127.0.0.1, RoCE v2");
}

fn run_pingpong(place: &Place, program: &str) -> [Finished; 2] {
    let port = free_port();
    let line = format!("{program} -c -n 200 -p {port}");
    let server = place.serve(&line, Listener::Tcp(port));
    place.call(&format!("{line} 127.0.0.1"), server)
}

fn pingpong(place: &Place) {
    for kind in ["rc", "uc", "ud", "srq"] {
        for options in ["-g 0", "-g 1 -e"] {
            for side in run_pingpong(place, &format!("ibv_{kind}_pingpong {options}")) {
                side.says("200 iters in");
                assert!(!side.stdout.contains("invalid data"), "{side}");
            }
        }
    }
    run_pingpong(place, "ibv_rc_pingpong -g 1 -N")[1].says("200 iters in");
}

in_places!([shm tcp]: a_program_that_names_no_gid_works_and_is_warned);

fn a_program_that_names_no_gid_works_and_is_warned(place: &Place) {
    for program in ["ibv_rc_pingpong", "ibv_ud_pingpong"] {
        for side in run_pingpong(place, program) {
            side.says("200 iters in").says("RoCE card");
        }
    }
}

fn rping(server: &Place, client: &Place) {
    let options = format!("-a {} -C 20 -S 4000 -V", server.address());
    let server = server.serve(&format!("rping -s {options}"), Listener::Cm);
    let [_, client] = client.call(&format!("rping -c -v {options}"), server);
    client.says("rdma-ping-19:");
}

fn rdmacm_examples(place: &Place) {
    rping(place, place);
    for program in ["ucmatose -c 4", "ucmatose -m", "udaddy -c 2"] {
        let server = place.serve(program, Listener::Cm);
        for side in place.call(&format!("{program} -s 127.0.0.1"), server) {
            side.says("data transfers complete").says("return status 0");
        }
    }
    let server = place.serve("rdma_server", Listener::Cm);
    let [server, client] = place.call("rdma_client -s 127.0.0.1", server);
    server.says("rdma_server: end 0");
    client.says("rdma_client: end 0");
}

/// Runs one of perftest's programs, and finds its row of results.
fn run_perftest(server: &Place, client: &Place, program: &str) {
    let port = free_port();
    let line = format!("{program} -F -n 200 -p {port}");
    let listener = match program.contains("-R") {
        true => Listener::Cm,
        false => Listener::Tcp(port),
    };
    let address = server.address();
    let [_, client] = client.call(&format!("{line} {address}"), server.serve(&line, listener));
    let mut rows = client.stdout.lines();
    let is_result = |row: &str| row.split_whitespace().nth(1) == Some("200");
    assert!(rows.any(is_result), "{client}");
}

/// Runs several at once, since each spends most of its time calibrating a clock.
fn all_of_perftest(place: &Place, options: &str) {
    thread::scope(|scope| {
        for verb in ["send", "write", "read", "atomic"] {
            scope.spawn(move || {
                for measure in ["lat", "bw"] {
                    run_perftest(place, place, &format!("ib_{verb}_{measure} {options}"));
                }
            });
        }
    });
}

fn perftest(place: &Place) {
    all_of_perftest(place, "");
}

fn perftest_through_the_cm(place: &Place) {
    all_of_perftest(place, "-R");
}

const QPERF_TESTS: [&str; 7] = [
    "rc_bw rc_lat rc_rdma_read_lat",
    "rc_bi_bw rc_rdma_write_lat rc_compare_swap_mr",
    "rc_rdma_read_bw rc_fetch_add_mr ver_rc_compare_swap",
    "rc_rdma_write_bw rc_rdma_write_poll_lat ver_rc_fetch_add",
    "uc_bw uc_lat uc_rdma_write_lat",
    "uc_bi_bw uc_rdma_write_bw uc_rdma_write_poll_lat",
    "ud_bw ud_bi_bw ud_lat",
];

/// Each test lasts a second, so several servers work at once.
fn qperf(place: &Place) {
    thread::scope(|scope| {
        for tests in QPERF_TESTS {
            scope.spawn(move || {
                let port = free_port();
                // The log would report each datagram that finds no receive.
                let line = format!("env FARSIDE_LOG=warn qperf --listen_port {port}");
                let server = place.serve(&line, Listener::Tcp(port));
                let line = format!("{line} --time 1 --timeout {DEADLINE} 127.0.0.1 {tests} quit");
                let [_, client] = place.call(&line, server);
                for test in tests.split(' ') {
                    client.says(&format!("{test}:\n    "));
                }
            });
        }
    });
}

#[test]
#[ignore = "needs root, target/dist and Debian's RDMA packages"]
fn programs_reach_another_host() {
    let [server, client] = Place::pair();
    rping(&server, &client);
    run_perftest(&server, &client, "ib_write_bw");
    run_perftest(&server, &client, "ib_write_bw -R");
}
