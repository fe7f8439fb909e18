//! Sends one message to rdma-core's `rdma_server`, and waits for its answer.
//!
//! `rdma_client DEVICE ADDRESS:PORT`, where that server's port is 7471 unless it was given another.

use std::error::Error;
use std::net::SocketAddr;

use verbs::cm::{Connection, Options};
use verbs::{Device, Peer, QpOptions, WcOpcode};

const MESSAGE: &[u8; 16] = b"hello from Rust!";

fn main() -> Result<(), Box<dyn Error>> {
    let [_, device, server] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: rdma_client DEVICE ADDRESS:PORT".into());
    };
    let mut peer = Peer::new(&Device::open(device)?, QpOptions::new)?;
    peer.qp.recv(0, peer.pd.allocate(MESSAGE.len())?)?;
    let connection = Connection::connect(&peer.qp, server.parse::<SocketAddr>()?, &Options::new())?;
    peer.qp.send(1, peer.pd.allocate_from(MESSAGE)?)?;
    let answer = loop {
        let completion = peer.complete()?;
        if completion.opcode() == WcOpcode::RECV {
            break completion;
        }
    };
    println!("{device}: {server} answered with {} bytes", answer.len());
    Ok(connection.disconnect()?)
}
