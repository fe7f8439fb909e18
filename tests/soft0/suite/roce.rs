//! The `roce` link between two software devices.

use std::net::UdpSocket;

use settings::Link;
use verbs::Device;

use crate::rig::{exchange, noise, on, on_roce, open, pair, read_and_write};

#[test]
fn messages_of_every_size_arrive_whole() {
    let (mut a, mut b) = pair(&on_roce(), &on_roce());
    for len in [1, 4095, 4096, 4097, 1 << 20] {
        exchange(&mut a, &mut b, &noise(1, len));
        read_and_write(&mut b, &a, len);
    }
}

#[test]
fn noise_on_the_port_is_dropped() {
    let settings = on_roce();
    let (mut a, mut b) = pair(&on_roce(), &settings);
    let stranger = UdpSocket::bind("127.0.0.1:0").unwrap();
    for len in [0, 1, 12, 16, 300, 9000] {
        stranger
            .send_to(&noise(2, len), (settings.addr.as_deref().unwrap(), 4791))
            .unwrap();
    }
    exchange(&mut a, &mut b, b"still here");
}

#[test]
fn two_devices_cannot_share_an_address() {
    let settings = on_roce();
    let _first = open(&settings);
    let error = Device::with_settings(&settings).unwrap_err();
    assert!(
        error.to_string().contains("an address for each process"),
        "{error}"
    );
}

#[test]
fn it_has_no_connection_manager() {
    let error = verbs::cm::Listener::bind(&open(&on_roce()), ([127, 0, 0, 1], 0)).unwrap_err();
    assert!(error.to_string().contains("connection manager"), "{error}");
    assert!(verbs::cm::Listener::bind(&open(&on(Link::Shm)), ([127, 0, 0, 1], 0)).is_ok());
}
