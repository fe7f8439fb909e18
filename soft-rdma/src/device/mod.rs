//! A device instance's life: its lock, its background thread, and what happens at a fork.

mod attributes;
mod context;
mod data_path;
mod manager;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use cards::{Card, Model};
use provider::abi::Access;
use provider::cm::CmEvent;
use provider::{Context, Error, Features, MrHandle, PdHandle, QpHandle, Result};
use settings::{Link, Settings};

use self::context::View;
pub use self::data_path::DataPath;
use crate::address::Address;
use crate::engine::service::{self, Signals};
use crate::engine::{Engine, Extent};
use crate::memory::Domain;
use crate::os::{Doing, EventQueue, Guard, Lock, fork};
use crate::wire::Key;

/// How long a device that is closing waits for its last packets to leave.
const LINGER: Duration = Duration::from_secs(1);

struct Shared {
    engine: Lock<Engine>,
    generation: u32,
    address: Address,
    link: Link,
    features: Features,
    /// The card that it acts as.
    model: Option<Arc<Model>>,
    signals: Arc<Signals>,
    stop: AtomicBool,
    contexts_made: AtomicUsize,
}

impl Shared {
    #[inline]
    fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    #[inline(always)]
    fn lock(&self) -> Result<Guard<'_, Engine>> {
        if self.is_inherited() {
            return Err(inherited());
        }
        Ok(self.engine.lock())
    }

    /// Runs `destroy`, unless the object is the parent's.
    fn destroy(&self, destroy: impl FnOnce(&mut Engine) -> Result<()>) -> Result<()> {
        self.lock()
            .map_or(Ok(()), |mut engine| destroy(&mut engine))
    }

    fn flush(&self) {
        let start = Instant::now();
        // At exit, the lock may be held by the very thread that a signal has interrupted.
        while !self.is_inherited()
            && self
                .engine
                .lock_within(LINGER)
                .is_some_and(|mut engine| !engine.flush())
            && start.elapsed() < LINGER
        {
            std::thread::yield_now();
        }
    }
}

#[cold]
fn inherited() -> Error {
    Error::new(
        libc::EBADF,
        "soft0 was opened before a fork, and only the parent can use it; open it again",
    )
}

/// Stops the background thread when it is dropped.
struct Running {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Running {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if self.shared.is_inherited() {
            // The thread does not exist here, and its share keeps the engine from being dropped.
            return std::mem::forget(thread);
        }
        self.shared.flush();
        self.shared.stop.store(true, Relaxed);
        self.shared.signals.bell.ring();
        // A panic there has been printed already.
        let _ = thread.map(JoinHandle::join);
    }
}

/// One instance of the device: its address, queue pairs, keys and background thread. Clones
/// share it, and it stops when the last clone and context are gone.
#[derive(Clone)]
pub struct Device(Arc<Running>);

impl Device {
    /// Starts an instance. A process may have several, each with its own settings.
    pub fn open(settings: &Settings) -> Result<Self> {
        let card = settings.card.as_deref().map(Card::load).transpose();
        let card = card.map_err(|error| Error::invalid(error.to_string()))?;
        let signals = Arc::new(Signals::new()?);
        let mut engine = Engine::new(settings, signals.clone())?;
        engine.transport.shared.rules = card.as_ref().map(Into::into).unwrap_or_default();
        let ip = engine.fabric.station.own.host.ip;
        let model = card.map(|card| Model::new(card, ip, settings.card_host));
        let mut features = Features::all();
        let shares_memory = matches!(settings.link, Link::Auto | Link::Shm);
        features.set(
            Features::DIRECT_WITHIN_HOST,
            shares_memory && engine.fabric.tap.is_none(),
        );
        let shared = Arc::new(Shared {
            features,
            model: model.transpose()?,
            address: engine.fabric.station.own,
            link: settings.link,
            engine: Lock::new(engine),
            generation: fork::generation(),
            signals,
            stop: false.into(),
            contexts_made: 0.into(),
        });
        let served = shared.clone();
        let thread = service::without_signals(|| {
            std::thread::Builder::new()
                .name(crate::NAME.into())
                .spawn(move || {
                    let _ignored = runtime::sanitizer::ignore();
                    service::prepare_thread();
                    service::run(&served.engine, &served.stop);
                })
        });
        Ok(Self(Arc::new(Running {
            shared,
            thread: Some(thread.doing("start soft0's background thread")?),
        })))
    }

    /// A view of the device with its own queue of asynchronous events. Handles from one view
    /// work on every other.
    pub fn context(&self) -> Result<Box<dyn Context>> {
        let shared = self.0.shared.clone();
        let (index, events) = (
            shared.contexts_made.fetch_add(1, Relaxed),
            EventQueue::new()?,
        );
        let async_fd = events.fd();
        shared.lock()?.contexts.insert(index, events);
        let view = Box::new(View {
            shared,
            index,
            async_fd,
            _device: self.clone(),
        });
        Ok(match &self.0.shared.model {
            Some(model) => model.wrap(view),
            None => view,
        })
    }

    /// Whether a card model applies.
    pub fn acts_as_card(&self) -> bool {
        self.0.shared.model.is_some()
    }

    /// Whether the device was opened before a `fork` of which this process is the child. Every
    /// call on such a device fails, and destroying its objects does nothing.
    pub fn is_inherited(&self) -> bool {
        self.0.shared.is_inherited()
    }

    /// Sends the acknowledgements and packets that are held back. For a process that is about to
    /// exit without closing the device.
    pub fn flush(&self) {
        self.0.shared.flush();
    }

    /// Changes a region and keeps its keys. The caller updates its own copy of the region's fields.
    ///
    /// # Safety
    /// As for [`Context::reg_mr`].
    pub unsafe fn reregister(
        &self,
        mr: MrHandle,
        pd: PdHandle,
        memory: *mut u8,
        len: usize,
        iova: u64,
        access: Access,
    ) -> Result<()> {
        let extent = Extent::new(memory, len, iova, access)?;
        // SAFETY: the caller's promises.
        unsafe {
            let (key, domain) = (Key((*mr.0).handle), Domain(pd.index() as u32));
            let change = || self.0.shared.lock()?.reregister(key, domain, &extent);
            match &self.0.shared.model {
                Some(model) => model.reregister(mr, (memory, len), access, change),
                None => change(),
            }
        }
    }

    /// How many more requests a queue pair's send queue takes.
    pub fn send_room(&self, qp: QpHandle) -> Result<u32> {
        self.0
            .shared
            .lock()?
            .transport
            .send_room(context::number(qp))
    }

    /// Queues an event on its endpoint's channel.
    ///
    /// # Safety
    /// The endpoints that it names must be this device's, and must exist.
    pub unsafe fn post_cm_event(&self, event: CmEvent) -> Result<()> {
        self.0.shared.lock()?.cm.post(event)
    }

    /// What the instance has set up, as labels and text for people.
    pub fn describe(&self) -> Vec<(&'static str, String)> {
        self.0
            .shared
            .lock()
            .map(|engine| engine.fabric.describe())
            .unwrap_or_default()
    }
}
