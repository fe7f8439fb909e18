//! A device instance's life: its engine, its background thread, and what happens at a fork.

mod attributes;
mod context;
mod data_path;
mod manager;

use std::sync::Arc;

use cards::{Card, Model, TransportRules};
use checker::Checker;
use provider::abi::Access;
use provider::cm::CmEvent;
use provider::{Context, CqHandle, Error, Features, MrHandle, PdHandle, QpHandle, Result};
use settings::{Link, Settings};

use self::context::{View, completion_queue};
pub use self::data_path::DataPath;
use crate::address::Address;
use crate::engine::{BackgroundThread, Engine, Extent, Registry, without_signals};
use crate::memory::{Domain, guard};
use crate::os::fork;
use crate::wire::Key;

struct Shared {
    engine: Arc<Engine>,
    registry: Registry,
    generation: u32,
    address: Address,
    link: Link,
    features: Features,
    /// The card that it acts as.
    model: Option<Arc<Model>>,
    checker: Option<Checker>,
}

impl Shared {
    #[inline]
    fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    /// Fails in a forked child, where any of the locks may be held for ever.
    #[inline(always)]
    fn engine(&self) -> Result<&Engine> {
        match self.is_inherited() {
            true => Err(inherited()),
            false => Ok(&self.engine),
        }
    }

    fn registry(&self) -> Result<&Registry> {
        self.engine().map(|_| &self.registry)
    }

    /// Runs `destroy`, unless the object is the parent's.
    fn destroy(&self, destroy: impl FnOnce(&Registry) -> Result<()>) -> Result<()> {
        self.registry().map_or(Ok(()), destroy)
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
    thread: Option<BackgroundThread>,
}

impl Drop for Running {
    fn drop(&mut self) {
        match self.thread.take() {
            Some(thread) if !self.shared.is_inherited() => thread.stop(),
            // The thread does not exist here, and nothing of the parent's may be dropped.
            thread => std::mem::forget((thread, self.shared.clone())),
        }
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
        let mut rules: TransportRules = card.as_ref().map(Into::into).unwrap_or_default();
        rules.is_card |= settings.check.is_on();
        let engine = Arc::new(Engine::new(settings, rules)?);
        // SAFETY: the checker copies only what the device may.
        let copy = |to, from, len| unsafe { guard::copy(to, from, len) }.is_ok();
        let start = || without_signals(|| Checker::start(settings.check, copy));
        let checker = settings.check.is_on().then(start).transpose()?;
        if let Some(checker) = &checker {
            (engine.transport.shared.checker).get_or_init(|| checker.regions());
        }
        let (address, link) = {
            let node = &engine.links.fabric().node;
            (node.own, node.link)
        };
        let model = card.map(|card| Model::new(card, address.host.ip, settings.card_host));
        let mut features = Features::all();
        let shares_memory = matches!(link, Link::Auto | Link::Shm) && !engine.links.is_tapped;
        let is_watched = engine.transport.shared.meter.is_some() || rules.is_card;
        features.set(Features::DIRECT_WITHIN_HOST, shares_memory && !is_watched);
        let shared = Arc::new(Shared {
            engine: engine.clone(),
            registry: Registry::new(engine.clone()),
            generation: fork::generation(),
            address,
            link,
            features,
            model: model.transpose()?,
            checker,
        });
        let thread = Some(BackgroundThread::start(engine)?);
        Ok(Self(Arc::new(Running { shared, thread })))
    }

    /// A view of the device with its own queue of asynchronous events. Handles from one view
    /// work on every other.
    pub fn context(&self) -> Result<Box<dyn Context>> {
        let shared = self.0.shared.clone();
        let events = shared.engine()?.contexts.lock().open()?;
        let async_fd = events.lock().fd();
        let view = Box::new(View {
            shared,
            events: std::mem::ManuallyDrop::new(events),
            async_fd,
            _device: self.clone(),
        });
        // The card is outermost, so that it refuses at the post what the checker would hold.
        let view = match &self.0.shared.checker {
            Some(checker) => checker.wrap(view),
            None => view,
        };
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
        if let Some(thread) = self.0.thread.as_ref().filter(|_| !self.is_inherited()) {
            self.0.shared.checker.iter().for_each(Checker::flush);
            thread.flush();
        }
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
            let change = || self.0.shared.registry()?.reregister(key, domain, &extent);
            match &self.0.shared.model {
                Some(model) => model.reregister(mr, (memory, len), access, change),
                None => change(),
            }?;
            if let Some(checker) = &self.0.shared.checker {
                checker.reregistered(mr, pd, (memory, len), iova, access);
            }
            Ok(())
        }
    }

    /// Makes a queue note the [`clock`](crate::clock) at each later completion.
    ///
    /// # Safety
    /// The queue must be this device's, and must exist.
    pub unsafe fn stamp_completions(&self, cq: CqHandle) -> Result<()> {
        self.0.shared.engine()?;
        // SAFETY: the caller's promise.
        unsafe { completion_queue(cq) }.start_stamping();
        Ok(())
    }

    /// When the completion that was polled last was made, or 0 if the queue notes no times.
    ///
    /// # Safety
    /// As for [`Self::stamp_completions`].
    pub unsafe fn completion_time(&self, cq: CqHandle) -> Result<u64> {
        self.0.shared.engine()?;
        // SAFETY: the caller's promise.
        Ok(unsafe { completion_queue(cq) }.polled_stamp())
    }

    /// How many more requests a queue pair's send queue takes.
    pub fn send_room(&self, qp: QpHandle) -> Result<u32> {
        if let Some(checker) = &self.0.shared.checker {
            return checker.send_room(qp);
        }
        let transport = &self.0.shared.engine()?.transport;
        Ok(transport.named(context::number(qp))?.send_queue.room())
    }

    /// Queues an event on its endpoint's channel.
    ///
    /// # Safety
    /// The endpoints that it names must be this device's, and must exist.
    pub unsafe fn post_cm_event(&self, event: CmEvent) -> Result<()> {
        self.0.shared.engine()?.control.lock().cm.post(event)
    }

    /// What the instance has set up, as labels and text for people.
    pub fn describe(&self) -> Vec<(&'static str, String)> {
        self.0
            .shared
            .engine()
            .map(|engine| engine.links.fabric().describe())
            .unwrap_or_default()
    }
}
