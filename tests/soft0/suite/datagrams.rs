//! Datagrams to peers that have stopped, and their IP headers on each link.

use std::time::Duration;

use settings::{Link, Settings};
use testkit::{Run, role};
use verbs::{Completion, Device, GRH_LEN, PathOptions, Peer, QpAddress, QpOptions, Ud};

use crate::rig::{self, SECONDS, on, on_roce, open};

/// More than a ring or a socket holds.
const COUNT: u64 = 2000;
const LEN: usize = 4000;

fn peer(device: &Device) -> Peer<Ud> {
    Peer::new(device, |cq| QpOptions::new(cq).recv_depth(COUNT as u32)).unwrap()
}

fn next(own: &mut Peer<Ud>) -> Completion {
    own.cq.wait(Duration::from_secs(SECONDS)).unwrap()
}

fn send(own: &mut Peer<Ud>, to: &QpAddress, path: &PathOptions, bytes: &[u8]) {
    let handle = own.qp.create_address_handle(to, path).unwrap();
    own.qp
        .send_to(0, own.pd.allocate_from(bytes).unwrap(), &handle)
        .unwrap();
    assert!(next(own).status() == verbs::WcStatus::SUCCESS);
}

fn post_receive(own: &Peer<Ud>) {
    own.qp
        .recv(0, own.pd.allocate(GRH_LEN + LEN).unwrap())
        .unwrap();
}

fn be_a_receiver() {
    let mut own = peer(&Device::open("soft0").unwrap());
    (0..COUNT).for_each(|_| post_receive(&own));
    println!(
        "\ncard {} end",
        rig::to_text(&own.qp.address().unwrap().to_bytes())
    );
    for number in 0..COUNT {
        assert!(next(&mut own).into_buffer().unwrap()[..] == [number as u8; LEN]);
        if number == 0 {
            println!("linked");
        }
    }
}

#[test]
fn a_stopped_peer_holds_up_no_datagram_to_another_and_gets_its_own_later() {
    if role().is_some() {
        return be_a_receiver();
    }
    for (link, is_linked) in [
        (Link::Shm, false),
        (Link::Shm, true),
        (Link::Tcp, false),
        (Link::Tcp, true),
    ] {
        let (mut own, mut live) = (peer(&open(&on(link))), peer(&open(&on(link))));
        let mut process = rig::process("receiver", link).background();
        let card = rig::card_of(&mut process);
        let stopped =
            QpAddress::from_bytes(&rig::from_text(card.split(' ').nth(1).unwrap())).unwrap();
        let path = PathOptions::new();
        for number in 0..COUNT {
            if number == u64::from(is_linked) {
                if is_linked {
                    process.wait_for_output("linked", SECONDS);
                }
                rig::stop(&mut process);
            }
            send(&mut own, &stopped, &path, &[number as u8; LEN]);
        }
        post_receive(&live);
        send(&mut own, &live.qp.address().unwrap(), &path, b"past");
        assert_eq!(next(&mut live).into_buffer().unwrap()[..], *b"past");
        process.signal(libc::SIGCONT);
        process.succeeds_within(SECONDS);
    }
}

/// The header area of a datagram whose address handle sets every field.
fn marked_header(from: &Device, to: &Device) -> Vec<u8> {
    let (mut a, mut b) = (peer(from), peer(to));
    let path = PathOptions::new()
        .traffic_class(0x68)
        .flow_label(0x12345)
        .hop_limit(9);
    post_receive(&b);
    send(&mut a, &b.qp.address().unwrap(), &path, b"marked");
    next(&mut b)
        .into_buffer()
        .unwrap()
        .selecting(..GRH_LEN)
        .to_vec()
}

#[test]
fn an_ipv4_header_has_the_traffic_class_and_hop_limit_on_every_link() {
    let links: [fn() -> Settings; 3] = [|| on(Link::Shm), || on(Link::Tcp), on_roce];
    for settings in links {
        let header = marked_header(&open(&settings()), &open(&settings()));
        assert_eq!((header[21], header[28]), (0x68, 9));
        let words = header[20..]
            .chunks(2)
            .map(|pair| u32::from(pair[0]) << 8 | u32::from(pair[1]));
        assert_eq!(words.sum::<u32>() % 0xffff, 0, "the checksum");
    }
}

#[test]
#[ignore = "needs IPv6 on loopback"]
fn an_ipv6_header_has_the_flow_label_too() {
    for link in [Link::Shm, Link::Roce] {
        let device = open(&on(link).with_addr("::1".to_owned()));
        let header = marked_header(&device, &device);
        assert_eq!(
            (&header[..4], header[7]),
            (&[0x66, 0x81, 0x23, 0x45][..], 9)
        );
    }
}
