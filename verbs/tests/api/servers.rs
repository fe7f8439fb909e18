//! What a server must notice and be told, on `soft0` and on models of RoCE and iWARP cards.

use std::os::fd::{AsFd, AsRawFd};
use std::thread;
use std::time::Duration;

use testkit::Run;
use verbs::cm::{Channel, Connection, Event, Listener, Options, Table};
use verbs::{
    Access, Device, ErrorKind, EventType, Peer, QpOptions, Rc, Settings, WcStatus, pair_on,
};

use crate::{PATIENCE, bytes, pair, soft0};

fn devices() -> [Device; 3] {
    let model = |card: &str| Device::with_settings(&Settings::default().with_card(card.into()));
    let [roce, iwarp] = ["connectx6-roce", "e810-iwarp"].map(|card| model(card).unwrap());
    [soft0(), roce, iwarp]
}

fn peer(device: &Device) -> Peer {
    Peer::new(device, QpOptions::new).unwrap()
}

fn listener(device: &Device) -> Listener {
    Listener::bind(device, (device.ip_address().unwrap(), 0)).unwrap()
}

/// The caller's connection, and the acceptor's.
fn connect(caller: &Peer, acceptor: &verbs::QueuePair) -> [Connection; 2] {
    let (listener, options) = (listener(acceptor.pd().device()), Options::new());
    thread::scope(|threads| {
        let accepted = threads.spawn(|| listener.next(PATIENCE)?.accept(acceptor, &options));
        let called = Connection::connect(&caller.qp, listener.local_addr(), &options);
        [called.unwrap(), accepted.join().unwrap().unwrap()]
    })
}

fn is_readable(fd: impl AsFd) -> bool {
    let mut entry = libc::pollfd {
        fd: fd.as_fd().as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: the call writes only the one entry.
    unsafe { libc::poll(&mut entry, 1, 0) == 1 }
}

#[test]
fn a_wait_for_completions_notices_a_killed_peer() {
    let device = soft0();
    let mut own = peer(&device);
    if let Some(address) = testkit::role() {
        let _connection = Connection::connect(&own.qp, address, &Options::new()).unwrap();
        return thread::sleep(PATIENCE);
    }
    let listener = listener(&device);
    let mut child = testkit::rerun_as(&listener.local_addr().to_string()).background();
    own.qp.recv(5, own.pd.allocate(8).unwrap()).unwrap();
    let incoming = listener.next(PATIENCE).unwrap();
    let mut connection = incoming.accept(&own.qp, &Options::new()).unwrap();
    child.signal(libc::SIGKILL);
    let flushed = own.cq.wait(PATIENCE).unwrap();
    assert_eq!(
        (flushed.id(), flushed.status()),
        (5, WcStatus::WR_FLUSH_ERR)
    );
    assert!(is_readable(&connection));
    assert!(connection.is_disconnected().unwrap());
    assert!(!is_readable(&connection));
}

#[test]
fn polling_and_waiting_on_a_shared_channel_notice_a_disconnection() {
    for device in devices() {
        let (mut a, channel) = (peer(&device), device.create_channel().unwrap());
        let mut cq = channel.create_cq(8).unwrap();
        let b = a.pd.create_qp::<Rc>(&QpOptions::new(&cq)).unwrap();
        b.recv(0, a.pd.allocate(8).unwrap()).unwrap();
        let [called, _accepted] = connect(&a, &b);
        cq.arm().unwrap();
        drop(called);
        assert_eq!(channel.wait(PATIENCE).unwrap(), cq.id());
        assert_eq!(cq.poll().unwrap().unwrap().status(), WcStatus::WR_FLUSH_ERR);

        a = peer(&device);
        a.qp.recv(0, a.pd.allocate(8).unwrap()).unwrap();
        let [_called, accepted] = connect(&a, &peer(&device).qp);
        drop(accepted);
        let flushed = testkit::until(60, "a flush", || (0..64).find_map(|_| a.cq.poll().unwrap()));
        assert_eq!(flushed.status(), WcStatus::WR_FLUSH_ERR);
    }
}

#[test]
fn events_that_a_completion_queue_has_read_reach_the_program_unless_their_endpoint_has_gone() {
    let device = soft0();
    let (channel, mut own) = (Channel::new(&device).unwrap(), peer(&device));
    let [kept, closed] = [(); 2].map(|()| channel.listen("127.0.0.1:0").unwrap());
    let (callers, peers) = (
        Channel::new(&device).unwrap(),
        [(); 4].map(|()| peer(&device)),
    );
    let call = |index: usize, at| callers.connect(&peers[index].qp, at, &Options::new());
    let next = || {
        testkit::until(60, "an event", || {
            callers.poll().unwrap();
            channel.poll().unwrap()
        })
    };
    let first = call(0, kept.local_addr()).unwrap();
    let Event::Request(request) = next() else {
        panic!("no request")
    };
    own.qp.recv(0, own.pd.allocate(8).unwrap()).unwrap();
    let accepted = request.accept(&own.qp, &Options::new()).unwrap();
    assert!(matches!(next(), Event::Established { .. }));

    let last = listener(&device);
    let _others = [
        call(1, closed.local_addr()),
        call(2, kept.local_addr()),
        call(3, last.local_addr()),
    ];
    assert!(callers.poll().unwrap().is_none());
    // The device has queued the first two requests once it has queued the third.
    let _third = last.next(PATIENCE).unwrap();
    drop(first);
    assert!(!own.cq.wait(PATIENCE).unwrap().is_ok());
    drop((closed, accepted));
    assert!(is_readable(&channel));
    assert!(matches!(next(), Event::Request(request) if request.listener() == kept.id()));
    assert!(channel.poll().unwrap().is_none());
}

#[test]
fn an_overflow_is_an_error_of_its_own_and_still_an_event() {
    for is_waiting in [true, false] {
        let device = soft0();
        let mut small = device.create_cq(2).unwrap();
        let (a, b) =
            verbs::pair_between::<Rc>(&device, &device, |_| QpOptions::new(&small)).unwrap();
        let target = b.pd.allocate_exposed(8, Access::REMOTE_WRITE).unwrap();
        for value in 1..=4 {
            a.qp.write(0, &[value], target.remote()).unwrap();
        }
        testkit::until(60, "an overflow", || {
            is_readable(device.event_fd()).then_some(())
        });
        let mut next = || match is_waiting {
            true => small.wait(PATIENCE),
            false => testkit::until(60, "an end", || {
                (0..64).find_map(|_| small.poll().transpose())
            }),
        };
        let error = (0..4).find_map(|_| next().err()).unwrap();
        assert_eq!(error.kind(), ErrorKind::Overflow, "{error}");
        assert!(is_readable(device.event_fd()));
        assert_eq!(
            device.poll_event().unwrap().unwrap().kind,
            EventType::CQ_ERR
        );
    }
}

#[test]
fn a_send_that_finds_no_receive_is_named_by_the_timeout_and_on_standard_error() {
    const STALL: &str = "the SEND with id 9 on queue pair";
    let (mut a, mut b) = pair();
    let idle = a.cq.wait(Duration::ZERO).unwrap_err();
    assert!(!idle.to_string().contains("receive"), "{idle}");
    a.qp.send(9, b"early").unwrap();
    if testkit::role().is_some() {
        return drop(a.cq.wait(PATIENCE));
    }
    let error = a.cq.wait(Duration::from_millis(10)).unwrap_err();
    let text = error.to_string();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert!(
        text.contains(STALL) && text.contains("no receive"),
        "{text}"
    );
    b.qp.recv(0, b.pd.allocate(8).unwrap()).unwrap();
    assert_eq!(bytes(b.complete().unwrap()), b"early");
    (testkit::rerun_as("stalled").background()).wait_for_output(STALL, 60);
}

#[test]
fn a_read_fills_the_selections_of_local_buffers() {
    for device in devices() {
        let (mut a, b) = pair_on(&device).unwrap();
        let source = b.pd.allocate_from(b"far side").unwrap();
        let source = source.into_exposed(Access::REMOTE_READ).unwrap();
        let sink = a.pd.allocate_from(b"..........").unwrap().selecting(1..9);
        a.qp.read(0, sink, source.remote()).unwrap();
        let sink = a.complete().unwrap().into_buffer().unwrap().selecting(..);
        assert_eq!(&sink[..], b".far side.", "{:?}", device.transport());
    }
}

#[test]
fn a_read_into_a_list_of_local_buffers_fills_each_and_a_failed_one_none_on_iwarp() {
    let [.., device] = devices();
    let options = |cq: &_| QpOptions::new(cq).send_segments(2);
    let (mut a, b) = verbs::pair_between::<Rc>(&device, &device, options).unwrap();
    let source = b.pd.allocate_exposed(8, Access::REMOTE_READ).unwrap();
    source.write_at(0, b"far side");
    let list = Vec::from_iter(a.pd.allocate(8).unwrap().into_chunks(5));
    a.qp.read(0, list, source.remote()).unwrap();
    let mut list: Vec<verbs::Buffer> = a.complete().unwrap().into_memory().try_into().unwrap();
    assert_eq!([&list[0][..], &list[1][..]], [&b"far s"[..], b"ide"]);
    let remote = source.remote();
    drop(source);
    a.qp.read(0, list.remove(1), remote).unwrap();
    let failed = a.cq.wait(PATIENCE).unwrap();
    assert!(!failed.is_ok());
    assert_eq!(bytes(failed), b"ide");
}

#[test]
fn a_table_finds_a_connection_by_each_of_its_names() {
    let device = soft0();
    let (mut server, mut table) = (peer(&device), Table::new());
    let clients = ["first", "second"].map(|name| {
        let qp = server.pd.create_qp(&QpOptions::new(&server.cq)).unwrap();
        let client = peer(&device);
        qp.recv(0, server.pd.allocate(8).unwrap()).unwrap();
        let [called, accepted] = connect(&client, &qp);
        table.insert(qp, accepted, name);
        (client, called)
    });
    let [_first, (second, mut called)] = clients;
    second.qp.send(0, b"hello").unwrap();
    let entry = table.get(&server.complete().unwrap()).unwrap();
    let (endpoint, qp, number) = (entry.endpoint().id(), entry.qp().id(), entry.qp().number());
    assert_eq!(entry.state, "second");
    assert_eq!(table.get(qp).unwrap().state, "second");
    assert_eq!(table.remove(endpoint).unwrap().state, "second");
    assert!(table.get(qp).is_none() && table.get(number).is_none() && table.len() == 1);
    called.wait_disconnect(PATIENCE).unwrap();
}

#[test]
fn a_queue_pair_that_has_had_a_connection_is_refused_another() {
    for device in devices() {
        let (a, b, listener) = (peer(&device), peer(&device), listener(&device));
        let (address, options) = (listener.local_addr(), Options::new());
        let redial = || Connection::connect(&a.qp, address, &options).unwrap_err();
        let connections = connect(&a, &b.qp);
        assert_eq!(redial().kind(), ErrorKind::WrongState);
        drop(connections);
        assert!(redial().to_string().contains("make a new one"));
        assert!(listener.poll().unwrap().is_none());

        let fresh = peer(&device);
        thread::scope(|threads| {
            let called = threads.spawn(|| Connection::connect(&fresh.qp, address, &options));
            let refused = listener.next(PATIENCE).unwrap().accept(&b.qp, &options);
            assert_eq!(refused.unwrap_err().kind(), ErrorKind::WrongState);
            assert_eq!(
                called.join().unwrap().unwrap_err().kind(),
                ErrorKind::Rejected
            );
        });
        // One that was only turned away may try again.
        drop(connect(&fresh, &peer(&device).qp));
    }
    let (a, b) = pair();
    let error = a.qp.connect(&b.qp.address().unwrap()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::WrongState);
}

#[test]
fn host_names_are_addresses() {
    let device = soft0();
    let listener = Listener::bind(&device, "localhost:0").unwrap();
    let (port, client, options) = (listener.local_addr().port(), peer(&device), Options::new());
    assert_eq!(listener.local_addr(), ([127, 0, 0, 1], port).into());
    let server = thread::spawn(move || listener.next(PATIENCE)?.reject(b"found"));
    let error = Connection::connect(&client.qp, ("localhost", port), &options).unwrap_err();
    assert!(error.private_data().starts_with(b"found"), "{error}");
    server.join().unwrap().unwrap();
    let error = Listener::bind(&device, "localhost").unwrap_err();
    assert!(
        error
            .to_string()
            .ends_with("\"localhost\" is not HOST:PORT")
    );
    // The forms without names still need no annotation.
    Listener::bind(&device, ([127, 0, 0, 1], 0)).unwrap();
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn a_task_connects_by_name_reads_into_a_local_buffer_and_notices_the_end() {
    for device in devices() {
        let (mut a, b, listener) = (peer(&device), peer(&device), listener(&device));
        let (name, options) = (
            format!("localhost:{}", listener.local_addr().port()),
            Options::new(),
        );
        let accept = async {
            listener
                .next_async()
                .await?
                .accept_async(&b.qp, &options)
                .await
        };
        let source = b.pd.allocate_exposed(5, Access::REMOTE_READ).unwrap();
        source.write_at(0, b"hello");
        let test = async {
            let call = Connection::connect_async(&a.qp, &name, &options);
            let (_called, accepted) = tokio::try_join!(call, accept)?;
            a.qp.recv(0, a.pd.allocate(8)?)?;
            a.qp.read(1, a.pd.allocate(5)?, source.remote())?;
            assert_eq!(bytes(a.cq.wait_async().await?), b"hello");
            let (ended, ()) = tokio::join!(a.cq.wait_async(), async { drop(accepted) });
            ended
        };
        let ended = tokio::time::timeout(PATIENCE, test).await.unwrap().unwrap();
        assert_eq!(ended.status(), WcStatus::WR_FLUSH_ERR);
    }
}
