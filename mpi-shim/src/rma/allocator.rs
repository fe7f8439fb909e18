//! The memory behind `MPI_Alloc_mem`, which is registered so that peers reach it fast.
//!
//! A registration is slow and uses up one of the device's keys. So blocks are cut from larger
//! chunks, by best fit, and chunks that fall empty are kept for a while. Each call takes
//! logarithmic time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use memmap2::{MmapMut, MmapRaw};

use crate::base::LentMut;
use crate::base::os::page_size;
use crate::engine::{Engine, Locality, Memory, RemoteAddress};
use crate::error::{Class, Error, Result};

/// A multiple of the size of a page. Only some ARM and POWER kernels have pages this large.
pub(super) const LARGEST_PAGE: usize = 64 << 10;
/// Blocks below a page are whole cache lines, so that no two share one.
const LINE: usize = 64;
/// Chunks grow with the memory in use, up to this size. A larger block has a chunk to itself.
const LARGEST_CUT_CHUNK: usize = 16 << 20;
const MOST_IDLE_BYTES: usize = 256 << 20;

/// Bytes that peers can reach with WRITE and READ.
pub(super) struct Exposed {
    pub start: RemoteAddress,
    /// Keeps the key valid.
    _registration: Box<dyn Send + Sync>,
}

impl Exposed {
    pub fn new(start: RemoteAddress, registration: impl Send + Sync + 'static) -> Self {
        let _registration = Box::new(registration);
        Self {
            start,
            _registration,
        }
    }
}

/// Zeroed pages from the library.
pub(super) enum Pages {
    Registered(Arc<Memory>),
    /// The device refused, as it does beyond the limit on locked memory.
    Plain(MmapRaw),
}

impl Pages {
    pub fn new(engine: &Engine, len: usize) -> Result<Self> {
        let refusal = match engine.allocate(len) {
            Ok(memory) => return Ok(Self::Registered(Arc::new(memory))),
            Err(refusal) => refusal,
        };
        let plain = MmapMut::map_anon(len).map_err(|cause| no_memory(len, cause))?;
        log::warn!("{len} bytes will not be registered: {refusal}");
        Ok(Self::Plain(plain.into()))
    }

    pub fn as_ptr(&self) -> *mut u8 {
        match self {
            Self::Registered(memory) => memory.as_ptr(),
            Self::Plain(memory) => memory.as_mut_ptr(),
        }
    }

    /// How the peers on `paths` reach the bytes from `offset` on, if they can.
    pub fn exposed(&self, offset: usize, paths: &[Locality]) -> Option<Exposed> {
        let Self::Registered(memory) = self else {
            return None;
        };
        Some(Exposed::new(
            remote(memory, paths)?.offset(offset as u64),
            Arc::clone(memory),
        ))
    }
}

/// How the peers on `paths` name `memory`, if there are any and their devices agree.
pub(super) fn remote(memory: &Memory, paths: &[Locality]) -> Option<RemoteAddress> {
    let refused = |error: &_| log::warn!("a window will be reached by messages: {error}");
    let remote = memory.remote(paths.iter().copied()).inspect_err(refused);
    remote.ok().filter(|_| !paths.is_empty())
}

fn no_memory(len: usize, cause: impl std::fmt::Display) -> Error {
    Error::new(
        Class::NoMem,
        format!("cannot allocate {len} bytes: {cause}"),
    )
}

struct Chunk {
    pages: Pages,
    len: usize,
}

/// Chunks whose blocks are all multiples of one size, and so are aligned to it.
#[derive(Default)]
struct Heap {
    /// These three are by address.
    chunks: BTreeMap<usize, Chunk>,
    blocks: BTreeMap<usize, usize>,
    holes: BTreeMap<usize, usize>,
    /// The length and address of each hole.
    holes_by_len: BTreeSet<(usize, usize)>,
    /// The chunks that have no block, and their bytes.
    idle: BTreeSet<usize>,
    idle_bytes: usize,
    bytes: usize,
}

impl Heap {
    fn chunk_at(&self, address: usize) -> Option<(usize, &Chunk)> {
        let (&start, chunk) = self.chunks.range(..=address).next_back()?;
        (address - start < chunk.len).then_some((start, chunk))
    }

    fn add_hole(&mut self, start: usize, len: usize) {
        self.holes.insert(start, len);
        self.holes_by_len.insert((len, start));
    }

    /// Returns its length, which is 0 if there is none.
    fn remove_hole(&mut self, start: usize) -> usize {
        let len = self.holes.remove(&start).unwrap_or(0);
        self.holes_by_len.remove(&(len, start));
        len
    }

    fn allocate(&mut self, engine: &Engine, len: usize) -> Result<usize> {
        let fitting = (len, 0)..=(len.max(LARGEST_CUT_CHUNK), usize::MAX);
        let start = match self.holes_by_len.range(fitting).next() {
            Some(&(_, start)) => start,
            None => self.grow(engine, len)?,
        };
        let room = self.remove_hole(start);
        if self.idle.remove(&start) {
            self.idle_bytes -= room;
        }
        if room > len {
            self.add_hole(start + len, room - len);
        }
        self.blocks.insert(start, len);
        Ok(start)
    }

    /// Adds a chunk that has room for `len` bytes.
    fn grow(&mut self, engine: &Engine, len: usize) -> Result<usize> {
        let usual = ((self.bytes - self.idle_bytes) / 4).clamp(LARGEST_PAGE, LARGEST_CUT_CHUNK);
        let len = len.max(usual.next_multiple_of(page_size()));
        let pages = Pages::new(engine, len)?;
        if matches!(pages, Pages::Plain(_)) {
            // The engine's own buffers need what room the device has left.
            self.release_idle();
        }
        let start = pages.as_ptr().expose_provenance();
        self.chunks.insert(start, Chunk { pages, len });
        self.bytes += len;
        self.add_hole(start, len);
        Ok(start)
    }

    /// Returns `None` if no block begins at `start`.
    fn free(&mut self, mut start: usize) -> Option<()> {
        let mut end = start + self.blocks.remove(&start)?;
        let (first, chunk) = self.chunk_at(start)?;
        let (len, is_registered) = (chunk.len, matches!(chunk.pages, Pages::Registered(_)));
        if end < first + len {
            end += self.remove_hole(end);
        }
        if let Some((&before, &gap)) = self.holes.range(first..start).next_back()
            && before + gap == start
        {
            start -= self.remove_hole(before);
        }
        self.add_hole(start, end - start);
        if end - start < len {
            return Some(());
        }
        if !is_registered || len > MOST_IDLE_BYTES {
            self.release(start);
            return Some(());
        }
        if self.idle_bytes + len > MOST_IDLE_BYTES {
            self.release_idle();
        }
        self.idle.insert(start);
        self.idle_bytes += len;
        Some(())
    }

    /// Gives back a chunk that has no block.
    fn release(&mut self, start: usize) {
        self.bytes -= self.remove_hole(start);
        self.chunks.remove(&start);
    }

    fn release_idle(&mut self) {
        self.idle_bytes = 0;
        for start in std::mem::take(&mut self.idle) {
            self.release(start);
        }
    }
}

#[derive(Default)]
pub(super) struct Allocator {
    lines: Heap,
    pages: Heap,
}

impl Allocator {
    pub fn allocate(&mut self, engine: &Engine, len: usize) -> Result<*mut u8> {
        let (heap, step) = match len {
            _ if len < page_size() => (&mut self.lines, LINE),
            // Sizes that are nearly the same can then use each other's chunks.
            _ if len <= MOST_IDLE_BYTES => (
                &mut self.pages,
                (len.next_power_of_two() / 8).max(page_size()),
            ),
            _ => (&mut self.pages, page_size()),
        };
        let rounded = len.max(1).checked_next_multiple_of(step);
        let rounded = rounded.ok_or_else(|| no_memory(len, "they exceed the address space"))?;
        heap.allocate(engine, rounded)
            .map(std::ptr::with_exposed_provenance_mut)
    }

    pub fn free(&mut self, start: *mut u8) -> Result<()> {
        let freed = self.lines.free(start.addr());
        freed
            .or_else(|| self.pages.free(start.addr()))
            .ok_or_else(|| {
                let message =
                    format!("{start:p} did not come from MPI_Alloc_mem, or has been freed");
                Error::new(Class::Base, message)
            })
    }

    /// How peers reach `memory`, if it lies in one registered chunk.
    pub fn exposed(&self, memory: LentMut, paths: &[Locality]) -> Option<Exposed> {
        let address = memory.as_ptr().addr();
        let (start, chunk) = self
            .lines
            .chunk_at(address)
            .or(self.pages.chunk_at(address))?;
        (memory.len() <= start + chunk.len - address)
            .then(|| chunk.pages.exposed(address - start, paths))?
    }
}
