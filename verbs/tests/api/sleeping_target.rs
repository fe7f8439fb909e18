//! One-sided requests complete while the target process calls nothing.

use std::net::SocketAddr;
use std::{env, thread};

use testkit::Run;
use verbs::cm::{Connection, Listener, Options};
use verbs::{Access, Device, Peer, QpOptions, RemoteBuffer, Request, Settings};

use crate::PATIENCE;

const LEN: usize = 1 << 20;

fn open(link: &str) -> Device {
    let mut settings = Settings::default().with_device("soft0".into());
    settings.set("link", link).unwrap();
    settings
        .set("key", "the key of the sleeping target test")
        .unwrap();
    Device::with_settings(&settings).unwrap()
}

/// Offers memory of the library's and memory of its own, and sleeps until it is killed.
fn sleep_as_target(device: &Device, requester: SocketAddr) {
    let peer = Peer::new(device, QpOptions::new).unwrap();
    let allocated = peer.pd.allocate_exposed(LEN, Access::REMOTE).unwrap();
    let mut own = vec![0; LEN];
    peer.pd.scope(|scope| {
        let lent = scope.lend_mut(&mut own, Access::REMOTE).unwrap();
        let offer = [allocated.remote().to_bytes(), lent.remote().to_bytes()];
        let options = Options::new().private_data(offer.as_flattened());
        let _connection = Connection::connect(&peer.qp, requester, &options).unwrap();
        thread::sleep(PATIENCE * 10);
    });
}

fn reach_a_sleeping_target(link: &str) {
    let device = open(link);
    if testkit::role().is_some() {
        return sleep_as_target(&device, env::var("REQUESTER").unwrap().parse().unwrap());
    }
    let listener = Listener::bind(&device, (device.ip_address().unwrap(), 0)).unwrap();
    let address = listener.local_addr().to_string();
    let _target = testkit::rerun_as("target")
        .env("REQUESTER", address)
        .background();
    let mut peer = Peer::new(&device, QpOptions::new).unwrap();
    let incoming = listener.next(PATIENCE).unwrap();
    let offers = incoming.private_data().chunks(RemoteBuffer::BYTES).take(2);
    let offers: Vec<_> = offers
        .map(|offer| RemoteBuffer::from_bytes(offer).unwrap())
        .collect();
    let _connection = incoming.accept(&peer.qp, &Options::new()).unwrap();

    for remote in offers {
        // Long enough for the target's background thread to fall asleep too.
        thread::sleep(std::time::Duration::from_millis(200));
        let mut source = peer.pd.allocate(LEN).unwrap();
        fastrand::Rng::with_seed(remote.address).fill(&mut source);
        peer.qp.write(0, source, remote).unwrap();
        let source = peer.complete().unwrap().into_buffer().unwrap();
        peer.qp
            .read(0, peer.pd.allocate_read_sink(LEN).unwrap(), remote)
            .unwrap();
        let sink = peer.complete().unwrap().into_exposed().unwrap();
        assert!(sink.into_local().unwrap()[..] == source[..]);
        peer.qp
            .post(Request::fetch_add(peer.pd.allocate(8).unwrap(), remote, 1))
            .unwrap();
        assert_eq!(crate::bytes(peer.complete().unwrap()), source[..8]);
    }
}

#[test]
fn a_write_a_read_and_an_atomic_reach_a_sleeping_process_over_shm() {
    reach_a_sleeping_target("shm");
}

#[test]
fn a_write_a_read_and_an_atomic_reach_a_sleeping_process_over_tcp() {
    reach_a_sleeping_target("tcp");
}
