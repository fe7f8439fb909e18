//! Two threads bounce a message with SEND and RECV, and time it: `ping_pong [DEVICE]`.

use std::thread;
use std::time::Instant;

use verbs::{Buffer, Device, Peer, Request, Result};

const ROUNDS: u32 = 1000;

fn main() -> Result<()> {
    let name = std::env::args().nth(1);
    let device = name.map_or_else(Device::open_default, |name| Device::open(&name))?;
    let (mut ping, mut pong) = verbs::pair_on(&device)?;
    for peer in [&ping, &pong] {
        for inbox in peer.pd.allocate(128)?.into_chunks(64) {
            peer.qp.recv(0, inbox)?;
        }
    }

    let mirror = thread::spawn(move || {
        for _ in 0..ROUNDS {
            let message = receive(&mut pong)?;
            pong.qp.post(Request::send(&message[..]).unsignalled())?;
            pong.qp.recv(0, message)?;
        }
        Ok::<_, verbs::Error>(pong)
    });

    let start = Instant::now();
    for round in 0..ROUNDS {
        ping.qp
            .post(Request::send(&round.to_be_bytes()).unsignalled())?;
        let message = receive(&mut ping)?;
        assert_eq!(message[..], round.to_be_bytes());
        ping.qp.recv(0, message)?;
    }
    println!(
        "{}: {ROUNDS} round trips of {:.1?}",
        device.name(),
        start.elapsed() / ROUNDS
    );
    mirror.join().expect("the other thread panicked").map(drop)
}

/// An inline, unsignalled SEND shows no completion, so each one here is a receive's.
fn receive(peer: &mut Peer) -> Result<Buffer> {
    Ok(peer
        .complete()?
        .into_buffer()
        .expect("a receive has a buffer"))
}
