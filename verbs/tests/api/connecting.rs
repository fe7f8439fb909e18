//! Opening devices, and the connection manager's three faces.

use std::thread;
use std::time::Duration;

use verbs::cm::{Channel, Connection, Event, Listener, MAX_CONNECT_DATA, Options};
use verbs::{Device, ErrorKind, Peer, QpOptions, QpState, WcStatus};

use crate::{PATIENCE, bytes, soft0};

fn listener(device: &Device) -> Listener {
    Listener::bind(device, (device.ip_address().unwrap(), 0)).unwrap()
}

fn peer(device: &Device) -> Peer {
    Peer::new(device, QpOptions::new).unwrap()
}

#[test]
fn an_unknown_device_is_an_error_that_lists_the_known() {
    let error = Device::open("no-such-device").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert!(error.to_string().ends_with("soft0"), "{error}");
}

#[test]
fn one_channel_drives_both_ends_of_a_connection() {
    let device = soft0();
    let (channel, a, mut b) = (Channel::new(&device).unwrap(), peer(&device), peer(&device));
    let listener = channel.listen((device.ip_address().unwrap(), 0)).unwrap();
    let active = channel
        .connect(&a.qp, listener.local_addr(), &Options::new())
        .unwrap();
    let Event::Request(request) = channel.wait(PATIENCE).unwrap() else {
        panic!("no request")
    };
    assert_eq!(request.listener(), listener.id());
    b.qp.recv(0, b.pd.allocate(8).unwrap()).unwrap();
    let passive = request
        .accept(&b.qp, &Options::new().private_data("welcome"))
        .unwrap();
    for (expected, greeting) in [(active.id(), &b"welcome"[..]), (passive.id(), b"")] {
        let event = channel.wait(PATIENCE).unwrap();
        let Event::Established {
            endpoint,
            private_data,
            ..
        } = event
        else {
            panic!("{event:?}")
        };
        assert!(endpoint == expected && private_data.starts_with(greeting));
    }
    a.qp.send(0, b"hello").unwrap();
    assert_eq!(bytes(b.complete().unwrap()), b"hello");

    drop(active);
    let event = channel.wait(PATIENCE).unwrap();
    assert!(matches!(event, Event::Disconnected { endpoint, .. } if endpoint == passive.id()));
    assert_eq!(
        [a.qp.state().unwrap(), b.qp.state().unwrap()],
        [QpState::ERR; 2]
    );
}

#[test]
fn a_queue_pair_that_was_refused_can_connect_again() {
    let (ours, theirs) = (soft0(), soft0());
    let (mut client, listener) = (peer(&ours), listener(&theirs));
    let address = listener.local_addr();
    let server = thread::spawn(move || {
        listener.next(PATIENCE).unwrap().reject(b"busy").unwrap();
        drop(listener.next(PATIENCE).unwrap());
        let server = peer(&theirs);
        let incoming = listener.next(PATIENCE).unwrap();
        drop(listener);
        incoming
            .accept(&server.qp, &Options::new())
            .unwrap()
            .wait_disconnect(PATIENCE)
            .unwrap();
    });
    let connect = || Connection::connect(&client.qp, address, &Options::new());
    let error = connect().unwrap_err();
    assert!(error.kind() == ErrorKind::Rejected && error.private_data().starts_with(b"busy"));
    assert_eq!(connect().unwrap_err().kind(), ErrorKind::Rejected);
    let connection = connect().unwrap();
    client.qp.recv(0, client.pd.allocate(1).unwrap()).unwrap();
    connection.disconnect().unwrap();
    connection.disconnect().unwrap();
    assert_eq!(
        client.cq.wait(PATIENCE).unwrap().status(),
        WcStatus::WR_FLUSH_ERR
    );
    server.join().unwrap();
}

#[test]
fn connecting_fails_with_its_cause() {
    let device = soft0();
    let (client, listener) = (peer(&device), listener(&device));
    let address = listener.local_addr();
    let connect = |options| Connection::connect(&client.qp, address, &options).unwrap_err();
    let wordy = connect(Options::new().private_data([0; MAX_CONNECT_DATA + 1]));
    assert!(
        wordy
            .to_string()
            .ends_with("57 bytes of private data are over its limit of 56")
    );
    assert_eq!(
        Listener::bind(&device, address).unwrap_err().kind(),
        ErrorKind::Busy
    );
    let impatient = Options::new().timeout(std::time::Duration::from_millis(20));
    assert_eq!(connect(impatient).kind(), ErrorKind::TimedOut);
    drop(listener);
    let unheard = connect(Options::new());
    assert_eq!(unheard.kind(), ErrorKind::NoListener);
    assert!(unheard.to_string().contains(&address.to_string()));
}

#[test]
fn the_end_of_time_wait_is_no_event() {
    let device = soft0();
    let (channel, a, b) = (Channel::new(&device).unwrap(), peer(&device), peer(&device));
    let (options, next) = (Options::new(), || channel.wait(PATIENCE).unwrap());
    let listener = channel.listen((device.ip_address().unwrap(), 0)).unwrap();
    let active = channel.connect(&a.qp, listener.local_addr(), &options);
    let Event::Request(request) = next() else {
        panic!("no request")
    };
    let ends = [active.unwrap(), request.accept(&b.qp, &options).unwrap()];
    assert!(matches!(
        [next(), next()],
        [Event::Established { .. }, Event::Established { .. }]
    ));
    ends[0].disconnect().unwrap();
    assert!(matches!(
        [next(), next()],
        [Event::Disconnected { .. }, Event::Disconnected { .. }]
    ));
    let silence = channel.wait(Duration::from_millis(1500)).unwrap_err();
    assert_eq!(silence.kind(), ErrorKind::TimedOut);
}
