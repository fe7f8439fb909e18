//! Everything that reads bytes from a peer, as functions that must not panic or stray.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use provider::abi::{PortSpace, QpState, QpType, SendFlags, WrOpcode};
use provider::cm::ConnParam;
use settings::{Faults, Link, Settings};

use super::{HOST, MARGIN, Node};
use crate::address::Address;
use crate::cm::Manager;
use crate::link::{Fabric, Step, TcpHandshake};
use crate::os::Descriptor;
use crate::wire::{Flow, Header, Key, Psn, Qpn};

/// The input as pieces, each behind two bytes of length.
fn pieces(mut input: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (&len, rest) = input.split_first_chunk()?;
        let piece;
        (piece, input) = rest.split_at(rest.len().min(usize::from(u16::from_le_bytes(len)) % 600));
        Some(piece)
    })
}

/// Feeds a queue pair that has work outstanding with packets in both framings. They are steered to
/// it and near its sequence numbers, and often given its key, so that they get past the first checks.
pub fn packets(input: &[u8]) {
    const LEN: usize = 4096;
    let Some((&choice, input)) = input.split_first() else {
        return;
    };
    let service = [QpType::RC, QpType::RC, QpType::UC, QpType::UD][usize::from(choice % 4)];
    let (mut now, peer) = (Instant::now(), Qpn::from_parts(2, 0));
    let mut node = Node::new(1, service, LEN, &Faults::default(), now);
    node.connect(peer, Node::attributes(0xff_fffc));
    (0..4).for_each(|index| node.post_receive(index, 0, 700));
    if service == QpType::RC {
        for (opcode, len) in [
            (WrOpcode::SEND, 300),
            (WrOpcode::RDMA_READ, 600),
            (WrOpcode::ATOMIC_FETCH_AND_ADD, 8),
            (WrOpcode::RDMA_WRITE, 1),
        ] {
            node.post(9, opcode, SendFlags::SIGNALED, (1024, len), (0, Key(1)));
        }
    }
    for piece in pieces(input) {
        let _ = Header::read_roce(
            piece,
            Flow {
                from: (HOST.ip, 1).into(),
                to: HOST.ip,
            },
        );
        let read = if choice & 4 == 0 {
            Header::read_roce_unchecked(piece).ok()
        } else {
            Header::read_from(piece, 600).ok().flatten()
        };
        let Some((mut header, payload)) = read else {
            continue;
        };
        let near = |psn: Psn| Psn::new(0xff_fff8).plus(psn.get() % 32);
        (header.dest, header.psn, header.ack) = (node.qp, near(header.psn), near(header.ack));
        if header.extension.key % 2 == 1 {
            header.extension.key = node.key.0;
        }
        node.receive(peer, &header, payload);
        now += Duration::from_micros(300);
        node.work(now);
    }
    assert!(
        std::iter::from_fn(|| node.poll()).count() <= 8,
        "a request completed twice"
    );
    let bytes = node.all_bytes();
    assert!(
        bytes[..8 * MARGIN]
            .iter()
            .chain(&bytes[8 * MARGIN + LEN..])
            .all(|&byte| byte == 0),
        "unregistered memory was written"
    );
}

/// Plays a peer that lacks the key to a listener.
pub fn handshake(input: &[u8]) {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    ours.set_nonblocking(true).unwrap();
    let mut handshake = TcpHandshake::accepted(
        Descriptor::new(OwnedFd::from(ours)),
        Address {
            host: HOST,
            slot: 1,
        },
    )
    .unwrap();
    for piece in pieces(input).take(32) {
        theirs.write_all(piece).unwrap();
        match handshake.advance(|| Ok(b"a key that the input does not know")) {
            Ok(Step::Met(_)) => panic!("a stranger was let in"),
            Ok(Step::Waiting) => {}
            Err(_) => return,
        }
    }
}

/// Sends a listening connection manager messages as from its own device, and answers its events as
/// a program might.
pub fn manager(input: &[u8]) {
    let settings = Settings::default().with_link(Link::Shm);
    let (mut fabric, mut manager) = (Fabric::new(&settings).unwrap(), Manager::new(&settings));
    let (channel, _) = manager.create_channel().unwrap();
    let listener = manager.create_id(channel, PortSpace::TCP).unwrap();
    manager.listen(listener, 0, &mut fabric).unwrap();
    let port = manager.addresses(listener).unwrap()[0].unwrap().port();
    let mut newest = listener;
    for piece in pieces(input) {
        let Some((&choice, piece)) = piece.split_first() else {
            continue;
        };
        let mut message = crate::cm::Message::from_front(piece);
        if choice & 1 == 1 {
            (message.to, message.space, message.destination) = (
                newest,
                PortSpace::TCP.0,
                std::net::SocketAddr::new(HOST.ip, port).into(),
            );
        }
        manager.receive(
            fabric.node.own,
            if choice == 0 {
                piece
            } else {
                bytemuck::bytes_of(&message)
            },
            &mut fabric,
        );
        while let Some(event) = manager.next_event(channel).unwrap() {
            newest = event.id.index() as u32;
        }
        let _ = match choice >> 5 {
            0 => manager.accept(newest, &ConnParam::default(), &mut fabric),
            1 => manager.reject(newest, &[], &mut fabric),
            2 => manager.disconnect(newest, &mut fabric),
            3 => manager.destroy_id(newest, &mut fabric),
            _ => manager.qp_attributes(newest, QpState::RTR).map(drop),
        };
    }
    manager.on_link_down(fabric.node.own, true);
}

#[cfg(test)]
mod tests {
    /// Mostly small numbers, which make opcodes, lengths and addresses that mean something.
    fn inputs(count: u64) -> impl Iterator<Item = Vec<u8>> {
        (0..count).map(|seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut input = vec![random.u8(..)];
            for _ in 0..20 {
                let len = [12, 16, 28, 40, 268, 284][random.usize(..6)];
                input.extend((len as u16).to_le_bytes().into_iter().chain([
                    random.u8(..24),
                    0,
                    0xff,
                    0xff,
                ]));
                input.extend((4..len).map(|_| {
                    if random.u8(..4) == 0 {
                        random.u8(..8)
                    } else {
                        0
                    }
                }));
            }
            input
        })
    }

    #[test]
    fn arbitrary_input_upsets_no_parser() {
        inputs(300).for_each(|input| super::packets(&input));
        inputs(50).for_each(|input| super::handshake(&input[1..]));
        inputs(50).for_each(|input| super::manager(&input[1..]));
    }
}
