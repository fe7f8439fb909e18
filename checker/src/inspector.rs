//! The rules about a request's memory: that a source stays as it was, and that its pages are the registered ones.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use settings::{Check, Rule};

use crate::buffer::{Buffer, Shadow};
use crate::regions::Regions;
use crate::report::Post;

/// The most bytes of sources that are kept for comparing. Requests beyond that are not compared.
const MOST_SAVED: usize = 1 << 30;

pub struct Inspector {
    pub rules: Check,
    pub regions: Arc<Regions>,
    /// The buffers of SENDs and WRITEs, by the number of their request.
    sources: FxHashMap<u64, Source>,
    saved_bytes: usize,
    last_number: u64,
}

struct Source {
    post: Arc<Post>,
    buffer: Buffer,
    saved: Shadow,
    /// How many writes peers had made at the post.
    peer_writes: u64,
}

impl Inspector {
    pub fn new(rules: Check, regions: Arc<Regions>) -> Self {
        Self {
            rules,
            regions,
            sources: FxHashMap::default(),
            saved_bytes: 0,
            last_number: 0,
        }
    }

    /// The `wr_id` by which the device knows a new request. It is above all before it.
    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Notes what the source of request `number` holds.
    pub fn watch(&mut self, number: u64, post: &Arc<Post>, buffer: &Buffer) {
        if !self.rules.has(Rule::Reuse) || self.saved_bytes >= MOST_SAVED {
            return;
        }
        let peer_writes = self.regions.peer_write_count();
        if let Some(saved) = buffer.save() {
            self.saved_bytes += buffer.len;
            let source = Source {
                post: post.clone(),
                buffer: buffer.clone(),
                saved,
                peer_writes,
            };
            self.sources.insert(number, source);
        }
    }

    pub fn forget(&mut self, number: u64) {
        self.take(number);
    }

    fn take(&mut self, number: u64) -> Option<Source> {
        let source = self.sources.remove(&number)?;
        self.saved_bytes -= source.buffer.len;
        Some(source)
    }

    /// Reports the source of request `number` if it has changed before `moment`, and forgets it.
    pub fn compare(&mut self, number: u64, moment: &str) {
        let Some(source) = self.take(number) else {
            return;
        };
        let buffer = &source.buffer;
        if buffer.pieces.iter().all(|piece| piece.is_registered())
            && let Some(Range { start, end }) = buffer.changes(&source.saved)
            // An answer may be written over the question.
            && !(self.regions).peer_wrote(buffer.address(start), source.peer_writes)
        {
            let (len, address) = (buffer.len, buffer.address(0));
            let what = format_args!(
                "bytes {start}..{end} of its {len} bytes at {address:#x} changed before {moment}"
            );
            source.post.report(Rule::Reuse, what);
        }
    }

    /// Stops watching the sources that share bytes with `sink`, which the device is about to fill, and says
    /// whether there were any.
    pub fn excuse(&mut self, sink: &Buffer) -> bool {
        let sources = self.sources.iter();
        let shared = sources.filter(|(_, source)| source.buffer.overlap(sink).is_some());
        let numbers = Vec::from_iter(shared.map(|(&number, _)| number));
        for &number in &numbers {
            self.compare(number, "its completion was polled");
        }
        !numbers.is_empty()
    }

    /// Reports a request whose pages are not those that were registered, and says whether it did.
    pub fn check_pages(&self, post: &Post, buffer: &Buffer) -> bool {
        buffer.pieces.iter().any(|piece| {
            let Some(bytes) = self.regions.replaced(piece) else {
                return false;
            };
            let (len, start, key) = (bytes.len(), bytes.start, piece.registration.key);
            let what = format_args!(
                "the pages of {len} bytes at {start:#x} were unmapped or replaced after the \
                 region with lkey {key:#x} was registered"
            );
            post.report(Rule::Pages, what);
            true
        })
    }

    /// Reports that the region of `key` goes while `buffer` has a part of it, and says whether it has.
    pub fn check_deregistration(&self, post: &Post, buffer: &Buffer, key: u32) -> bool {
        let mut pieces = buffer.pieces.iter();
        let Some(piece) = pieces.find(|piece| piece.registration.key == key) else {
            return false;
        };
        if self.rules.has(Rule::Deregister) {
            let (len, start) = (piece.bytes.len(), piece.bytes.start);
            let what = format_args!(
                "the region with lkey {key:#x}, which has its {len} bytes at {start:#x}, was \
                 deregistered before its completion was polled"
            );
            post.report(Rule::Deregister, what);
        }
        true
    }
}
