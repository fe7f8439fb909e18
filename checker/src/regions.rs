//! The registered regions: where their keys lead, whether their pages are still there, and what peers write.

use std::backtrace::Backtrace;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use provider::PdHandle;
use provider::abi::{Access, Sge};
use rustc_hash::FxHashMap;
use settings::{Check, Rule};

use crate::buffer::{Buffer, CopyBytes, Piece, Registration, intersection};
use crate::marks::{Marks, pages_of};
use crate::report::report;

/// How many of peers' latest writes are remembered.
const PEER_WRITES: usize = 1024;
/// Each mark may split a mapping in three, and Linux allows a process 65,530 mappings.
const MOST_MARKED: usize = 8192;

/// A WRITE, READ or atomic that the device is about to serve.
pub struct PeerRequest {
    /// The number of the queue pair that serves it.
    pub qp: u32,
    /// Its remote key.
    pub key: u32,
    /// The remote address of what is left of it.
    pub address: u64,
    /// The length of what is left of it.
    pub len: u32,
    /// The right that it needs.
    pub right: Access,
}

/// The regions of one instance. No other lock is taken under its own.
pub struct Regions {
    rules: Check,
    copy: CopyBytes,
    table: Mutex<Table>,
}

struct Table {
    by_key: FxHashMap<u32, Region>,
    /// The regions whose pages have been marked.
    marked: FxHashMap<u32, Marked>,
    marks: Marks,
    /// The ends of the device's own allocations, whose pages never change, by their starts.
    allocations: BTreeMap<usize, usize>,
    peer_writes: VecDeque<Range<usize>>,
    peer_write_count: u64,
}

struct Region {
    pd: PdHandle,
    bytes: Range<usize>,
    iova: u64,
    access: Access,
    registration: Arc<Registration>,
}

struct Marked {
    pages: Range<usize>,
    /// What had lost its mark when a later registration marked it again.
    replaced: Vec<Range<usize>>,
    /// Where it was registered, until a peer's request has been reported.
    stack: Option<Backtrace>,
}

impl Region {
    fn locate(&self, address: u64, len: u32) -> Option<Range<usize>> {
        let offset = address.checked_sub(self.iova)?;
        let start = self.bytes.start.checked_add(offset as usize)?;
        let end = start.checked_add(len as usize)?;
        (end <= self.bytes.end).then_some(start..end)
    }
}

impl Regions {
    pub(crate) fn new(rules: Check, copy: CopyBytes) -> Self {
        let table = Mutex::new(Table {
            by_key: FxHashMap::default(),
            marked: FxHashMap::default(),
            marks: Marks::new(),
            allocations: BTreeMap::new(),
            peer_writes: VecDeque::new(),
            peer_write_count: 0,
        });
        Self { rules, copy, table }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn allocated(&self, start: usize, len: usize) {
        self.table().allocations.insert(start, start + len);
    }

    pub(crate) fn freed(&self, start: usize) {
        self.table().allocations.remove(&start);
    }

    pub(crate) fn add(
        &self,
        key: u32,
        pd: PdHandle,
        (memory, len): (*mut u8, usize),
        iova: u64,
        access: Access,
    ) {
        let (start, mut table) = (memory.expose_provenance(), self.table());
        let bytes = start..start.saturating_add(len);
        table.marked.remove(&key);
        // A card that pages on demand follows the addresses too.
        if self.rules.has(Rule::Pages) && !access.contains(Access::ON_DEMAND) {
            table.mark(key, &bytes);
        }
        let earlier = table.by_key.remove(&key).map(|region| region.registration);
        let registration = earlier.unwrap_or_else(|| {
            let is_live = AtomicBool::new(true);
            Arc::new(Registration { key, is_live })
        });
        let is_zero_based = access.contains(Access::ZERO_BASED);
        let region = Region {
            pd,
            bytes,
            iova: if is_zero_based { 0 } else { iova },
            access,
            registration,
        };
        table.by_key.insert(key, region);
    }

    pub(crate) fn remove(&self, key: u32) {
        let mut table = self.table();
        table.marked.remove(&key);
        if let Some(region) = table.by_key.remove(&key) {
            region.registration.is_live.store(false, Relaxed);
        }
    }

    /// The bytes that `list` names, if there are any and a request of `pd` that `needs` a right may use them.
    pub(crate) fn resolve(&self, pd: PdHandle, list: &[Sge], needs: Access) -> Option<Buffer> {
        let table = self.table();
        let pieces = list.iter().filter(|sge| sge.length > 0).map(|sge| {
            let region = table.by_key.get(&sge.lkey)?;
            (region.pd == pd && region.access.contains(needs)).then_some(Piece {
                bytes: region.locate(sge.addr, sge.length)?,
                registration: region.registration.clone(),
            })
        });
        Buffer::new(pieces.collect::<Option<_>>()?, self.copy)
    }

    /// The first part of `piece` whose pages are not those that were registered.
    pub(crate) fn replaced(&self, piece: &Piece) -> Option<Range<usize>> {
        (self.table()).replaced(piece.registration.key, &piece.bytes, self.copy)
    }

    pub(crate) fn peer_write_count(&self) -> u64 {
        self.table().peer_write_count
    }

    /// Whether a peer may have written the byte at `address` since there had been `count` writes.
    pub(crate) fn peer_wrote(&self, address: usize, count: u64) -> bool {
        let table = self.table();
        let since = (table.peer_write_count - count) as usize;
        let mut writes = table.peer_writes.iter().rev().take(since);
        since > PEER_WRITES || writes.any(|bytes| bytes.contains(&address))
    }

    /// Notes a peer's request, and reports it if it reaches pages that were not registered.
    #[cold]
    pub fn serve(&self, request: &PeerRequest) {
        let &PeerRequest {
            qp,
            key,
            len,
            right,
            ..
        } = request;
        let mut table = self.table();
        let region = table.by_key.get(&key);
        let located = region.and_then(|region| region.locate(request.address, len));
        if right != Access::REMOTE_READ {
            // Any other key is a window's, which most often has its region's addresses.
            let start = request.address as usize;
            let bytes = (located.clone()).unwrap_or(start..start.saturating_add(len as usize));
            table.peer_write_count += 1;
            table.peer_writes.push_back(bytes);
            if table.peer_writes.len() > PEER_WRITES {
                table.peer_writes.pop_front();
            }
        }
        let Some(bytes) = located.and_then(|bytes| table.replaced(key, &bytes, self.copy)) else {
            return;
        };
        // The device asks for each packet.
        let Some(stack) = table.marked.get_mut(&key).and_then(|it| it.stack.take()) else {
            return;
        };
        drop(table);
        let verb = match right {
            Access::REMOTE_READ => "RDMA_READ",
            Access::REMOTE_WRITE => "RDMA_WRITE",
            _ => "atomic",
        };
        let (count, start) = (bytes.len(), bytes.start);
        let what = format_args!(
            "QP {qp:#x}, the peer's {verb} with rkey {key:#x}: the pages of {count} bytes at \
             {start:#x} were unmapped or replaced after their region was registered"
        );
        report(Rule::Pages, what, "registered", &stack);
    }
}

impl Table {
    fn mark(&mut self, key: u32, bytes: &Range<usize>) {
        let allocation = self.allocations.range(..=bytes.start).next_back();
        if bytes.is_empty()
            || allocation.is_some_and(|(_, &end)| bytes.end <= end)
            || self.marked.len() >= MOST_MARKED
        {
            return;
        }
        // The new mark would make an older region of these addresses look sound.
        let pages = pages_of(bytes);
        for older in self.marked.values_mut() {
            if let Some(both) = intersection(&older.pages, &pages) {
                older.replaced.extend(self.marks.unmarked(&both));
            }
        }
        if self.marks.mark(&pages) {
            let marked = Marked {
                pages,
                replaced: Vec::new(),
                stack: Some(Backtrace::force_capture()),
            };
            self.marked.insert(key, marked);
        }
    }

    fn replaced(
        &mut self,
        key: u32,
        bytes: &Range<usize>,
        copy: CopyBytes,
    ) -> Option<Range<usize>> {
        let marked = self.marked.get(&key)?;
        let bytes = &intersection(bytes, &marked.pages)?;
        let mut known = marked.replaced.iter();
        known.find_map(|it| intersection(it, bytes)).or_else(|| {
            // A new page that nothing has touched takes its fault now.
            let first = std::ptr::with_exposed_provenance(bytes.start);
            // SAFETY: the device is about to touch this byte in the same way.
            unsafe { copy(&mut 0, first, 1) };
            self.marks.unmarked(bytes).into_iter().next()
        })
    }
}
