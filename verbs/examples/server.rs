//! A server with one completion queue and one pool, for many clients that come and go: `server [DEVICE]`.
//!
//! It answers each message with its number on that connection. Some clients leave without a word.

use std::net::SocketAddr;

use tokio::task::JoinSet;
use verbs::cm::{Channel, ConnectRequest, Connection, Event, Options, Table};
use verbs::{
    BufferPool, Completion, CompletionQueue, Device, Peer, ProtectionDomain, QpOptions, Result,
    WcOpcode,
};

const MOST_CLIENTS: usize = 16;
/// The receives of each connection. A client has at most that many questions unanswered.
const DEPTH: u32 = 4;
const MESSAGE: usize = 256;
const WAVES: usize = 5;

struct Server {
    pd: ProtectionDomain,
    cq: CompletionQueue,
    pool: BufferPool,
    /// With how many messages each has sent.
    clients: Table<u64>,
}

impl Server {
    fn new(device: &Device) -> Result<Self> {
        // Each connection may have its receives posted, and as many answers on their way.
        let (pd, requests) = (device.create_pd()?, 2 * MOST_CLIENTS * DEPTH as usize);
        Ok(Self {
            // A device may round a queue's depth up, and what a departed client left is still to be polled.
            cq: device.create_cq(4 * requests as u32)?,
            pool: pd.create_pool(requests, MESSAGE)?,
            clients: Table::new(),
            pd,
        })
    }

    /// Serves until `count` clients have come and gone.
    async fn run(&mut self, channel: &Channel, mut count: usize) -> Result<()> {
        while count > 0 {
            tokio::select! {
                completion = self.cq.wait_async() => self.complete(completion?),
                event = channel.wait_async() => match event? {
                    Event::Request(request) => {
                        // One client's failure is not the server's.
                        self.accept(request).unwrap_or_else(|error| eprintln!("{error}"));
                    }
                    Event::Disconnected { endpoint, .. }
                    | Event::Rejected { endpoint, .. }
                    | Event::Failed { endpoint, .. } => {
                        // Its buffers go back to the pool.
                        count -= usize::from(self.clients.remove(endpoint).is_some());
                    }
                    _ => {}
                },
            }
        }
        Ok(())
    }

    fn accept(&mut self, request: ConnectRequest) -> Result<()> {
        if self.clients.len() >= MOST_CLIENTS {
            return request.reject(b"full");
        }
        let options = QpOptions::new(&self.cq)
            .send_depth(2 * DEPTH)
            .recv_depth(DEPTH);
        let qp = self.pd.create_qp(&options)?;
        let buffers = std::iter::from_fn(|| self.pool.take());
        qp.recv_batch(0, &mut buffers.take(DEPTH as usize).collect())?;
        let endpoint = request.accept(&qp, &Options::new())?;
        self.clients.insert(qp, endpoint, 0);
        Ok(())
    }

    fn complete(&mut self, completion: Completion) {
        let Some(client) = self.clients.get_mut(&completion) else {
            return;
        };
        let is_served = match (completion.is_ok(), completion.opcode()) {
            (true, WcOpcode::RECV) => {
                client.state += 1;
                let answer = completion.into_buffer().map(|mut answer| {
                    answer.fill_from(&client.state.to_le_bytes());
                    answer
                });
                // The next receive is there before the answer is, as iWARP needs.
                let buffers = self.pool.take().zip(answer);
                buffers.is_some_and(|(next, answer)| {
                    client.qp().recv(0, next).is_ok() && client.qp().send(0, answer).is_ok()
                })
            }
            // Dropping the completion gives its buffer back.
            (is_ok, _) => is_ok,
        };
        if !is_served && let Err(error) = client.endpoint().disconnect() {
            eprintln!("{error}");
        }
    }
}

/// Asks `questions` times, and leaves with the last unanswered if it `is_rude`.
async fn client(device: Device, server: SocketAddr, questions: u64, is_rude: bool) -> Result<()> {
    let mut peer = Peer::new(&device, QpOptions::new)?;
    let pool = peer.pd.create_pool(DEPTH as usize, MESSAGE)?;
    let _connection = Connection::connect_async(&peer.qp, server, &Options::new()).await?;
    for question in 1..=questions {
        peer.qp.refill(0, &pool)?;
        peer.qp.post(verbs::Request::send(b"next").unsignalled())?;
        if is_rude && question == questions {
            break;
        }
        let answer = peer.cq.wait_async().await?.into_result()?.into_buffer();
        assert_eq!(answer.as_deref(), Some(&question.to_le_bytes()[..]));
    }
    Ok(())
}

async fn visit(device: Device, server: SocketAddr) -> Result<()> {
    for _ in 0..WAVES {
        // The server may not have seen the last wave leave yet.
        let wave = 0..MOST_CLIENTS as u64 / 2;
        let wave = wave.map(|index| client(device.clone(), server, index, index % 3 == 0));
        (JoinSet::from_iter(wave).join_all().await.into_iter()).collect::<Result<()>>()?;
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn run(device: &Device) -> Result<()> {
    let (mut server, channel) = (Server::new(device)?, Channel::new(device)?);
    let listener = channel.listen((device.ip_address()?, 0))?;
    let (count, buffers) = (WAVES * MOST_CLIENTS / 2, server.pool.available());
    let visits = visit(device.clone(), listener.local_addr());
    tokio::try_join!(server.run(&channel, count), visits)?;
    assert_eq!(server.pool.available(), buffers);
    println!("{}: {count} clients came and went", device.name());
    Ok(())
}

fn main() -> Result<()> {
    let name = std::env::args().nth(1);
    run(&name.map_or_else(Device::open_default, |name| Device::open(&name))?)
}

#[test]
fn every_client_is_served_and_every_buffer_returns() {
    for card in ["none", "connectx6-roce", "e810-iwarp"] {
        let mut settings = verbs::Settings::default().with_device("soft0".into());
        settings.set("card", card).unwrap();
        testkit::within(60, move || run(&Device::with_settings(&settings)?)).unwrap();
    }
}
