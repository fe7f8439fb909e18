//! The safe API on `soft0`: its guarantees of ownership, and what it adds to the verbs. The verbs
//! themselves are tested on every device by the conformance suite.

mod allocation;
#[cfg(feature = "tokio")]
mod asynchronous;
mod checker;
mod compile_fail;
mod connecting;
mod drop_order;
mod memory;
mod pools;
mod posting;
mod scopes;
mod servers;
mod sleeping_target;

use std::time::Duration;

use verbs::{Completion, Device, PathOptions, Peer, QpOptions, Settings};

const PATIENCE: Duration = Duration::from_secs(60);

fn soft0() -> Device {
    Device::with_settings(&Settings::default().with_device("soft0".into())).unwrap()
}

fn pair() -> (Peer, Peer) {
    verbs::pair_on(&soft0()).unwrap()
}

fn pair_with(options: impl Fn(QpOptions) -> QpOptions) -> (Peer, Peer) {
    let device = soft0();
    verbs::pair_between(&device, &device, |cq| options(QpOptions::new(cq))).unwrap()
}

/// A pair that gives up on a vanished peer in milliseconds, not seconds.
fn impatient_pair() -> (Peer, Peer) {
    let (device, path) = (soft0(), PathOptions::new().timeout(10));
    let [a, b] = [(); 2].map(|()| Peer::new(&device, QpOptions::new).unwrap());
    for (own, other) in [(&a, &b), (&b, &a)] {
        own.qp
            .connect_with(&other.qp.address().unwrap(), &path)
            .unwrap();
    }
    (a, b)
}

/// The selected bytes of a completion's one local buffer.
fn bytes(completion: Completion) -> Vec<u8> {
    completion.into_buffer().unwrap().to_vec()
}
