//! Devices on each link, and a peer in another process.

use std::io::BufRead;
use std::process::Command;

use settings::{Io, Link, Secret, Settings};
use testkit::{Background, Run};
use verbs::{Access, Device, PathOptions, Peer, QpAddress, QpOptions, RemoteBuffer};

pub const SECONDS: u64 = 60;
pub const KEY: &str = "the tests' key";
pub const TARGET_LEN: usize = 4096;

pub fn on(link: Link) -> Settings {
    Settings::default()
        .with_device("soft0".to_owned())
        .with_link(link)
        .with_key(Secret::new(KEY))
}

/// On a loopback address that no other test is likely to have.
pub fn on_roce() -> Settings {
    let [a, b, c] = [(); 3].map(|()| fastrand::u8(1..255));
    on(Link::Roce).with_addr(format!("127.{a}.{b}.{c}"))
}

/// Every way for two devices on one host to talk.
pub fn links() -> [Settings; 3] {
    [
        on(Link::Shm),
        on(Link::Tcp),
        on(Link::Tcp).with_io(Io::Sockets),
    ]
}

pub fn open(settings: &Settings) -> Device {
    Device::with_settings(settings).unwrap()
}

pub fn peer(device: &Device) -> Peer {
    Peer::new(device, QpOptions::new).unwrap()
}

pub fn pair(first: &Settings, second: &Settings) -> (Peer, Peer) {
    verbs::pair_between(&open(first), &open(second), QpOptions::new).unwrap()
}

pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Sends `bytes` and checks that they arrive.
pub fn exchange(from: &mut Peer, to: &mut Peer, bytes: &[u8]) {
    to.qp.recv(1, to.pd.allocate(bytes.len()).unwrap()).unwrap();
    from.qp
        .send(2, from.pd.allocate_from(bytes).unwrap())
        .unwrap();
    assert!(to.complete().unwrap().into_buffer().unwrap()[..] == *bytes);
    assert_eq!(from.complete().unwrap().id(), 2);
}

/// WRITEs `len` bytes, and checks that a READ brings them back.
pub fn read_and_write(from: &mut Peer, to: &Peer, len: usize) {
    let (bytes, target) = (
        noise(len as u64, len),
        to.pd
            .allocate_exposed(len, Access::LOCAL_WRITE | Access::REMOTE)
            .unwrap(),
    );
    from.qp
        .write(1, from.pd.allocate_from(&bytes).unwrap(), target.remote())
        .unwrap();
    from.qp
        .read(2, from.pd.allocate_read_sink(len).unwrap(), target.remote())
        .unwrap();
    from.complete().unwrap();
    assert!(from.complete().unwrap().into_exposed().unwrap().to_vec() == bytes);
}

pub fn to_text(bytes: &[u8]) -> String {
    bytes
        .iter()
        .map(u8::to_string)
        .collect::<Vec<_>>()
        .join(",")
}

pub fn from_text(text: &str) -> Vec<u8> {
    text.trim()
        .split(',')
        .map(|byte| byte.parse().unwrap())
        .collect()
}

/// Connects `own` to the process at the other end of the standard streams, and returns that
/// process's target. The other process does the same, and a test passes the lines between them.
pub fn introduce(own: &Peer, target: RemoteBuffer) -> RemoteBuffer {
    println!("\n{}", card(own, target));
    let theirs = connect(
        own,
        &std::io::stdin().lock().lines().next().unwrap().unwrap(),
        &PathOptions::new(),
    );
    println!("connected");
    theirs
}

fn card(own: &Peer, target: RemoteBuffer) -> String {
    format!(
        "card {} {} end",
        to_text(&own.qp.address().unwrap().to_bytes()),
        to_text(&target.to_bytes())
    )
}

fn connect(own: &Peer, card: &str, path: &PathOptions) -> RemoteBuffer {
    let fields: Vec<_> = card.split(' ').collect();
    own.qp
        .connect_with(&QpAddress::from_bytes(&from_text(fields[1])).unwrap(), path)
        .unwrap();
    RemoteBuffer::from_bytes(&from_text(fields[2])).unwrap()
}

pub fn card_of(process: &mut Background) -> String {
    process.wait_for_output(" end", SECONDS);
    process
        .stdout()
        .lines()
        .find(|line| line.starts_with("card "))
        .unwrap()
        .to_owned()
        + "\n"
}

/// Connects two processes that have each called [`introduce`].
pub fn join(first: &mut Background, second: &mut Background) {
    let cards = [card_of(second), card_of(first)];
    for (process, card) in [first, second].into_iter().zip(cards) {
        process.send(card);
        process.wait_for_output("connected", SECONDS);
    }
}

/// Waits until the test writes a line, or ends.
pub fn pause() {
    std::io::stdin().lock().lines().next();
}

/// What a process started by [`start_target`] does: it offers memory of its own, which only its
/// background thread can serve, and never calls the library again.
pub fn be_a_target() {
    let own = peer(&Device::open("soft0").unwrap());
    let memory = Vec::leak(vec![0u8; TARGET_LEN]);
    // SAFETY: the memory is leaked, and nothing else uses it.
    let target = unsafe {
        own.pd.adopt_exposed(
            std::ptr::NonNull::from(memory).cast(),
            TARGET_LEN,
            Access::LOCAL_WRITE | Access::REMOTE,
        )
    }
    .unwrap();
    introduce(&own, target.remote());
    pause();
}

/// The current test again, in `role`, on `link`.
pub fn process(role: &str, link: Link) -> Command {
    let mut command = testkit::rerun_as(role);
    command
        .env("FARSIDE_LINK", link.as_str())
        .env("FARSIDE_KEY", KEY)
        .env("FARSIDE_LOG", "info");
    command
}

/// Starts a process that runs [`be_a_target`], and connects `own` to it.
pub fn start_target(command: &mut Command, own: &Peer) -> (Background, RemoteBuffer) {
    start_target_with(command, own, &PathOptions::new())
}

pub fn start_target_with(
    command: &mut Command,
    own: &Peer,
    path: &PathOptions,
) -> (Background, RemoteBuffer) {
    let mut target = command.background();
    let memory = connect(own, &card_of(&mut target), path);
    target.send(card(own, memory) + "\n");
    target.wait_for_output("connected", SECONDS);
    (target, memory)
}

pub fn stop(process: &mut Background) {
    process.signal(libc::SIGSTOP);
    testkit::until(SECONDS, "every thread to stop", || {
        let mut threads = std::fs::read_dir(format!("/proc/{}/task", process.id())).unwrap();
        threads
            .all(|thread| {
                std::fs::read_to_string(thread.unwrap().path().join("status"))
                    .unwrap()
                    .contains("T (stopped)")
            })
            .then_some(())
    });
}
