//! Pools of buffers, and receives in batches.

use verbs::{Access, Buffer, ErrorKind, QpOptions};

use crate::{bytes, pair, pair_with, soft0};

#[test]
fn a_buffer_returns_to_its_pool_only_when_all_its_parts_are_dropped() {
    let pool = soft0().create_pd().unwrap().create_pool(2, 64).unwrap();
    let (mut first, second) = (pool.take().unwrap(), pool.take().unwrap());
    assert_eq!(second.as_ptr().addr() - first.as_ptr().addr(), 64);
    let (address, tail) = (first.as_ptr(), first.split_off(8));
    drop(first);
    assert!(pool.take().is_none());
    drop(tail);
    let again = pool.take().unwrap();
    assert_eq!((again.as_ptr(), again.len()), (address, 64));
}

#[test]
fn a_buffer_outlives_its_pool_and_cannot_be_exposed() {
    let (mut a, mut b) = pair();
    let buffer = b.pd.create_pool(4, 64).unwrap().take().unwrap();
    let refused = buffer.into_exposed(Access::REMOTE).unwrap_err();
    assert_eq!(refused.error.kind(), ErrorKind::Busy);
    b.qp.recv(0, refused.memory).unwrap();
    a.qp.send(0, b"hello").unwrap();
    a.complete().unwrap();
    assert_eq!(bytes(b.complete().unwrap()), b"hello");
}

#[test]
fn a_pool_of_nothing_or_of_too_much_is_refused() {
    let pd = soft0().create_pd().unwrap();
    for (count, size) in [(0, 64), (64, 0), (usize::MAX, 2)] {
        let error = pd.create_pool(count, size).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn refilling_stops_at_a_full_queue_or_an_empty_pool_and_a_dropped_queue_gives_back() {
    let (_a, b) = pair_with(|options| options.recv_depth(70));
    let pool = b.pd.create_pool(100, 8).unwrap();
    assert_eq!(b.qp.refill(0, &pool).unwrap(), 70);
    assert_eq!((b.qp.refill(0, &pool).unwrap(), pool.available()), (0, 30));
    let srq = b.pd.create_srq(64, 1).unwrap();
    assert_eq!(srq.refill(0, &pool).unwrap(), 30);
    let sharing = QpOptions::new(&b.cq).srq(&srq);
    let error = (b.pd.create_qp::<verbs::Rc>(&sharing).unwrap()).refill(0, &pool);
    assert_eq!(error.unwrap_err().kind(), ErrorKind::InvalidInput);
    drop((b, srq, sharing));
    assert_eq!(pool.available(), 100);
}

#[test]
fn a_batch_of_receives_is_filled_in_order_and_leaves_what_was_refused() {
    let (mut a, mut b) = pair_with(|options| options.recv_depth(40));
    let mut buffers: Vec<Buffer> = b.pd.allocate(50 * 8).unwrap().into_chunks(8).collect();
    let addresses = Vec::from_iter(buffers.iter().map(Buffer::as_ptr));
    let error = b.qp.recv_batch(7, &mut buffers).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::QueueFull);
    assert!(
        buffers
            .iter()
            .map(Buffer::as_ptr)
            .eq(addresses[40..].to_vec())
    );
    for (index, &address) in addresses[..40].iter().enumerate() {
        a.qp.send(0, &[index as u8]).unwrap();
        a.complete().unwrap();
        let received = b.complete().unwrap();
        assert_eq!(received.id(), 7);
        let buffer = received.into_buffer().unwrap();
        assert_eq!(
            (buffer.as_ptr(), &buffer[..]),
            (address, &[index as u8][..])
        );
    }
    buffers.insert(1, a.pd.allocate(8).unwrap());
    let error = b.qp.recv_batch(7, &mut buffers).unwrap_err();
    assert_eq!((error.kind(), buffers.len()), (ErrorKind::InvalidInput, 10));
}
