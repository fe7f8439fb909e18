//! The links on which this layer or one above has something left to post.

use super::link::LinkId;

/// A set of links, each of which is listed once. It may grow while it is walked by place.
#[derive(Default)]
pub struct PendingLinks {
    list: Vec<LinkId>,
    /// By link, as far as the highest that has ever been listed.
    is_listed: Vec<bool>,
}

impl PendingLinks {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.list.len()
    }

    #[inline]
    pub fn get(&self, place: usize) -> Option<LinkId> {
        self.list.get(place).copied()
    }

    pub(super) fn insert(&mut self, link: LinkId) {
        if self.is_listed.len() <= link.index() {
            self.is_listed.resize(link.index() + 1, false);
        }
        if !std::mem::replace(&mut self.is_listed[link.index()], true) {
            self.list.push(link);
        }
    }

    /// Takes the link at `place` off the list. The last one takes its place.
    pub fn remove(&mut self, place: usize) {
        let link = self.list.swap_remove(place);
        self.is_listed[link.index()] = false;
    }
}
