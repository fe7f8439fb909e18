//! SEND, WRITE and READ move exactly the bytes that they name, and say so.

use verbs::{
    Access, Buffer, Capability, ErrorKind, Exposed, Memory, Mtu, PathOptions, Request, WcOpcode,
};

use crate::rig::*;
use crate::subject::{lacks, open};

/// `bytes` with `margin` zeros on either side.
fn framed(bytes: &[u8], margin: usize) -> Vec<u8> {
    let zeros = &vec![0; margin][..];
    [zeros, bytes, zeros].concat()
}

/// Moves `len` bytes with each of the three verbs.
fn assert_each_verb_moves(a: &mut Side, b: &mut Side, len: usize) {
    let (bytes, target) = (pattern(len as u64, len), b.exposed(len, all_rights()));
    b.post_receives([1], len);
    a.qp.send(2, a.holding(&bytes)).unwrap();
    a.qp.write(3, a.holding(&bytes), target.remote()).unwrap();
    a.qp.read(4, a.sink(len), target.remote()).unwrap();
    assert_bytes(&b.receives(1), &bytes);
    a.succeeds(2);
    a.succeeds(3);
    assert_bytes(&a.succeeds(4).into_exposed().unwrap().to_vec(), &bytes);
}

#[test]
fn a_send_of_any_length_fills_the_front_of_a_receive() {
    let (mut a, mut b) = pair();
    for len in LENGTHS {
        let bytes = pattern(1, len);
        b.post_receives([u64::MAX], len + 9);
        a.qp.send(7, a.holding(&bytes)).unwrap();

        let sent = a.succeeds(7);
        assert_eq!(
            (sent.opcode(), sent.qp_number()),
            (WcOpcode::SEND, a.qp.number())
        );
        assert_bytes(&sent.into_buffer().unwrap(), &bytes);

        let received = b.succeeds(u64::MAX);
        assert_eq!((received.opcode(), received.len()), (WcOpcode::RECV, len));
        assert_eq!(
            (received.qp_number(), received.immediate()),
            (b.qp.number(), None)
        );
        let whole = received.into_buffer().unwrap().selecting(..);
        assert_bytes(&whole, &[&bytes[..], &[0; 9]].concat());
    }
}

#[test]
fn a_send_may_fill_its_receive_exactly() {
    let (mut a, mut b) = pair();
    for len in [0, 1, 4096, 32768, 65536] {
        b.post_receives([1], len);
        a.qp.send(2, a.holding(&pattern(2, len))).unwrap();
        assert_bytes(&b.receives(1), &pattern(2, len));
        a.succeeds(2);
    }
}

#[test]
fn a_write_of_any_length_and_alignment_leaves_its_neighbours_alone() {
    let (mut a, mut b) = pair();
    for (len, margin) in LENGTHS.into_iter().zip([1, 8, 13, 64].into_iter().cycle()) {
        let bytes = pattern(3, len);
        let target = b.exposed(len + 2 * margin, Access::REMOTE_WRITE);
        let source = a.holding(&framed(&bytes, 5)).selecting(5..5 + len);
        a.qp.write(1, source, target.remote().slice(margin..))
            .unwrap();
        assert_eq!(a.succeeds(1).opcode(), WcOpcode::RDMA_WRITE);
        // On iWARP only a later message shows that the target may go.
        assert_works(&mut a, &mut b);
        assert_bytes(&target.to_vec(), &framed(&bytes, margin));
    }
}

#[test]
fn a_read_of_any_length_and_alignment_leaves_its_neighbours_alone() {
    let (mut a, mut b) = pair();
    for (len, margin) in LENGTHS.into_iter().zip([64, 13, 8, 1].into_iter().cycle()) {
        let bytes = pattern(4, len + 3);
        let (source, sink) = (b.exposing(&bytes), a.sink(len + 2 * margin));
        let middle = sink.slice(margin..margin + len);
        a.qp.read(1, middle, source.remote().slice(3..)).unwrap();
        assert_eq!(a.succeeds(1).opcode(), WcOpcode::RDMA_READ);
        assert_bytes(&sink.to_vec(), &framed(&bytes[3..], margin));
    }
    b.stays_quiet();
}

#[test]
fn a_message_larger_than_any_ring_arrives_whole() {
    let (mut a, mut b) = pair();
    assert_each_verb_moves(&mut a, &mut b, (5 << 20) + 1);
}

#[test]
fn a_completed_write_has_been_placed() {
    if lacks(Capability::WriteCompletionPlaces) {
        return;
    }
    let (mut a, b) = pair();
    for len in LENGTHS {
        let (bytes, target) = (pattern(5, len), b.exposed(len, Access::REMOTE_WRITE));
        a.qp.write(1, a.holding(&bytes), target.remote()).unwrap();
        a.succeeds(1);
        assert_bytes(&target.to_vec(), &bytes);
    }
}

#[test]
fn requests_finish_while_neither_side_calls_the_library() {
    let (mut a, mut b) = pair();
    let poll_if_checked = |side: &mut Side, id| {
        while crate::subject::is_checked()
            && side.cq.wait(crate::subject::patience()).unwrap().id() != id
        {}
    };
    for len in [8, 200_000] {
        let (bytes, target) = (pattern(6, len), b.exposed(len, all_rights()));
        let (inbox, sink) = (b.sink(len), a.sink(len));
        b.qp.recv(1, inbox.clone()).unwrap();
        let sources = [a.holding(&bytes), a.holding(&bytes)];
        let [first, second] = sources;
        a.qp.write(2, first, target.remote()).unwrap();
        assert_becomes(&target, &bytes);
        a.qp.read(3, sink.clone(), target.remote()).unwrap();
        poll_if_checked(&mut a, 3);
        assert_becomes(&sink, &bytes);
        // Long enough for a device's thread to fall asleep.
        std::thread::sleep(4 * PAUSE);
        a.qp.send(4, second).unwrap();
        poll_if_checked(&mut b, 1);
        assert_becomes(&inbox, &bytes);
    }
}

#[test]
fn inline_bytes_are_copied_by_the_post() {
    let (mut a, mut b) = pair_with(|options| options.max_inline(64), &PathOptions::new());
    let most = a.qp.capacity().max_inline_data as usize;
    let target = b.exposed(most, Access::REMOTE_WRITE);
    for len in (1..64).step_by(3).chain([64, most]) {
        let (expected, mut bytes) = (pattern(7, len), pattern(7, len));
        b.post_receives([1], most);
        a.qp.write(2, &bytes[..], target.remote()).unwrap();
        a.qp.send(3, &bytes[..]).unwrap();
        bytes.fill(0);
        assert_bytes(&b.receives(1), &expected);
        assert_bytes(&target.to_vec()[..len], &expected);
        a.succeeds(2);
        a.succeeds(3);
    }
    let refused = a.qp.send(4, &vec![0; most + 1][..]).unwrap_err();
    assert_eq!(refused.error.kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_send_carries_immediate_data() {
    if lacks(Capability::Immediate) {
        return;
    }
    let (mut a, mut b) = pair();
    for (len, value) in [(0, 0), (5, 0x0102_0304), (70_000, u32::MAX)] {
        b.post_receives([1], len);
        let source = a.holding(&pattern(8, len));
        a.qp.post(Request::send(source).immediate(value)).unwrap();
        let received = b.succeeds(1);
        assert_eq!(
            (received.opcode(), received.immediate()),
            (WcOpcode::RECV, Some(value))
        );
        assert_bytes(&received.into_buffer().unwrap(), &pattern(8, len));
        assert_eq!(a.succeeds(0).opcode(), WcOpcode::SEND);
    }
}

#[test]
fn a_write_with_immediate_data_uses_up_a_receive_and_leaves_its_memory_alone() {
    if lacks(Capability::Immediate) {
        return;
    }
    let (mut a, mut b) = pair();
    for (len, room) in [(0, 0), (5, 16), (5, 0), (70_000, 16)] {
        let (bytes, target) = (pattern(9, len), b.exposed(len, Access::REMOTE_WRITE));
        b.post_receives([1], room);
        let write = Request::write(a.holding(&bytes), target.remote());
        a.qp.post(write.immediate(0xa1b2_c3d4)).unwrap();
        let received = b.succeeds(1);
        assert_bytes(&target.to_vec(), &bytes);
        assert_eq!(
            (received.opcode(), received.len()),
            (WcOpcode::RECV_RDMA_WITH_IMM, len)
        );
        assert_eq!(received.immediate(), Some(0xa1b2_c3d4));
        assert_bytes(
            &received.into_buffer().unwrap().selecting(..),
            &vec![0; room],
        );
        assert_eq!(a.succeeds(0).opcode(), WcOpcode::RDMA_WRITE);
    }
}

#[test]
fn a_plain_write_uses_up_no_receive() {
    let (a, mut b) = pair();
    let target = b.exposed(4, Access::REMOTE_WRITE);
    b.post_receives([1, 2], 16);
    a.qp.write(3, b"left", target.remote()).unwrap();
    a.qp.send(4, b"sent").unwrap();
    assert_bytes(&b.receives(1), b"sent");
    b.stays_quiet();
}

#[test]
fn lists_gather_and_scatter_at_any_boundary() {
    let wide = |options: verbs::QpOptions| options.send_segments(4).recv_segments(4);
    let (mut a, mut b) = pair_with(wide, &PathOptions::new());
    let cuts: [([usize; 4], [usize; 4]); 3] = [
        ([1, 2, 3, 4], [4, 0, 5, 9]),
        ([4096, 1, 4095, 0], [1, 4096, 4094, 1]),
        ([33_000, 7, 40_000, 100], [100, 66_000, 7, 9000]),
    ];
    for (gather, scatter) in cuts {
        let parts = gather.map(|len| pattern(len as u64, len));
        let bytes = parts.concat();
        let sources = || Vec::from_iter(parts.iter().map(|part| a.holding(part)));
        let target = b.exposed(bytes.len(), all_rights());
        b.qp.recv(1, Vec::from(scatter.map(|len| b.buffer(len))))
            .unwrap();
        a.qp.write(2, sources(), target.remote()).unwrap();
        a.qp.send(3, sources()).unwrap();

        let Memory::LocalList(received) = b.succeeds(1).into_memory() else {
            panic!("the list did not come back");
        };
        assert_bytes(
            &Vec::from_iter(received.iter().map(|part| &part[..])).concat(),
            &bytes,
        );
        assert_bytes(&target.to_vec(), &bytes);
        a.succeeds(2);
        a.succeeds(3);

        let most = a.device().attributes().max_sge_rd as usize;
        let lengths = &gather[..most.min(gather.len())];
        let sinks: Vec<Buffer<Exposed>> = lengths.iter().map(|&len| a.sink(len)).collect();
        a.qp.read(4, sinks.clone(), target.remote()).unwrap();
        a.succeeds(4);
        for (sink, part) in sinks.iter().zip(&parts) {
            assert_bytes(&sink.to_vec(), part);
        }
    }
}

#[test]
fn a_read_into_more_buffers_than_max_sge_rd_is_refused() {
    let limits = *open().attributes();
    let wide = |options: verbs::QpOptions| options.send_segments(limits.max_sge as u32);
    let (mut a, mut b) = pair_with(wide, &PathOptions::new());
    let count = limits.max_sge_rd as usize + 1;
    let (source, sinks) = (b.exposed(count, all_rights()), a.sink(count).into_chunks(1));
    let posted = a.qp.read(1, Vec::from_iter(sinks), source.remote());
    assert_refused(posted, ErrorKind::InvalidInput);
    assert_works(&mut a, &mut b);
}

#[test]
fn every_path_mtu_carries_long_messages() {
    if lacks(Capability::ManualConnect) {
        return;
    }
    let most = open().port(1).unwrap().active_mtu;
    let mtus = [Mtu::MTU_256, Mtu::MTU_512, Mtu::MTU_1024, Mtu::MTU_2048];
    for mtu in mtus.into_iter().filter(|&mtu| mtu <= most) {
        let (mut a, mut b) = pair_with(|options| options, &PathOptions::new().mtu(mtu));
        let bytes = mtu.bytes().unwrap() as usize;
        for len in [bytes, bytes + 1, 3 * bytes, 40_001] {
            assert_each_verb_moves(&mut a, &mut b, len);
        }
    }
}

#[test]
fn sequence_numbers_wrap_around() {
    if lacks(Capability::ManualConnect) {
        return;
    }
    // Each verb takes ten numbers, so the wrap falls within each in turn.
    for before_wrap in [1, 5, 15, 25] {
        let (mut a, mut b) = unconnected(|options| options);
        let psn = (1 << 24) - before_wrap;
        for (from, to) in [(&a, &b), (&b, &a)] {
            let mut peer = to.qp.address().unwrap();
            peer.psn = psn;
            let path = PathOptions::new().mtu(Mtu::MTU_1024).psn(psn);
            from.qp.connect_with(&peer, &path).unwrap();
        }
        assert_each_verb_moves(&mut a, &mut b, 10_000);
        assert_each_verb_moves(&mut a, &mut b, 1);
    }
}

#[test]
fn a_queue_pair_can_be_connected_to_itself() {
    if lacks(Capability::ManualConnect) {
        return;
    }
    let mut side: Side = Side::new(&open().create_pd().unwrap(), |options| options);
    side.qp.connect(&side.qp.address().unwrap()).unwrap();
    let (bytes, target) = (pattern(10, 100_000), side.exposed(100_000, all_rights()));
    side.post_receives([1], bytes.len());
    side.qp
        .write(2, side.holding(&bytes), target.remote())
        .unwrap();
    // A SEND may read its memory before an earlier WRITE has filled it.
    assert!(side.next().is_ok());
    side.qp.send(3, target.clone()).unwrap();
    let mut completions = [side.next(), side.next()];
    completions.sort_by_key(|completion| completion.id());
    assert!(completions.iter().all(|completion| completion.is_ok()));
    let [received, ..] = completions;
    assert_bytes(&received.into_buffer().unwrap(), &bytes);
}

#[test]
fn borrowed_memory_serves_every_verb() {
    let (mut a, mut b) = pair();
    let bytes = pattern(11, 50_001);
    let [mut inbox, mut target, mut sink] = [(); 3].map(|()| vec![0; bytes.len()]);
    let (a_pd, b_pd) = (a.pd.clone(), b.pd.clone());
    a_pd.scope(|at_a| {
        b_pd.scope(|at_b| {
            let source = || at_a.lend(&bytes, Access::empty()).unwrap();
            let target = at_b.lend_mut(&mut target, all_rights()).unwrap();
            let sink = at_a.lend_mut(&mut sink, a_pd.read_sink_access()).unwrap();
            b.qp.recv(1, at_b.lend_mut(&mut inbox, Access::empty()).unwrap())
                .unwrap();
            a.qp.send(2, source()).unwrap();
            a.qp.write(3, source(), target.remote()).unwrap();
            a.qp.read(4, sink, target.remote()).unwrap();
            b.succeeds(1);
            (2..=4).for_each(|id| drop(a.succeeds(id)));
        });
    });
    for copy in [inbox, target, sink] {
        assert_bytes(&copy, &bytes);
    }
}
