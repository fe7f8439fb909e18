//! Memory windows of both types, and invalidation.

use verbs::WindowType::{Type1, Type2};
use verbs::{
    Access, Buffer, Capability, Exposed, PathOptions, RemoteBuffer, Request, WcOpcode, WcStatus,
    Window, WindowType,
};

use crate::rig::*;
use crate::subject::{Model, lacks, model};

/// A pair whose B has bound a window over bytes 8 to 24 of a region that has no remote right.
struct Bound {
    window: Window,
    remote: RemoteBuffer,
    region: Buffer<Exposed>,
    a: Side,
    b: Side,
}

impl Bound {
    fn new(window_type: WindowType, access: Access) -> Self {
        let (a, mut b) = pair();
        let region = b.exposed(32, Access::MW_BIND);
        let mut window = b.pd.create_window(window_type).unwrap();
        let remote =
            b.qp.bind(1, &mut window, &region.slice(8..24), access)
                .unwrap();
        assert_eq!(b.succeeds(1).opcode(), WcOpcode::BIND_MW);
        Self {
            window,
            remote,
            region,
            a,
            b,
        }
    }

    /// As [`Self::new`], with every right, after a WRITE through the window.
    fn used(window_type: WindowType) -> Self {
        let mut this = Self::new(window_type, Access::REMOTE);
        assert_eq!(this.write(this.remote), WcStatus::SUCCESS);
        this.region.write_at(0, &[0; 32]);
        this
    }

    fn write(&mut self, target: RemoteBuffer) -> WcStatus {
        self.a.qp.write(2, b"through!", target).unwrap();
        self.a.next().status()
    }

    #[track_caller]
    fn assert_denies(mut self, target: RemoteBuffer) {
        let before = self.region.to_vec();
        assert_eq!(self.write(target), WcStatus::REM_ACCESS_ERR);
        assert_eq!(self.region.to_vec(), before);
    }
}

fn bind_error() -> WcStatus {
    match model() {
        Model::Rxe => WcStatus::WR_FLUSH_ERR,
        _ => WcStatus::MW_BIND_ERR,
    }
}

/// The types of window, if the device has them.
fn types() -> &'static [WindowType] {
    match lacks(Capability::WindowType1) & lacks(Capability::WindowType2) {
        true => &[],
        false => &[Type1, Type2],
    }
}

#[test]
fn a_window_serves_writes_reads_and_atomics() {
    for &window_type in types() {
        let Bound {
            window: _window,
            remote,
            region,
            mut a,
            b: _b,
        } = Bound::new(window_type, Access::REMOTE);
        a.qp.write(1, b"through!", remote).unwrap();
        a.qp.post(Request::fetch_add(a.buffer(8), remote.slice(8..), u64::MAX).id(2))
            .unwrap();
        a.qp.read(3, a.sink(16), remote).unwrap();
        a.succeeds(1);
        a.succeeds(2);
        let inside = [*b"through!", [0xff; 8]].concat();
        assert_eq!(a.succeeds(3).into_exposed().unwrap().to_vec(), inside);
        assert_eq!(region.to_vec(), [&[0; 8], &inside[..], &[0; 8]].concat());
    }
}

#[test]
fn a_window_has_its_own_bounds() {
    for &window_type in types() {
        for offset in [-1, 9] {
            let mut bound = Bound::used(window_type);
            let address = bound.remote.address.wrapping_add_signed(offset);
            let outside = RemoteBuffer {
                address,
                ..bound.remote
            };
            // SoftRoCE checks only the bounds of the region.
            match model() {
                Model::Rxe => assert_eq!(bound.write(outside), WcStatus::SUCCESS),
                _ => bound.assert_denies(outside),
            }
        }
    }
}

#[test]
fn a_window_has_its_own_rights() {
    for &window_type in types() {
        let bound = Bound::new(window_type, Access::REMOTE_READ);
        let remote = bound.remote;
        bound.assert_denies(remote);
    }
}

#[test]
fn a_window_gives_its_regions_key_no_right() {
    for &window_type in types() {
        let bound = Bound::used(window_type);
        let by_region = bound.region.slice(8..).remote();
        bound.assert_denies(by_region);
    }
}

#[test]
fn dropping_a_window_revokes_its_key() {
    for &window_type in types() {
        let mut bound = Bound::used(window_type);
        bound.window = bound.b.pd.create_window(window_type).unwrap();
        let remote = bound.remote;
        bound.assert_denies(remote);
    }
}

#[test]
fn a_region_needs_the_right_to_have_windows() {
    for &window_type in types() {
        let (_a, mut b) = pair();
        let region = b.exposed(8, Access::REMOTE);
        let mut window = b.pd.create_window(window_type).unwrap();
        b.qp.bind(1, &mut window, &region, Access::REMOTE_READ)
            .unwrap();
        b.ends(1, bind_error());
    }
}

#[test]
fn a_send_may_carry_the_key_of_the_bind_before_it() {
    for &window_type in types() {
        let (mut a, b) = pair();
        let region = b.exposed(8, Access::MW_BIND);
        let mut window = b.pd.create_window(window_type).unwrap();
        a.post_receives([1], RemoteBuffer::BYTES);
        let remote =
            b.qp.bind(2, &mut window, &region, Access::REMOTE_WRITE)
                .unwrap();
        b.qp.send(3, &remote.to_bytes()).unwrap();
        let told = RemoteBuffer::from_bytes(&a.receives(1)).unwrap();
        a.qp.write(4, b"through!", told).unwrap();
        a.succeeds(4);
        assert_eq!(region.to_vec(), b"through!");
    }
}

#[test]
fn type_1_serves_its_whole_domain_and_type_2_only_the_queue_pair_that_bound_it() {
    for (&window_type, status) in types()
        .iter()
        .zip([WcStatus::SUCCESS, WcStatus::REM_ACCESS_ERR])
    {
        let bound = Bound::used(window_type);
        let [mut a, mut b] =
            [&bound.a, &bound.b].map(|side| Side::new(&side.pd, |options| options));
        connect(&mut a, &mut b, &PathOptions::new());
        a.qp.write(1, b"sideways", bound.remote).unwrap();
        a.ends(1, status);
    }
}

#[test]
fn binding_type_1_again_revokes_its_old_key() {
    if lacks(Capability::WindowType1) {
        return;
    }
    for len in [8, 0] {
        let mut bound = Bound::used(Type1);
        let (old, front) = (bound.remote, bound.region.slice(..len));
        let new = bound
            .b
            .qp
            .bind(3, &mut bound.window, &front, Access::REMOTE_WRITE)
            .unwrap();
        bound.b.succeeds(3);
        assert_ne!(new.key, old.key);
        if len > 0 {
            assert_eq!(bound.write(new), WcStatus::SUCCESS);
        }
        bound.assert_denies(old);
    }
}

#[test]
fn type_2_cannot_be_bound_twice() {
    if lacks(Capability::WindowType2) {
        return;
    }
    let mut bound = Bound::used(Type2);
    bound
        .b
        .qp
        .bind(3, &mut bound.window, &bound.region, Access::REMOTE_WRITE)
        .unwrap();
    bound.b.ends(3, bind_error());
}

#[test]
fn type_2_is_invalidated_by_its_owner_and_can_then_be_bound_again() {
    if lacks(Capability::WindowType2) {
        return;
    }
    let mut bound = Bound::used(Type2);
    let old = bound.remote;
    bound.b.qp.post(Request::invalidate(old.key).id(3)).unwrap();
    assert_eq!(bound.b.succeeds(3).opcode(), WcOpcode::LOCAL_INV);
    let new = bound
        .b
        .qp
        .bind(4, &mut bound.window, &bound.region, Access::REMOTE_WRITE)
        .unwrap();
    bound.b.succeeds(4);
    assert_eq!(bound.write(new), WcStatus::SUCCESS);
    bound.assert_denies(old);
}

#[test]
fn type_2_is_invalidated_by_a_peers_send() {
    if lacks(Capability::WindowType2) {
        return;
    }
    for len in [4, 50_000] {
        let mut bound = Bound::used(Type2);
        let remote = bound.remote;
        bound.b.post_receives([3], len);
        let send = Request::send(bound.a.holding(&pattern(1, len)));
        bound.a.qp.post(send.invalidating(remote.key)).unwrap();
        let received = bound.b.succeeds(3);
        assert_eq!(
            (received.invalidated(), received.immediate()),
            (Some(remote.key), None)
        );
        assert_bytes(&received.into_buffer().unwrap(), &pattern(1, len));
        bound.a.succeeds(0);
        bound.assert_denies(remote);
    }
}

#[test]
fn only_a_type_2_window_can_be_invalidated() {
    if lacks(Capability::WindowType1) {
        return;
    }
    let mut bound = Bound::used(Type1);
    bound
        .b
        .qp
        .post(Request::invalidate(bound.remote.key))
        .unwrap();
    assert!(!bound.b.next().is_ok());
}
