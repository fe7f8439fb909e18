//! Peers that die, stop, are cut off or are strangers.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use settings::{Link, Secret};
use testkit::{Host, Run, role};
use verbs::{Device, PathOptions, Peer, QpOptions, RemoteBuffer, WcStatus};

use crate::rig::{self, SECONDS, exchange, on, open, pair, peer, stop};

const PATIENCE: Duration = Duration::from_secs(SECONDS);

fn start_write(own: &Peer, memory: RemoteBuffer) {
    own.qp
        .write(1, own.pd.allocate(rig::TARGET_LEN).unwrap(), memory)
        .unwrap();
}

fn write(own: &mut Peer, memory: RemoteBuffer) -> WcStatus {
    start_write(own, memory);
    own.cq.wait(PATIENCE).unwrap().status()
}

/// Writes to the process that it is introduced to, once for each line, and prints the statuses.
fn be_a_writer() {
    let mut own = peer(&Device::open("soft0").unwrap());
    let nothing = own.pd.allocate_read_sink(8).unwrap();
    let memory = rig::introduce(&own, nothing.remote());
    loop {
        println!("write: {}", write(&mut own, memory));
        rig::pause();
    }
}

/// Plays this process's role, and says whether it had one.
fn plays_role() -> bool {
    role()
        .map(|role| {
            if role == "target" {
                rig::be_a_target()
            } else {
                be_a_writer()
            }
        })
        .is_some()
}

fn tcp_port(own: &Peer) -> u16 {
    17408 + (own.qp.number().0 >> 14) as u16
}

#[test]
fn a_killed_peer_fails_the_outstanding_work() {
    if plays_role() {
        return;
    }
    for link in [Link::Shm, Link::Tcp] {
        let mut own = peer(&open(&on(link)));
        let (mut target, memory) = rig::start_target(&mut rig::process("target", link), &own);
        assert_eq!(write(&mut own, memory), WcStatus::SUCCESS);
        stop(&mut target);
        start_write(&own, memory);
        start_write(&own, memory);
        target.signal(libc::SIGKILL);
        let statuses = [(); 2].map(|()| own.cq.wait(PATIENCE).unwrap().status());
        assert_eq!(statuses, [WcStatus::RETRY_EXC_ERR, WcStatus::WR_FLUSH_ERR]);
    }
}

#[test]
fn a_stopped_peer_that_resumes_loses_nothing() {
    if plays_role() {
        return;
    }
    for link in [Link::Shm, Link::Tcp] {
        let mut own = peer(&open(&on(link)));
        // On a card, 4 ms of silence would fail this connection.
        let impatient = PathOptions::new().timeout(8).retry_count(3);
        let (mut target, memory) =
            rig::start_target_with(&mut rig::process("target", link), &own, &impatient);
        // First while the link is being made, and then while it carries traffic.
        for _ in 0..2 {
            stop(&mut target);
            (0..100).for_each(|_| start_write(&own, memory));
            assert!(own.cq.wait(Duration::from_millis(200)).is_err());
            target.signal(libc::SIGCONT);
            (0..100).for_each(|_| _ = own.complete().unwrap());
        }
    }
}

#[test]
fn a_wrong_key_is_refused_with_a_message_on_both_sides() {
    if plays_role() {
        return;
    }
    let mut target = rig::process("target", Link::Tcp).background();
    let mut writer = rig::process("writer", Link::Tcp)
        .env("FARSIDE_KEY", "another")
        .background();
    rig::join(&mut target, &mut writer);
    writer.wait_for_output("write: RETRY_EXC_ERR", SECONDS);
    for process in [&mut target, &mut writer] {
        process.wait_for_output("set the same FARSIDE_KEY", SECONDS);
    }
}

#[test]
fn another_version_is_refused_with_a_message() {
    if plays_role() {
        return;
    }
    let own = peer(&open(&on(Link::Tcp)));
    let (mut target, _) = rig::start_target(&mut rig::process("target", Link::Tcp), &own);
    let port = 17408 + (own.qp.query().unwrap().dest_qp_num >> 14) as u16;
    let mut stranger = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stranger
        .write_all(&[&b"farside\n"[..], &99u32.to_ne_bytes(), &[0; 36]].concat())
        .unwrap();
    target.wait_for_output("it speaks version 99", SECONDS);
}

#[test]
fn silent_strangers_do_not_starve_a_real_peer() {
    let (mut a, mut b) = pair(&on(Link::Tcp), &on(Link::Tcp));
    let strangers: Vec<_> = (0..300)
        .map(|_| TcpStream::connect(("127.0.0.1", tcp_port(&b))).unwrap())
        .collect();
    for (seed, mut stranger) in strangers.iter().enumerate().step_by(7) {
        // The device may have dropped this one already.
        let _ = stranger.write_all(&rig::noise(seed as u64, seed));
    }
    exchange(&mut a, &mut b, b"through the crowd");
}

#[test]
fn devices_with_different_keys_still_share_memory() {
    let (mut a, mut b) = pair(
        &on(Link::Auto),
        &on(Link::Auto).with_key(Secret::new("another")),
    );
    exchange(&mut a, &mut b, b"the same user");
}

fn take_every_descriptor() -> Vec<std::fs::File> {
    let limit = libc::rlimit {
        rlim_cur: 200,
        rlim_max: 200,
    };
    // SAFETY: the limit outlives the call.
    unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) };
    std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect()
}

#[test]
fn a_peer_with_no_descriptor_for_a_link_says_so_on_both_sides() {
    match role().as_deref() {
        Some("writer") => return be_a_writer(),
        Some(_) => {
            let own = peer(&Device::open("soft0").unwrap());
            let _hoard = take_every_descriptor();
            let target = own.pd.allocate_read_sink(rig::TARGET_LEN).unwrap();
            rig::introduce(&own, target.remote());
            return rig::pause();
        }
        None => {}
    }
    for link in [Link::Shm, Link::Tcp] {
        let [mut hoarder, mut writer] =
            ["hoarder", "writer"].map(|role| rig::process(role, link).background());
        rig::join(&mut hoarder, &mut writer);
        writer.wait_for_output("write: RETRY_EXC_ERR", SECONDS);
        for process in [&mut hoarder, &mut writer] {
            process.wait_for_output("ulimit -n", SECONDS);
        }
    }
}

#[test]
fn running_out_of_descriptors_is_a_clear_error_even_with_no_logger() {
    if role().is_none() {
        rig::process("hoarder", Link::Shm)
            .env_remove("FARSIDE_LOG")
            .succeeds_within(SECONDS)
            .says("out of descriptors");
        return;
    }
    let devices = [(); 2].map(|()| Device::open("soft0").unwrap());
    let (mut a, _b) =
        verbs::pair_between::<verbs::Rc>(&devices[0], &devices[1], QpOptions::new).unwrap();
    let _hoard = take_every_descriptor();
    assert!(
        Device::with_settings(&on(Link::Shm))
            .unwrap_err()
            .to_string()
            .contains("ulimit -n")
    );
    a.qp.send(1, a.pd.allocate(1).unwrap()).unwrap();
    assert_eq!(
        a.cq.wait(PATIENCE).unwrap().status(),
        WcStatus::RETRY_EXC_ERR
    );
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_host_that_is_cut_off_fails_the_outstanding_work() {
    if plays_role() {
        return;
    }
    let hosts = Host::pair();
    let [mut target, mut writer] =
        [("target", &hosts[0]), ("writer", &hosts[1])].map(|(role, host)| {
            let inner = rig::process(role, Link::Auto);
            let variables = inner.get_envs().map(|(name, value)| (name, value.unwrap()));
            host.command(inner.get_program())
                .args(inner.get_args())
                .envs(variables)
                .env("FARSIDE_ADDR", Host::INTERFACE)
                .background()
        });
    rig::join(&mut target, &mut writer);
    writer.wait_for_output("write: SUCCESS", SECONDS);
    hosts[0].configure(&format!("ip address flush dev {}", Host::INTERFACE));
    writer.send("again\n");
    writer.wait_for_output("write: RETRY_EXC_ERR", SECONDS);
}
