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
        for round in 0..ROUNDS {
            let message = receive(&mut pong)?;
            send(&pong, &message, round)?;
            pong.qp.recv(0, message)?;
        }
        Ok::<_, verbs::Error>(pong)
    });

    let start = Instant::now();
    for round in 0..ROUNDS {
        send(&ping, &round.to_be_bytes(), round)?;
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

/// A completion frees the slots of the unsignalled requests before it. It may come after the peer's
/// answer, so one is asked for long before the queue is full.
fn send(peer: &Peer, message: &[u8], round: u32) -> Result<()> {
    let request = Request::send(message);
    let is_signalled = round.is_multiple_of(16);
    Ok(peer.qp.post(if is_signalled {
        request
    } else {
        request.unsignalled()
    })?)
}

/// Passes over the completions of SENDs, which were inline and so have no buffer.
fn receive(peer: &mut Peer) -> Result<Buffer> {
    loop {
        if let Some(message) = peer.complete()?.into_buffer() {
            return Ok(message);
        }
    }
}
