//! The connection manager.

use std::net::SocketAddr;
use std::thread;

use verbs::cm::{
    Channel, Connection, Event, Incoming, Listener, MAX_ACCEPT_DATA, MAX_CONNECT_DATA,
    MAX_REJECT_DATA, Options,
};
use verbs::{Capability, Error, ErrorKind, QpState, WcStatus};

use crate::rig::*;
use crate::subject::{lacks, open, open_two, patience};

fn connected(asking: &Options, answering: &Options) -> [(Side, Connection); 2] {
    let (a, b) = unconnected(|options| options);
    let (active, passive) = connect_through_cm(&a.qp, &b.qp, asking, answering);
    [(a, active), (b, passive)]
}

/// What A's attempt to connect ends in when B's listener treats the request with `answer`.
fn refusal(answer: impl FnOnce(Incoming) + Send) -> Error {
    let (a, b): (Side, Side) = unconnected(|options| options);
    let listener = listen(b.device());
    thread::scope(|threads| {
        threads.spawn(|| answer(listener.next(patience()).unwrap()));
        Connection::connect(&a.qp, listener.local_addr(), &Options::new()).unwrap_err()
    })
}

/// Private data may be padded with zeros.
#[track_caller]
fn assert_padded(found: &[u8], expected: &[u8]) {
    let len = found
        .iter()
        .rposition(|&byte| byte != 0)
        .map_or(0, |last| last + 1);
    assert_bytes(&found[..len], expected);
}

#[test]
fn a_connection_carries_every_verb_both_ways() {
    let [(mut a, mut active), (mut b, mut passive)] = connected(&Options::new(), &Options::new());
    assert_eq!(active.peer_addr(), Some(passive.local_addr()));
    assert_eq!(passive.peer_addr(), Some(active.local_addr()));
    let exercise = |from: &mut Side, to: &mut Side| {
        assert_works(from, to);
        let (bytes, target) = (pattern(1, 50_000), to.exposed(50_000, all_rights()));
        from.qp
            .write(1, from.holding(&bytes), target.remote())
            .unwrap();
        from.qp
            .read(2, from.sink(bytes.len()), target.remote())
            .unwrap();
        from.succeeds(1);
        assert_bytes(&from.succeeds(2).into_exposed().unwrap().to_vec(), &bytes);
    };
    exercise(&mut a, &mut b);
    exercise(&mut b, &mut a);
    assert!(!active.is_disconnected().unwrap() && !passive.is_disconnected().unwrap());
}

#[test]
fn private_data_of_any_allowed_length_goes_both_ways() {
    for (asked, answered) in [(0, 0), (1, 3), (MAX_CONNECT_DATA, MAX_ACCEPT_DATA)] {
        let (a, b): (Side, Side) = unconnected(|options| options);
        let (question, answer) = (pattern(1, asked), pattern(2, answered));
        let listener = listen(b.device());
        thread::scope(|threads| {
            let accepting = threads.spawn(|| {
                let incoming = listener.next(patience()).unwrap();
                assert_padded(incoming.private_data(), &question);
                incoming
                    .accept(&b.qp, &Options::new().private_data(&answer))
                    .unwrap()
            });
            let options = Options::new().private_data(&question);
            let connection = Connection::connect(&a.qp, listener.local_addr(), &options).unwrap();
            assert_padded(connection.private_data(), &answer);
            drop(accepting.join().unwrap());
        });
    }
}

#[test]
fn too_much_private_data_is_refused() {
    let (a, b): (Side, Side) = unconnected(|options| options);
    let listener = listen(b.device());
    let options = Options::new().private_data([1; MAX_CONNECT_DATA + 1]);
    let error = Connection::connect(&a.qp, listener.local_addr(), &options).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_rejection_carries_private_data() {
    for len in [0, 5, MAX_REJECT_DATA] {
        let error = refusal(|incoming| incoming.reject(&pattern(3, len)).unwrap());
        assert_eq!(error.kind(), ErrorKind::Rejected, "{len} bytes: {error}");
        assert_padded(error.private_data(), &pattern(3, len));
    }
}

#[test]
fn dropping_a_request_rejects_it() {
    let error = refusal(drop);
    assert_eq!(error.kind(), ErrorKind::Rejected, "{error}");
}

#[test]
fn a_port_with_no_listener_refuses_and_the_queue_pair_can_try_another() {
    let (mut a, mut b): (Side, Side) = unconnected(|options| options);
    let closed = SocketAddr::new(b.device().ip_address().unwrap(), testkit::free_port());
    let error = Connection::connect(&a.qp, closed, &Options::new()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoListener, "{error}");
    let _ends = connect_through_cm(&a.qp, &b.qp, &Options::new(), &Options::new());
    assert_works(&mut a, &mut b);
}

#[test]
fn a_port_has_one_listener_at_a_time() {
    let [first, second] = open_two();
    let address = SocketAddr::new(first.ip_address().unwrap(), testkit::free_port());
    let listener = Listener::bind(&first, address).unwrap();
    assert_eq!(listener.local_addr(), address);
    assert_eq!(
        Listener::bind(&second, address).unwrap_err().kind(),
        ErrorKind::Busy
    );
    drop(listener);
    eventually("the port to be free", || {
        Listener::bind(&second, address).ok()
    });
}

#[test]
fn a_listener_on_every_address_shares_its_port_with_none() {
    let device = open();
    let (own, any) = (device.ip_address().unwrap(), [0; 4].into());
    for [first, second] in [[any, any], [any, own], [own, any]] {
        let listener = Listener::bind(&device, (first, 0)).unwrap();
        let error = Listener::bind(&device, (second, listener.local_addr().port())).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Busy, "{first}, {second}: {error}");
    }
}

#[test]
fn a_listener_on_every_address_is_reached_at_the_devices() {
    let (mut a, mut b): (Side, Side) = unconnected(|options| options);
    let listener = Listener::bind(b.device(), ([0; 4], 0)).unwrap();
    let address = (
        b.device().ip_address().unwrap(),
        listener.local_addr().port(),
    );
    let _ends = thread::scope(|threads| {
        let accepting = threads.spawn(|| listener.next(patience())?.accept(&b.qp, &Options::new()));
        let active = Connection::connect(&a.qp, address, &Options::new()).unwrap();
        (active, accepting.join().unwrap().unwrap())
    });
    assert_works(&mut a, &mut b);
}

#[test]
fn either_side_may_disconnect_which_flushes_both() {
    for leaver in 0..2 {
        let mut ends = connected(&Options::new(), &Options::new());
        ends.iter().for_each(|(side, _)| side.post_receives([1], 8));
        ends[leaver].1.disconnect().unwrap();
        ends.swap(0, 1 - leaver);
        for (side, connection) in &mut ends {
            connection.wait_disconnect(patience()).unwrap();
            side.ends(1, WcStatus::WR_FLUSH_ERR);
            assert_eq!(side.state(), QpState::ERR);
            connection.disconnect().unwrap();
        }
    }
}

#[test]
fn dropping_a_connection_disconnects_its_peer() {
    for leaver in 0..2 {
        let mut ends = connected(&Options::new(), &Options::new());
        ends.swap(0, leaver);
        let [gone, (_side, mut connection)] = ends;
        drop(gone);
        connection.wait_disconnect(patience()).unwrap();
    }
}

#[test]
fn what_was_sent_before_a_disconnection_arrives() {
    let [(mut a, active), (mut b, mut passive)] = connected(&Options::new(), &Options::new());
    b.post_receives([1], 100_000);
    a.qp.send(2, a.holding(&pattern(4, 100_000))).unwrap();
    a.succeeds(2);
    active.disconnect().unwrap();
    passive.wait_disconnect(patience()).unwrap();
    assert_bytes(&b.receives(1), &pattern(4, 100_000));
}

#[test]
fn the_two_offers_set_the_queue_pairs_attributes() {
    if lacks(Capability::RnrRetry) {
        return;
    }
    let asking = Options::new()
        .reads(8)
        .retry_count(5)
        .rnr_retry(4)
        .ack_timeout(19);
    let [(a, _active), (b, _passive)] = connected(&asking, &Options::new().reads(2).rnr_retry(6));
    let [at_a, at_b] = [&a, &b].map(|side| side.qp.query().unwrap());
    assert_eq!(
        [at_a.dest_qp_num, at_b.dest_qp_num],
        [b.qp.number().0, a.qp.number().0]
    );
    assert_eq!([at_a.max_rd_atomic, at_b.max_dest_rd_atomic], [2, 2]);
    assert_eq!([at_a.retry_cnt, at_b.retry_cnt], [5, 5]);
    assert_eq!([at_a.rnr_retry, at_b.rnr_retry], [6, 4]);
    assert_eq!(at_a.timeout, 19);
    // 655 ms, so that the few retries last.
    assert_eq!([at_a.min_rnr_timer, at_b.min_rnr_timer], [0, 0]);
}

#[test]
fn a_peer_that_retries_for_ever_is_asked_for_a_short_delay() {
    if lacks(Capability::RnrRetry) {
        return;
    }
    for (side, _connection) in &connected(&Options::new(), &Options::new()) {
        assert_eq!(side.qp.query().unwrap().min_rnr_timer, 12);
    }
}

#[test]
fn one_channel_serves_both_ends_of_many_connections() {
    const COUNT: usize = 8;
    let (device, options) = (open(), Options::new());
    let (pd, channel) = (device.create_pd().unwrap(), Channel::new(&device).unwrap());
    let sides = || [(); COUNT].map(|()| Side::new(&pd, |options| options));
    let (mut clients, mut servers) = (sides(), sides());
    let listener = channel.listen((device.ip_address().unwrap(), 0)).unwrap();
    let mut endpoints = Vec::new();
    for (client, number) in clients.iter().zip(1..) {
        let options = options.clone().private_data([number]);
        endpoints.push(
            channel
                .connect(&client.qp, listener.local_addr(), &options)
                .unwrap(),
        );
    }
    let mut established = Vec::new();
    while established.len() < 2 * COUNT {
        match channel.wait(patience()).unwrap() {
            Event::Request(request) => {
                assert_eq!(request.listener(), listener.id());
                let server = &servers[usize::from(request.private_data()[0]) - 1];
                endpoints.push(request.accept(&server.qp, &options).unwrap());
            }
            Event::Established { endpoint, .. } => established.push(endpoint),
            other => panic!("{other:?}"),
        }
    }
    assert!(
        endpoints
            .iter()
            .all(|endpoint| established.contains(&endpoint.id()))
    );
    // The connections outlive it.
    drop(listener);
    for (client, server) in clients.iter_mut().zip(&mut servers) {
        assert_works(client, server);
    }
}
