//! An echo server with a Tokio task for each connection, and three clients: `echo [DEVICE]`.

use std::net::SocketAddr;

use tokio::task::JoinSet;
use verbs::cm::{Connection, Incoming, Listener, Options};
use verbs::{Device, Peer, QpOptions, Request, Result, WcOpcode};

const MESSAGE: usize = 4096;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let name = std::env::args().nth(1);
    let device = name.map_or_else(Device::open_default, |name| Device::open(&name))?;
    let listener = Listener::bind(&device, (device.ip_address()?, 0))?;

    let mut tasks = JoinSet::new();
    for word in ["one", "two", "three"] {
        tasks.spawn(call(device.clone(), listener.local_addr(), word));
    }
    for _ in 0..tasks.len() {
        tasks.spawn(serve(device.clone(), listener.next_async().await?));
    }
    tasks.join_all().await.into_iter().collect()
}

/// Each buffer goes round: it is received into, sent back, and posted as a receive again.
async fn serve(device: Device, incoming: Incoming) -> Result<()> {
    let mut peer = Peer::new(&device, QpOptions::new)?;
    for buffer in peer.pd.allocate(8 * MESSAGE)?.into_chunks(MESSAGE) {
        peer.qp.recv(0, buffer)?;
    }
    let mut connection = incoming.accept_async(&peer.qp, &Options::new()).await?;
    loop {
        let completion = tokio::select! {
            completion = peer.cq.wait_async() => completion?,
            ended = connection.wait_disconnect_async() => return ended,
        };
        match completion.opcode() {
            _ if !completion.is_ok() => return Ok(()),
            WcOpcode::RECV => peer.qp.send(0, completion.into_memory())?,
            _ => peer.qp.recv(0, completion.into_memory())?,
        }
    }
}

async fn call(device: Device, server: SocketAddr, word: &str) -> Result<()> {
    let mut peer = Peer::new(&device, QpOptions::new)?;
    peer.qp.recv(0, peer.pd.allocate(MESSAGE)?)?;
    let _connection = Connection::connect_async(&peer.qp, server, &Options::new()).await?;
    peer.qp.post(Request::send(word.as_bytes()).unsignalled())?;
    let answer = peer.cq.wait_async().await?.into_result()?;
    let answer = answer.into_buffer().expect("a receive has a buffer");
    println!("{}: {}", device.name(), String::from_utf8_lossy(&answer));
    Ok(())
}
