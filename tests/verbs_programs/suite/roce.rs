//! `soft0`'s `roce` link against the kernel's SoftRoCE, in a guest at the other end of a tap.

use testkit::{Host, Run, guest};

use crate::DEADLINE;
use crate::place::{Listener, Place};
use crate::scenarios::PROGRAM;

const GUEST: &str = "10.79.0.2";
const FIRST_PORT: u16 = 10_000;
/// Starting a program in an emulator takes many times longer.
const GUEST_DEADLINE: u64 = 3 * DEADLINE;

/// The start of the guest's script. `serve PORT COMMAND...` says when its command listens.
const PREAMBLE: &str = r#"
    PATH=$PATH:/usr/sbin
    ip address add 10.79.0.2/24 dev eth0
    ip link set eth0 up
    rdma link add rxe1 type rxe netdev eth0
    serve() {
        "${@:2}" &
        printf -v entry ':%04X 0*:0000 0A' "$1"
        until grep -qs "$entry" /proc/net/tcp /proc/net/tcp6; do kill -0 $!; sleep 0.1; done
        echo "serving at $1"
        wait $!
    }
"#;

/// Command lines to which a client adds its server's address.
fn programs() -> Vec<String> {
    // The long timeout is for the emulator's sake.
    let perftest = "-d DEVICE -p PORT -x 1 -F -n 20 -u 20";
    let scenario = "writes_reads_and_atomics_move_exactly_their_bytes";
    vec![
        "ibv_rc_pingpong -d DEVICE -p PORT -g 1 -n 50 -c".into(),
        "ibv_uc_pingpong -d DEVICE -p PORT -g 1 -n 50 -c".into(),
        "ibv_ud_pingpong -d DEVICE -p PORT -g 1 -n 50 -s 1000 -c".into(),
        format!("ib_write_bw {perftest}"),
        format!("ib_read_bw {perftest}"),
        format!("ib_atomic_bw {perftest}"),
        format!("{} {scenario} DEVICE PORT", PROGRAM.display()),
    ]
}

/// One program's two command lines, and where its `soft0` is. Each process needs its own address.
struct Meeting {
    port: u16,
    address: String,
    ours: String,
    theirs: String,
}

fn meetings() -> Vec<Meeting> {
    let plan = |(program, number): (String, u16)| {
        let (port, address) = (FIRST_PORT + number, format!("10.79.0.{}", 10 + number));
        let line = program.replace(" PORT", &format!(" {port}"));
        Meeting {
            ours: format!(
                "env FARSIDE_ADDR={address} {}",
                line.replace(" DEVICE", " soft0")
            ),
            theirs: line.replace(" DEVICE", " rxe1"),
            port,
            address,
        }
    };
    programs().into_iter().zip(0..).map(plan).collect()
}

#[test]
#[ignore = "needs root, target/dist and the guest"]
fn soft0_and_softroce_in_a_guest_serve_each_other() {
    let (host, meetings) = (Host::alone("roce"), meetings());
    host.configure("ip tuntap add tap0 mode tap; ip link set tap0 up");
    let mut script = PREAMBLE.to_owned();
    for Meeting {
        port,
        address,
        theirs,
        ..
    } in &meetings
    {
        host.configure(&format!("ip address add {address}/24 dev tap0"));
        script += &format!("{theirs} {address}\nserve {port} {theirs}\n");
    }
    let boot = guest(&script);
    let mut qemu = host.command(boot.get_program());
    let settings = boot
        .get_envs()
        .filter_map(|(name, value)| Some((name, value?)));
    qemu.args(boot.get_args())
        .envs(settings)
        .env("RXE_VM_TAP", "tap0");

    let place = Place::on(host, "roce");
    let serve = |meeting: &Meeting| place.serve(&meeting.ours, Listener::Tcp(meeting.port));
    let servers: Vec<_> = meetings.iter().map(serve).collect();
    let mut guest = qemu.background();
    for (meeting, server) in meetings.iter().zip(servers) {
        guest.wait_for_output(&format!("serving at {}", meeting.port), GUEST_DEADLINE);
        let server = server.succeeds_within(DEADLINE);
        let words = meeting.ours.split(' ').chain([GUEST]);
        let client = place.run(words).finishes_within(GUEST_DEADLINE);
        assert!(client.status.success(), "{client}\n{guest}");
        assert!(!server.stdout.contains("invalid data"), "{server}");
    }
    let guest = guest.succeeds_within(GUEST_DEADLINE);
    assert!(!guest.stdout.contains("invalid data"), "{guest}");
}
