//! `FARSIDE_PCAP`, read back by Wireshark.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use settings::{Link, Settings};
use testkit::{Run, scratch};
use verbs::{Access, Connected, Device, Peer, QpOptions, Rc, Request, Uc, Ud, WindowType};

use crate::rig::{SECONDS, noise, on, on_roce, open};

/// Three packets, and one.
const LENGTHS: [usize; 2] = [9001, 201];

fn sends_and_writes<T: Connected>(first: &Device, second: &Device) -> (Peer<T>, Peer<T>) {
    let (mut a, mut b) = verbs::pair_between::<T>(first, second, QpOptions::new).unwrap();
    let target =
        b.pd.allocate_exposed(LENGTHS[0], Access::LOCAL_WRITE | Access::REMOTE_WRITE)
            .unwrap();
    for len in LENGTHS {
        let data = || a.pd.allocate_from(&noise(1, len)).unwrap();
        let write = || Request::write(data(), target.remote());
        (0..3).for_each(|id| b.qp.recv(id, b.pd.allocate(len).unwrap()).unwrap());
        for request in [
            Request::send(data()),
            Request::send(data()).immediate(7),
            write(),
            write().immediate(7),
        ] {
            a.qp.post(request).unwrap();
        }
        (0..4).for_each(|_| _ = a.complete().unwrap());
        (0..3).for_each(|_| _ = b.complete().unwrap());
    }
    (a, b)
}

fn use_every_opcode(first: &Device, second: &Device) {
    sends_and_writes::<Uc>(first, second);
    let (mut a, mut b) = sends_and_writes::<Rc>(first, second);
    let target =
        b.pd.allocate_exposed(
            LENGTHS[0],
            Access::LOCAL_WRITE | Access::REMOTE | Access::MW_BIND,
        )
        .unwrap();
    for len in LENGTHS {
        let mut window = b.pd.create_window(WindowType::Type2).unwrap();
        b.qp.bind(1, &mut window, &target, Access::REMOTE_READ)
            .unwrap();
        b.complete().unwrap();
        b.qp.recv(2, b.pd.allocate(len).unwrap()).unwrap();
        let word = || a.pd.allocate(8).unwrap();
        for request in [
            Request::read(a.pd.allocate_read_sink(len).unwrap(), target.remote()),
            Request::fetch_add(word(), target.remote(), 1),
            Request::compare_swap(word(), target.remote(), 1, 2),
            Request::send(a.pd.allocate_from(&noise(1, len)).unwrap()).invalidating(window.key()),
        ] {
            a.qp.post(request).unwrap();
        }
        (0..4).for_each(|_| _ = a.complete().unwrap());
        b.complete().unwrap();
    }
    let [a, mut b] = [first, second].map(|device| Peer::<Ud>::new(device, QpOptions::new).unwrap());
    let path =
        a.pd.create_address_handle(&b.qp.address().unwrap())
            .unwrap();
    let datagram = || Request::send_to(a.pd.allocate_from(&noise(1, 99)).unwrap(), &path);
    for request in [datagram(), datagram().immediate(7)] {
        b.qp.recv(1, b.pd.allocate(200).unwrap()).unwrap();
        a.qp.post(request).unwrap();
        b.complete().unwrap();
    }
}

/// The opcode of each frame that `filter` picks, in the one file of `folder`.
fn opcodes(folder: &Path, filter: &str) -> BTreeSet<String> {
    let files: Vec<_> = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert_eq!(files.len(), 1);
    let mut tshark = Command::new("tshark");
    tshark.arg("-r").arg(&files[0]).args([
        "-o",
        "ip.check_checksum:TRUE",
        "-Y",
        filter,
        "-T",
        "fields",
        "-e",
        "infiniband.bth.opcode",
    ]);
    tshark
        .succeeds_within(SECONDS)
        .stdout
        .lines()
        .map(str::to_owned)
        .collect()
}

#[test]
#[ignore = "needs tshark"]
fn wireshark_decodes_every_opcode_on_every_link() {
    let expected = (0..=0x14)
        .chain([0x16, 0x17])
        .chain(0x20..=0x2b)
        .chain([0x64, 0x65]);
    let expected: BTreeSet<_> = expected.map(|opcode: u8| opcode.to_string()).collect();
    let cases: [(Settings, Settings, bool); 3] = [
        (on(Link::Shm), on(Link::Shm), true),
        (on(Link::Tcp), on(Link::Tcp), false),
        (on_roce(), on_roce(), false),
    ];
    for (own, other, is_requester) in cases {
        let folder = scratch();
        let mut devices = [open(&own.with_pcap(folder.path().to_owned())), open(&other)];
        devices.rotate_left((!is_requester).into());
        use_every_opcode(&devices[0], &devices[1]);
        drop(devices);
        // A frame that is no InfiniBand packet would add an empty line.
        assert_eq!(opcodes(folder.path(), "frame"), expected);
        assert_eq!(
            opcodes(
                folder.path(),
                "_ws.malformed || _ws.expert.severity >= warning"
            ),
            BTreeSet::new()
        );
    }
}

#[test]
fn a_folder_that_cannot_be_written_is_a_clear_error() {
    let error =
        Device::with_settings(&on(Link::Shm).with_pcap("/dev/null/captures".into())).unwrap_err();
    assert!(error.to_string().contains("/dev/null/captures"), "{error}");
}
