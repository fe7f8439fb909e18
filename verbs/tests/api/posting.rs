//! What happens to a request's memory between its post and its completion.

use std::time::Duration;
use std::{iter, thread};

use verbs::{
    Access, Buffer, ErrorKind, GRH_LEN, Memory, PathOptions, Peer, QpAttr, QpAttrMask, QpOptions,
    QpState, Rc, Request, Ud, WcOpcode, WcStatus,
};

use crate::{PATIENCE, bytes, pair, pair_with, soft0};

#[test]
fn an_unsignalled_buffer_returns_just_before_the_next_signalled_one() {
    let (mut a, b) = pair();
    let target = b.pd.allocate_exposed(8, Access::REMOTE_WRITE).unwrap();
    let write = |source: Buffer| Request::write(source, target.remote());
    a.qp.post(
        write(a.pd.allocate_from(b"quiet").unwrap())
            .id(1)
            .unsignalled(),
    )
    .unwrap();
    a.qp.post(
        Request::write(b"inline", target.remote())
            .id(2)
            .unsignalled(),
    )
    .unwrap();
    assert!(a.cq.poll().unwrap().is_none());
    a.qp.post(write(a.pd.allocate_from(b"loud").unwrap()).id(3))
        .unwrap();
    for (id, signalled, data) in [(1, false, &b"quiet"[..]), (3, true, b"loud")] {
        let done = a.complete().unwrap();
        assert_eq!(
            (done.id(), done.is_signalled(), done.len()),
            (id, signalled, data.len())
        );
        assert_eq!(bytes(done), data);
    }
}

#[test]
fn a_queue_of_nothing_but_unsignalled_requests_never_jams() {
    let (mut a, b) = pair_with(|options| options.send_depth(4));
    let target = b.pd.allocate_exposed(8, Access::REMOTE_WRITE).unwrap();
    for count in 1..=100_u64 {
        testkit::until(60, "a free slot", || {
            assert!(a.cq.poll().unwrap().is_none());
            a.qp.post(Request::write(&count.to_ne_bytes(), target.remote()).unsignalled())
                .ok()
        });
    }
    testkit::until(60, "the last WRITE", || {
        (target.to_vec() == 100_u64.to_ne_bytes()).then_some(())
    });
}

#[test]
fn a_refused_request_returns_its_memory_and_leaves_the_queue_pair_working() {
    let (mut a, mut b) = pair_with(|options| options.recv_depth(1).max_inline(16));
    let word = b.pd.allocate_exposed(16, Access::REMOTE).unwrap();
    let (word, local) = (word.remote(), |len| a.pd.allocate(len).unwrap());
    let too_long = vec![0; a.qp.capacity().max_inline_data as usize + 1];
    for (request, reason) in [
        (
            Request::send(b.pd.allocate(1).unwrap()),
            "another protection domain",
        ),
        (
            Request::send(local(2).into_chunks(1).collect::<Vec<_>>()),
            "more buffers",
        ),
        (Request::write(local(17), word), "shorter than the local"),
        (
            Request::fetch_add(local(8), word.slice(1..), 1),
            "aligned remote word",
        ),
        (Request::fetch_add(local(4), word, 1), "8 local bytes"),
        (Request::send(&too_long[..]), "max_inline"),
    ] {
        let refused = a.qp.post(request).unwrap_err();
        assert_eq!(refused.error.kind(), ErrorKind::InvalidInput);
        let text = refused.to_string();
        assert!(
            text.starts_with("cannot post a request on soft0: ") && text.contains(reason),
            "{text}"
        );
        assert_eq!(
            matches!(refused.memory, Memory::None),
            reason == "max_inline"
        );
    }
    b.qp.recv(0, b.pd.allocate(8).unwrap()).unwrap();
    let refused =
        b.qp.recv(1, b.pd.allocate_from(b"back").unwrap())
            .unwrap_err();
    assert_eq!(refused.error.kind(), ErrorKind::QueueFull);
    assert_eq!(&refused.memory.into_buffer().unwrap()[..], b"back");
    a.qp.send(0, b"fine").unwrap();
    assert_eq!(bytes(b.complete().unwrap()), b"fine");
    a.complete().unwrap();
}

#[test]
fn a_scattered_receive_selects_what_arrived_in_each_buffer() {
    let (a, mut b) = pair_with(|options| options.send_segments(2).recv_segments(3));
    b.qp.recv(
        0,
        b.pd.allocate(12)
            .unwrap()
            .into_chunks(4)
            .collect::<Vec<_>>(),
    )
    .unwrap();
    let parts = ["ab", "", "cdef"].map(|part| a.pd.allocate_from(part.as_bytes()).unwrap());
    a.qp.send(0, Vec::from(parts)).unwrap();
    let list: Vec<Buffer> = b.complete().unwrap().into_memory().try_into().unwrap();
    assert!(
        list.iter()
            .map(|part| &part[..])
            .eq([&b"abcd"[..], b"ef", b""])
    );
}

#[test]
fn a_write_with_immediate_data_selects_nothing_of_its_receive() {
    let (a, mut b) = pair();
    let target = b.pd.allocate_exposed(8, Access::REMOTE_WRITE).unwrap();
    b.qp.recv(0, b.pd.allocate(8).unwrap()).unwrap();
    a.qp.post(Request::write(b"data", target.remote()).immediate(0x0102_0304))
        .unwrap();
    let notice = b.complete().unwrap();
    assert_eq!(notice.opcode(), WcOpcode::RECV_RDMA_WITH_IMM);
    assert_eq!((notice.immediate(), notice.len()), (Some(0x0102_0304), 4));
    assert_eq!(bytes(notice), b"");
}

#[test]
fn a_datagram_comes_without_its_header_and_can_be_answered() {
    let new = || Peer::<Ud>::new(&soft0(), QpOptions::new).unwrap();
    let (mut a, mut b) = (new(), new());
    for peer in [&a, &b] {
        peer.qp
            .recv(0, peer.pd.allocate(GRH_LEN + 8).unwrap())
            .unwrap();
    }
    let to_b =
        a.pd.create_address_handle(&b.qp.address().unwrap())
            .unwrap();
    let over_mtu =
        a.qp.send_to(0, a.pd.allocate(4097).unwrap(), &to_b)
            .unwrap_err();
    assert!(over_mtu.to_string().contains("MTU"));
    assert!(
        b.qp.send_to(0, b"x", &to_b)
            .unwrap_err()
            .to_string()
            .contains("another protection")
    );
    a.qp.post(Request::send_to(b"ping", &to_b).unsignalled())
        .unwrap();

    let question = b.complete().unwrap();
    let sender = b.qp.sender(&question).unwrap();
    assert_eq!((question.len(), bytes(question)), (4, b"ping".into()));
    let to_a =
        b.qp.create_address_handle(&sender, &PathOptions::new())
            .unwrap();
    b.qp.send_to(0, b"pong", &to_a).unwrap();
    assert_eq!(bytes(a.complete().unwrap()), b"pong");
}

#[test]
fn a_reset_waits_until_the_requests_have_been_flushed() {
    let (mut a, _b) = pair();
    let reset = QpAttr {
        qp_state: QpState::RESET,
        ..QpAttr::default()
    };
    a.qp.recv(0, a.pd.allocate(1).unwrap()).unwrap();
    assert_eq!(
        a.qp.modify(&reset, QpAttrMask::STATE).unwrap_err().kind(),
        ErrorKind::Busy
    );
    a.qp.set_error().unwrap();
    assert_eq!(
        a.complete().unwrap_err().kind(),
        ErrorKind::Completion(WcStatus::WR_FLUSH_ERR)
    );
    a.qp.modify(&reset, QpAttrMask::STATE).unwrap();
    assert_eq!(
        a.qp.send(0, b"x").unwrap_err().error.kind(),
        ErrorKind::WrongState
    );
    assert!(
        a.qp.recv(0, a.pd.allocate(1).unwrap())
            .unwrap_err()
            .memory
            .into_buffer()
            .is_some()
    );
}

#[test]
fn an_unsignalled_request_that_a_reset_dropped_is_not_reported_as_sent() {
    let (mut a, b) = pair();
    let never_received = Request::send(a.pd.allocate_from(b"lost").unwrap());
    a.qp.post(never_received.id(1).unsignalled()).unwrap();
    let mut attributes = a.qp.query().unwrap();
    let placed = QpAttrMask::PKEY_INDEX | QpAttrMask::PORT | QpAttrMask::ACCESS_FLAGS;
    for (state, mask) in [
        (QpState::RESET, QpAttrMask::empty()),
        (QpState::INIT, placed),
    ] {
        attributes.qp_state = state;
        a.qp.modify(&attributes, QpAttrMask::STATE | mask).unwrap();
    }
    let next = Peer::<Rc>::new(b.pd.device(), QpOptions::new).unwrap();
    next.qp.connect(&a.qp.address().unwrap()).unwrap();
    a.qp.connect(&next.qp.address().unwrap()).unwrap();
    next.qp.recv(0, next.pd.allocate(4).unwrap()).unwrap();
    a.qp.send(2, b"sent").unwrap();
    let dropped = a.cq.wait(PATIENCE).unwrap();
    assert_eq!(
        (dropped.id(), dropped.status()),
        (1, WcStatus::WR_FLUSH_ERR)
    );
    assert_eq!(bytes(dropped), b"lost");
    assert_eq!(a.complete().unwrap().id(), 2);
}

#[test]
fn threads_that_share_a_queue_pair_each_get_their_own_buffers_back() {
    let (Peer { qp, mut cq, pd, .. }, b) = pair_with(|options| options.send_depth(8));
    let target = b.pd.allocate_exposed(8, Access::REMOTE_WRITE).unwrap();
    thread::scope(|threads| {
        for first in [0, 200, 400] {
            let (qp, remote, memory) = (&qp, target.remote(), pd.allocate(200 * 8).unwrap());
            threads.spawn(move || {
                for (id, mut buffer) in (first..).zip(memory.into_chunks(8)) {
                    buffer.fill_from(&u64::to_ne_bytes(id));
                    let mut batch = vec![Request::write(buffer, remote).id(id)];
                    testkit::until(60, "a free slot", || qp.post_batch(&mut batch).ok());
                }
            });
        }
        for done in iter::repeat_with(|| cq.wait(PATIENCE).unwrap()).take(600) {
            assert_eq!(Vec::from(done.id().to_ne_bytes()), bytes(done));
        }
    });
}

#[test]
fn a_shared_channel_names_the_queue_that_is_ready() {
    let device = soft0();
    let (pd, channel) = (
        device.create_pd().unwrap(),
        device.create_channel().unwrap(),
    );
    let [sends, mut receives] = [(); 2].map(|()| channel.create_cq(4).unwrap());
    let qp = pd
        .create_qp::<Rc>(&QpOptions::new(&sends).recv_cq(&receives))
        .unwrap();
    qp.connect(&qp.address().unwrap()).unwrap();
    receives.arm().unwrap();
    assert_eq!(
        channel.wait(Duration::ZERO).unwrap_err().kind(),
        ErrorKind::TimedOut
    );
    qp.recv(5, Memory::None).unwrap();
    qp.send(0, b"").unwrap();
    assert_eq!(channel.wait(PATIENCE).unwrap(), receives.id());
    assert_eq!(
        receives.wait(PATIENCE).unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
    assert_eq!(receives.poll().unwrap().unwrap().id(), 5);
}

#[test]
fn objects_of_another_opening_are_refused() {
    let (ours, theirs) = (pair().0, pair().0);
    let srq = theirs.pd.create_srq(1, 1).unwrap();
    for options in [
        QpOptions::new(&theirs.cq),
        QpOptions::new(&ours.cq).srq(&srq),
    ] {
        let error = ours.pd.create_qp::<Rc>(&options).unwrap_err();
        assert!(error.to_string().contains("another open device"), "{error}");
    }
}

#[test]
fn sizes_over_the_devices_limits_are_refused_by_name() {
    let (a, _b) = pair();
    let options = QpOptions::new(&a.cq);
    for error in [
        a.pd.device().create_cq(u32::MAX).unwrap_err(),
        a.pd.create_srq(u32::MAX, 1).unwrap_err(),
        a.pd.create_qp::<Rc>(&options.clone().recv_depth(u32::MAX))
            .unwrap_err(),
        a.pd.create_qp::<Rc>(&options.send_segments(u32::MAX))
            .unwrap_err(),
    ] {
        assert!(error.to_string().contains("over its limit of"), "{error}");
    }
}
