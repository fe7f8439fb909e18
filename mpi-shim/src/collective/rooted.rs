//! Barrier, broadcast, gather and scatter within one group.
#![forbid(unsafe_code)]

use super::chunk::{Chunk, Parts};
use super::schedule::{FEW_RANKS, Schedule};
use super::tree::Tree;
use crate::error::Result;

/// The largest block that is gathered or scattered through a tree, which copies it at each level.
const TREE_BLOCK: usize = 1024;
/// With this many bytes for each rank, a pipeline through all ranks beats a tree.
const PIPELINE_BYTES_PER_RANK: usize = 32 << 10;

impl Schedule<'_> {
    /// By dissemination; or up and down a flat tree, in which each rank waits only once.
    #[inline]
    pub(super) fn barrier(&mut self) -> Result<()> {
        self.sends_empty = true;
        if self.size > 2 && self.is_crowded() {
            self.arrive()?;
            return self.broadcast(Chunk::EMPTY, 0);
        }
        let mut distance = 1;
        while distance < self.size {
            self.exchange(
                self.after(distance),
                Chunk::EMPTY,
                self.before(distance),
                Chunk::EMPTY,
            )?;
            distance *= 2;
        }
        Ok(())
    }

    /// Half a barrier: rank 0 leaves only once all have arrived.
    pub(super) fn arrive(&mut self) -> Result<()> {
        let tree = Tree::new(self, 0, 0);
        tree.nearest_first()
            .try_for_each(|child| self.receive(child.rank, Chunk::EMPTY))?;
        tree.parent
            .map_or(Ok(()), |parent| self.send(parent, Chunk::EMPTY))
    }

    #[inline]
    pub(super) fn broadcast(&mut self, data: Chunk, root: usize) -> Result<()> {
        if let Some(segment) = self.pipeline_segment(data.len()) {
            return self.broadcast_in_segments(data, root, segment);
        }
        let tree = Tree::new(self, root, data.len());
        if let Some(parent) = tree.parent {
            self.receive(parent, data)?;
        }
        tree.farthest_first()
            .for_each(|child| self.start_send(child.rank, data));
        self.wait()
    }

    /// The segment in which to pass `len` bytes from rank to rank, if that beats a tree. Filling
    /// the pipeline costs a segment for each rank, so segments are a small share of the data.
    #[inline]
    pub(super) fn pipeline_segment(&mut self, len: usize) -> Option<usize> {
        let pays =
            self.size > 2 && !self.is_crowded() && len >= self.size * PIPELINE_BYTES_PER_RANK;
        self.chooses(pays)
            .then(|| (len / (8 * self.size)).clamp(16 << 10, 256 << 10))
    }

    fn broadcast_in_segments(&mut self, data: Chunk, root: usize, segment: usize) -> Result<()> {
        for segment in data.segments(segment) {
            if self.rank != root {
                self.receive(self.before(1), segment)?;
            }
            if self.after(1) != root {
                self.start_send(self.after(1), segment);
            }
        }
        self.wait()
    }

    /// Whether equal blocks of `len` bytes are gathered and scattered through a tree.
    #[inline]
    pub(super) fn relays_blocks(&mut self, len: usize) -> bool {
        self.size > FEW_RANKS && !self.chooses(len > TREE_BLOCK)
    }

    /// Each rank sends straight to the root, which alone has `blocks`.
    #[inline]
    pub(super) fn gather(&mut self, own: Chunk, blocks: Option<&Parts>, root: usize) -> Result<()> {
        let Some(blocks) = blocks else {
            return self.send(root, own);
        };
        for distance in 1..self.size {
            self.start_receive(self.after(distance), blocks.get(self.after(distance)));
        }
        self.copy(own, blocks.get(root));
        self.wait()
    }

    /// The root, which alone has `blocks`, sends straight to each rank.
    #[inline]
    pub(super) fn scatter(
        &mut self,
        blocks: Option<&Parts>,
        own: Chunk,
        root: usize,
    ) -> Result<()> {
        let Some(blocks) = blocks else {
            return self.receive(root, own);
        };
        for distance in 1..self.size {
            self.start_send(self.after(distance), blocks.get(self.after(distance)));
        }
        self.copy(blocks.get(root), own);
        self.wait()
    }

    pub(super) fn gather_by_tree(
        &mut self,
        own: Chunk,
        blocks: Option<&Parts>,
        root: usize,
    ) -> Result<()> {
        let (tree, each) = (Tree::new(self, root, own.len()), own.len());
        let subtree = self.scratch(tree.ranks * each)?;
        for child in tree.nearest_first() {
            self.start_receive(
                child.rank,
                subtree.slice(child.offset * each, child.ranks * each),
            );
        }
        self.copy(own, subtree.slice(0, each));
        self.wait()?;
        if let Some(blocks) = blocks {
            for distance in 0..self.size {
                self.copy(
                    subtree.slice(distance * each, each),
                    blocks.get(self.after(distance)),
                );
            }
        }
        tree.parent
            .map_or(Ok(()), |parent| self.send(parent, subtree))
    }

    pub(super) fn scatter_by_tree(
        &mut self,
        blocks: Option<&Parts>,
        own: Chunk,
        root: usize,
    ) -> Result<()> {
        let (tree, each) = (Tree::new(self, root, own.len()), own.len());
        let subtree = self.scratch(tree.ranks * each)?;
        if let Some(parent) = tree.parent {
            self.receive(parent, subtree)?;
        }
        if let Some(blocks) = blocks {
            for distance in 0..self.size {
                self.copy(
                    blocks.get(self.after(distance)),
                    subtree.slice(distance * each, each),
                );
            }
        }
        for child in tree.farthest_first() {
            self.start_send(
                child.rank,
                subtree.slice(child.offset * each, child.ranks * each),
            );
        }
        // In place, the root's own block is part of an input, and must not be written.
        self.copy(
            blocks.map_or(subtree.slice(0, each), |blocks| blocks.get(root)),
            own,
        );
        self.wait()
    }
}
