//! The registrations that are kept for later messages from the same memory.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use verbs::Access;

use super::monitor::Monitor;
use super::pinned::Pinned;

/// So few are searched in far less time than a message that needs one takes.
const MOST_KEPT: usize = 256;
/// The buffers whose misses are counted.
const MOST_COUNTED: usize = 4096;

/// Some memory, and what a device may do to it.
#[derive(Clone)]
pub struct Rights {
    pub device: usize,
    pub bytes: Range<usize>,
    pub access: Access,
}

impl Rights {
    fn spans(&self, other: &Self) -> bool {
        self.device == other.device
            && self.bytes.start <= other.bytes.start
            && other.bytes.end <= self.bytes.end
    }
}

/// What to do about a buffer.
pub enum Advice {
    Use(Arc<Pinned>),
    /// Register it with these rights, and [keep](Kept::insert) that.
    Keep(Rights),
    /// Keep nothing.
    Pass,
}

pub struct Kept {
    /// `None` until a buffer is worth watching, and then `Some(None)` if there can be no monitor.
    monitor: Option<Option<Arc<Monitor>>>,
    /// The monitor's changes that have been applied.
    seen: usize,
    /// The one used last is last. A transfer shares the one that it uses, and may outlive its entry.
    entries: Vec<(Rights, Arc<Pinned>)>,
    most_bytes: usize,
    /// By address, how often a buffer has found no entry since it last found one.
    misses: FxHashMap<usize, u32>,
    /// The miss at which a buffer is first kept.
    first_kept: u32,
}

impl Kept {
    /// Unless it `is_eager`, a buffer is kept only once it comes again, since watching it costs more
    /// than a registration does.
    pub fn new(most_bytes: usize, is_eager: bool) -> Self {
        Self {
            monitor: None,
            seen: 0,
            entries: Vec::new(),
            most_bytes,
            misses: FxHashMap::default(),
            first_kept: if is_eager { 1 } else { 2 },
        }
    }

    pub fn look_up(&mut self, mut wanted: Rights) -> Advice {
        if !self.entries.is_empty() && !self.forget_changed() {
            return Advice::Pass;
        }
        if self.misses.len() >= MOST_COUNTED {
            self.misses.clear();
        }
        let misses = self.misses.entry(wanted.bytes.start).or_default();
        let serves =
            |(kept, _): &(Rights, _)| kept.spans(&wanted) && kept.access.contains(wanted.access);
        if let Some(index) = self.entries.iter().rposition(serves) {
            *misses = 0;
            self.entries[index..].rotate_left(1);
            return Advice::Use(Arc::clone(&self.entries[self.entries.len() - 1].1));
        }
        // Memory that cannot be watched, or is new each time, is tried ever more seldom.
        *misses = misses.wrapping_add(1);
        let is_due = *misses >= self.first_kept && misses.is_power_of_two();
        if !(is_due && wanted.bytes.len() <= self.most_bytes && self.watch(&wanted)) {
            return Advice::Pass;
        }
        // Without this right a kernel may pin the shared page of zeros, which the first store replaces.
        wanted.access |= Access::LOCAL_WRITE;
        let spanned = wanted.clone();
        for (kept, _) in self.entries.extract_if(.., |(kept, _)| spanned.spans(kept)) {
            wanted.access |= kept.access;
        }
        Advice::Keep(wanted)
    }

    pub fn insert(&mut self, rights: Rights, pinned: Pinned) -> Arc<Pinned> {
        let pinned = Arc::new(pinned);
        self.entries.push((rights, Arc::clone(&pinned)));
        let mut bytes: usize = self.entries.iter().map(|(it, _)| it.bytes.len()).sum();
        while self.entries.len() > MOST_KEPT || bytes > self.most_bytes {
            bytes -= self.entries.remove(0).0.bytes.len();
        }
        pinned
    }

    /// Unpins the oldest that no transfer uses, and says whether there was one.
    pub fn give_way(&mut self) -> bool {
        let is_idle = |(_, pinned): &(_, Arc<Pinned>)| Arc::strong_count(pinned) == 1;
        let oldest = self.entries.iter().position(is_idle);
        oldest.map(|index| self.entries.remove(index)).is_some()
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    fn watch(&mut self, wanted: &Rights) -> bool {
        let refused = |error: &_| log::info!("no registration will be kept: {error}");
        let start = || Monitor::get().inspect_err(refused).ok();
        let Some(monitor) = self.monitor.get_or_insert_with(start).clone() else {
            return false;
        };
        self.forget_changed();
        monitor.watch(wanted.bytes.clone())
    }

    /// Drops the entries whose pages have changed, and says whether the others are known to be good.
    fn forget_changed(&mut self) -> bool {
        let Some(Some(monitor)) = &self.monitor else {
            return false;
        };
        let is_settled = monitor.is_settled();
        monitor.changes_since(&mut self.seen, |changed| {
            let is_apart =
                |bytes: &Range<usize>| bytes.end <= changed.start || changed.end <= bytes.start;
            self.entries.retain(|(kept, _)| is_apart(&kept.bytes));
        });
        is_settled
    }
}
