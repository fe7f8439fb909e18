//! Buffers, their kinds, and what a peer can do to each.

use std::sync::atomic::Ordering::Relaxed;

use verbs::{Access, ErrorKind, QpAddress, RemoteBuffer, RemoteKey, WcStatus, WindowType};

use crate::{PATIENCE, pair, soft0};

#[test]
fn chunks_cover_their_region_without_overlap() {
    let whole = soft0().create_pd().unwrap().allocate(10).unwrap();
    let start = whole.as_ptr().addr();
    let chunks = whole.selecting(3..5).into_chunks(4);
    let places: Vec<_> = chunks
        .map(|chunk| (chunk.as_ptr().addr() - start, chunk.len()))
        .collect();
    assert_eq!(places, [(0, 4), (4, 4), (8, 2)]);
}

#[test]
#[should_panic(expected = "4..9 is not within 8 bytes")]
fn a_selection_beyond_the_capacity_panics() {
    soft0()
        .create_pd()
        .unwrap()
        .allocate(8)
        .unwrap()
        .select(4..9);
}

#[test]
fn an_allocation_of_no_bytes_works_and_one_of_too_many_is_an_error() {
    let pd = soft0().create_pd().unwrap();
    assert!(pd.allocate(0).unwrap().is_empty());
    assert_eq!(pd.allocate_exposed(0, Access::REMOTE).unwrap().to_vec(), []);
    for len in [usize::MAX, isize::MAX as usize, 1 << 60] {
        assert!(pd.allocate(len).is_err());
    }
}

#[test]
fn copies_to_and_from_exposed_memory_touch_exactly_their_range() {
    let exposed = soft0()
        .create_pd()
        .unwrap()
        .allocate_exposed(29, Access::REMOTE)
        .unwrap();
    let (mut model, mut random) = ([0; 29], fastrand::Rng::with_seed(1));
    for start in 0..=29 {
        for end in start..=29 {
            random.fill(&mut model[start..end]);
            let skip = random.usize(..=start);
            exposed
                .slice(skip..)
                .write_at(start - skip, &model[start..end]);
            assert_eq!(exposed.to_vec(), model);
            assert_eq!(exposed.slice(start..end).to_vec(), model[start..end]);
        }
    }
    assert_eq!(
        exposed.atomic_u64(8).load(Relaxed).to_ne_bytes(),
        model[8..16]
    );
}

#[test]
fn a_peer_that_knows_a_local_buffers_key_cannot_use_it() {
    let (mut a, b) = pair();
    let private = b.pd.allocate(4).unwrap();
    let key = RemoteKey(private.local_key().0);
    let guess = RemoteBuffer {
        address: private.as_ptr().addr() as u64,
        len: 4,
        key,
    };
    a.qp.write(0, b"mine", guess).unwrap();
    assert_eq!(
        a.cq.wait(PATIENCE).unwrap().status(),
        WcStatus::REM_ACCESS_ERR
    );
    assert_eq!(private[..], [0; 4]);
}

#[test]
fn memory_becomes_a_slice_only_once_its_key_is_dead() {
    let (mut a, b) = pair();
    let local = b.pd.allocate_from(b"old data").unwrap();
    let exposed = local.into_exposed(Access::REMOTE_WRITE).unwrap();
    let (remote, other) = (exposed.remote(), exposed.slice(..1));
    a.qp.write(0, b"new", remote).unwrap();
    a.complete().unwrap();

    let refused = exposed.into_local().unwrap_err();
    assert_eq!(refused.error.kind(), ErrorKind::Busy);
    drop(other);
    let local = refused.memory.into_exposed().unwrap().into_local().unwrap();
    a.qp.write(0, b"bad", remote).unwrap();
    assert_eq!(
        a.cq.wait(PATIENCE).unwrap().status(),
        WcStatus::REM_ACCESS_ERR
    );
    assert_eq!(&local[..], b"new data");
}

#[test]
fn a_region_is_not_exposed_while_another_part_of_it_is_a_slice() {
    let mut front = soft0().create_pd().unwrap().allocate(16).unwrap();
    let _back = front.split_off(8);
    assert_eq!(
        front.into_exposed(Access::REMOTE).unwrap_err().error.kind(),
        ErrorKind::Busy
    );
}

#[test]
fn a_bound_window_keeps_its_region_exposed_and_alive() {
    let (mut a, mut b) = pair();
    let target = b.pd.allocate_exposed(8, Access::MW_BIND).unwrap();
    let mut window = b.pd.create_window(WindowType::Type2).unwrap();
    let remote =
        b.qp.bind(0, &mut window, &target, Access::REMOTE_WRITE)
            .unwrap();
    b.complete().unwrap();
    let target = target
        .into_local()
        .unwrap_err()
        .memory
        .into_exposed()
        .unwrap();
    a.qp.write(0, b"windowed", remote).unwrap();
    a.complete().unwrap();
    drop(window);
    assert_eq!(&target.into_local().unwrap()[..], b"windowed");
}

#[test]
fn flags_that_change_addressing_or_ordering_are_refused() {
    let pd = soft0().create_pd().unwrap();
    for flag in [
        Access::ZERO_BASED,
        Access::RELAXED_ORDERING,
        Access::ON_DEMAND,
    ] {
        assert_eq!(
            pd.allocate_exposed(8, flag).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    }
}

#[test]
fn addresses_survive_the_trip_as_bytes() {
    let (a, _b) = pair();
    let address = a.qp.address().unwrap();
    assert_eq!(QpAddress::from_bytes(&address.to_bytes()), Some(address));
    assert_eq!(QpAddress::from_bytes(&address.to_bytes()[1..]), None);
    let remote = RemoteBuffer {
        address: 1 << 40,
        len: 2,
        key: RemoteKey(3),
    };
    assert_eq!(RemoteBuffer::from_bytes(&remote.to_bytes()), Some(remote));
    assert_eq!(RemoteBuffer::from_bytes(&remote.to_bytes()[1..]), None);
}
