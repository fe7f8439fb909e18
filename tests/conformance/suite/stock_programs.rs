//! Farside beside programs that are not its own, on the guest's devices.

use std::env;

use testkit::{RXE_ADDRESS, Run, SIW_ADDRESS, dist, guest};

const SECONDS: u64 = 900;

#[test]
#[ignore = "needs QEMU, rdmacm-utils and the examples of farside-verbs"]
fn the_examples_run_and_one_talks_to_rdma_server_in_the_guest() {
    let suite = env::current_exe().unwrap();
    let examples = suite.ancestors().nth(2).unwrap().join("examples");
    assert!(
        examples.join("echo").exists(),
        "run `cargo build -p farside-verbs --features tokio --examples`"
    );
    let script = r#"
        cd "$1"
        while [ $# -gt 1 ]; do
            for example in ping_pong key_value echo; do "./$example" "$2"; done
            rdma_server -s "$3" &
            until rdma resource show cm_id | grep "LISTEN.*$3:7471" >/dev/null; do sleep 0.1; done
            ./rdma_client "$2" "$3:7471"
            wait $!
            shift 2
        done"#;
    let devices = [("rxe0", RXE_ADDRESS), ("siw0", SIW_ADDRESS)];
    let mut command = guest(script);
    command.arg(examples);
    for (device, address) in devices {
        command.args([device, &address.to_string()]);
    }
    let finished = command.succeeds_within(SECONDS);
    for (device, address) in devices {
        finished.says(&format!("{device}: {address}:7471 answered with 16 bytes"));
    }
}

#[test]
#[ignore = "needs QEMU, netpipe-mpich2 and `cargo xtask dist`"]
fn netpipe_checks_every_size_in_the_guest() {
    let script = r#"
        cd "$TMPDIR"
        FARSIDE_STATS=stats "$1" mpirun -n 2 NPmpich2 -i -n 3 -u 1048576
        cat stats/*"#;
    let runs = ["rxe0", "siw0"].map(|device| {
        let mut command = guest(script);
        command.arg(dist().join("bin/farside"));
        (device, command.env("FARSIDE_DEVICE", device).background())
    });
    for (device, run) in runs {
        let finished = run.succeeds_within(SECONDS);
        finished.says("786433 bytes").says(device);
        let checks = finished.stderr.matches("Integrity check").count();
        let passes = finished.stderr.matches("Integrity check passed").count();
        assert!(checks > 30 && passes == checks, "{finished}");
    }
}
