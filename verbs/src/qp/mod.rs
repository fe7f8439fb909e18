//! Queue pairs.

mod connect;
mod core;
mod inline;
mod options;
mod post;
pub(crate) mod raw_target;
mod rules;
mod target;

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use provider::abi::QpType;

pub(crate) use self::core::QpCore;
pub use options::{Connected, QpOptions, Rc, Service, Uc, Ud};
pub use raw_target::PostOptions;
pub use target::{Posted, Target};

use crate::address::Origin;
use crate::{
    Capability, Completion, Locality, PathProperties, ProtectionDomain, QpAttr, QpAttrMask, QpCap,
    QpNumber, QpState, Result,
};

/// Names a queue pair in an [`AsyncEvent`](crate::AsyncEvent). It is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QpId(pub(crate) u64);

/// A send queue and a receive queue. Any number of threads may post to it.
///
/// Dropping it stops the device first, and then drops the memory of its outstanding requests.
///
/// ```
/// use verbs::{Device, QpOptions, QpState, Rc};
///
/// let device = Device::open("soft0")?;
/// let (pd, cq) = (device.create_pd()?, device.create_cq(64)?);
/// let options = QpOptions::new(&cq).send_depth(16).recv_depth(16);
/// let (a, b) = (pd.create_qp::<Rc>(&options)?, pd.create_qp::<Rc>(&options)?);
/// a.connect(&b.address()?)?;
/// b.connect(&a.address()?)?;
/// assert_eq!(a.state()?, QpState::RTS);
/// # Ok::<(), verbs::Error>(())
/// ```
pub struct QueuePair<T = Rc> {
    pub(crate) core: Arc<QpCore>,
    rules: rules::Rules,
    origin: Origin,
    /// Its first packet's sequence number.
    psn: u32,
    qkey: u32,
    service: PhantomData<T>,
}

impl ProtectionDomain {
    /// Makes a queue pair that takes receives at once. One of type [`Ud`] is also ready to send.
    pub fn create_qp<T: Service>(&self, options: &QpOptions) -> Result<QueuePair<T>> {
        let (device, what) = (self.device(), "create a queue pair");
        let call = match T::TYPE {
            QpType::UC => device.call_needing(what, Capability::Uc)?,
            QpType::UD => device.call_needing(what, Capability::Ud)?,
            _ => device.call(what),
        };
        let origin = Origin {
            port: options.port.unwrap_or(device.default_port()),
            gid_index: options.gid_index,
        };
        let qp = QueuePair {
            rules: rules::Rules::new::<T>(device, origin.port)?,
            core: QpCore::new(call, self, T::TYPE, options)?,
            origin,
            psn: fastrand::u32(..1 << 24),
            qkey: options.qkey,
            service: PhantomData,
        };
        qp.start(
            options
                .pkey_index
                .or(device.defaults().pkey_index)
                .unwrap_or(0),
        )?;
        Ok(qp)
    }
}

impl<T> QueuePair<T> {
    /// Its protection domain.
    #[inline]
    pub fn pd(&self) -> &ProtectionDomain {
        &self.core.pd
    }

    /// Its name in asynchronous events.
    pub fn id(&self) -> QpId {
        QpId(self.core.id)
    }

    /// Its number, by which peers and completions name it.
    #[inline]
    pub fn number(&self) -> QpNumber {
        self.core.number
    }

    /// The sizes that the device gave it.
    #[inline]
    pub fn capacity(&self) -> QpCap {
        self.core.capacity
    }

    /// All its attributes.
    pub fn query(&self) -> Result<QpAttr> {
        self.core.query()
    }

    /// Its state.
    pub fn state(&self) -> Result<QpState> {
        Ok(self.query()?.qp_state)
    }

    /// What to expect of requests to the peer that it is connected to.
    pub fn path_properties(&self) -> Result<PathProperties> {
        let (device, call) = (
            self.pd().device(),
            self.pd().call("describe a queue pair's path"),
        );
        if matches!(self.state()?, QpState::RESET | QpState::INIT) {
            return Err(crate::ledger::Fault::Early.error(call));
        }
        let peer = match self.core.is_within_host() {
            true => Locality::SameHost,
            false => Locality::OtherHost,
        };
        Ok(device.path_properties(peer))
    }

    /// Sets the attributes that `mask` names, as `ibv_modify_qp` does. A move to RESET is refused
    /// while a completion is due, since the request's memory would be stranded. The memory of
    /// unsignalled requests returns as flushed, before the first completion after the RESET.
    pub fn modify(&self, attributes: &QpAttr, mask: QpAttrMask) -> Result<()> {
        self.core.modify(attributes, mask)
    }

    /// Moves it to ERR, which flushes its outstanding requests.
    pub fn set_error(&self) -> Result<()> {
        self.core.set_error()
    }

    /// Destroys it, and returns the requests whose completions have not been polled, as flushed:
    /// those of the send queue, then the receives, each oldest first. If the device refuses, their
    /// memory is leaked.
    pub fn destroy(self) -> Result<Vec<Completion>> {
        let this = ManuallyDrop::new(self);
        // SAFETY: `this` is never used or dropped, and its other fields own nothing.
        finish(&unsafe { std::ptr::read(&this.core) })
    }
}

fn finish(core: &Arc<QpCore>) -> Result<Vec<Completion>> {
    core.close()?;
    let flush = |(queue, _): (&Arc<_>, _)| Completion::flush(core.pd.device(), queue);
    Ok(core.queues().into_iter().flat_map(flush).collect())
}

impl<T> Drop for QueuePair<T> {
    fn drop(&mut self) {
        if let Err(error) = finish(&self.core) {
            log::warn!("{error}; leaking it and its memory");
        }
    }
}

impl<T> fmt::Debug for QueuePair<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "QueuePair({} on {})",
            self.number(),
            self.pd().device().name()
        )
    }
}
