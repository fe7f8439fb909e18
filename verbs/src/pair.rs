//! Connected pairs in one process, for tests and first steps.

use std::time::Duration;
use std::{panic, thread};

use provider::abi::QpType;

use crate::cm::{Connection, Listener, Options};
use crate::{
    Capability, Completion, CompletionQueue, Connected, Device, ProtectionDomain, QpOptions,
    QueuePair, Rc, Result, Service,
};

const PATIENCE: Duration = Duration::from_secs(60);
const CQ_ENTRIES: u32 = 4096;

/// A queue pair with a protection domain and a completion queue of its own.
#[derive(Debug)]
pub struct Peer<T = Rc> {
    /// The queue pair.
    pub qp: QueuePair<T>,
    /// Where both of its queues complete; it holds 4096 completions.
    pub cq: CompletionQueue,
    /// Where its memory comes from.
    pub pd: ProtectionDomain,
    /// On iWARP, the connection. Keep it as long as the queue pair.
    connection: Option<Connection>,
}

impl<T: Service> Peer<T> {
    /// Makes one that is not connected. `options` may be just [`QpOptions::new`].
    pub fn new(
        device: &Device,
        options: impl FnOnce(&CompletionQueue) -> QpOptions,
    ) -> Result<Self> {
        let (pd, cq) = (device.create_pd()?, device.create_cq(CQ_ENTRIES)?);
        let qp = pd.create_qp(&options(&cq))?;
        Ok(Self {
            qp,
            cq,
            pd,
            connection: None,
        })
    }

    /// Waits up to a minute for the next completion. A request that failed is an error.
    pub fn complete(&mut self) -> Result<Completion> {
        Ok(self.cq.wait(PATIENCE)?.into_result()?)
    }
}

/// Two connected peers on the default device. Any number of tests may each have their own at once.
/// On iWARP the first must send first.
pub fn pair() -> Result<(Peer, Peer)> {
    pair_on(&Device::open_default()?)
}

/// As [`pair`], on `device`.
pub fn pair_on(device: &Device) -> Result<(Peer, Peer)> {
    pair_between(device, device, QpOptions::new)
}

/// As [`pair`], with one peer on each device, and with queue pairs made by `options`.
pub fn pair_between<T: Connected>(
    first: &Device,
    second: &Device,
    mut options: impl FnMut(&CompletionQueue) -> QpOptions,
) -> Result<(Peer<T>, Peer<T>)> {
    let (mut a, mut b) = (
        Peer::<T>::new(first, &mut options)?,
        Peer::new(second, options)?,
    );
    if first.supports(Capability::ManualConnect) || T::TYPE != QpType::RC {
        a.qp.connect(&b.qp.address()?)?;
        b.qp.connect(&a.qp.address()?)?;
        return Ok((a, b));
    }
    let listener = Listener::bind(second, (second.ip_address()?, 0))?;
    let (address, options) = (listener.local_addr(), Options::new());
    let (active, passive) = (as_rc(&a.qp), as_rc(&b.qp));
    let (active, passive) = thread::scope(|threads| {
        let accepting = threads.spawn(|| listener.next(PATIENCE)?.accept(passive, &options));
        let connected = Connection::connect(active, address, &options);
        (
            connected,
            accepting
                .join()
                .unwrap_or_else(|cause| panic::resume_unwind(cause)),
        )
    });
    (a.connection, b.connection) = (Some(active?), Some(passive?));
    Ok((a, b))
}

fn as_rc<T: Service>(qp: &QueuePair<T>) -> &QueuePair<Rc> {
    (qp as &dyn std::any::Any)
        .downcast_ref()
        .expect("the type was checked")
}
