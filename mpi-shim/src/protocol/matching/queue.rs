//! A queue in arrival order, with hash indexes that are brought up to date only when asked.
//!
//! Messages mostly match in the order in which they were queued. Those cost a look at the head of
//! the queue and no hashing. Every other entry is indexed at most once in each index.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::wildcards::widened;
use crate::base::Envelope;

/// An entry's place in its queue, valid until the entry is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position(pub u32);

const NONE: Position = Position(u32::MAX);

#[derive(Clone, Copy, Debug)]
struct Links {
    previous: Position,
    next: Position,
}

#[derive(Clone, Copy, Debug)]
struct Ends {
    first: Position,
    last: Position,
}

#[derive(Debug)]
struct Node<T, const INDEXES: usize> {
    envelope: Envelope,
    /// `None` while the node is on the free list, which `order.next` links.
    value: Option<T>,
    /// Grows with each entry pushed.
    age: u64,
    order: Links,
    /// Bit `i` says that the node is in a chain of index `i`.
    indexed: u8,
    chains: [Links; INDEXES],
}

#[derive(Debug)]
struct Index {
    /// For each key, its entries from the oldest on. No chain is empty.
    chains: FxHashMap<Envelope, Ends>,
    /// The oldest entry that is not indexed; no later one is either.
    backlog: Position,
}

/// Index `i` files an entry under its envelope with the wildcards of class `i`.
#[derive(Debug)]
pub(super) struct Queue<T, const INDEXES: usize> {
    nodes: Vec<Node<T, INDEXES>>,
    free: Position,
    order: Ends,
    indexes: [Index; INDEXES],
    len: usize,
    pushed: u64,
}

impl<T, const INDEXES: usize> Default for Queue<T, INDEXES> {
    fn default() -> Self {
        let index = |_| Index {
            chains: FxHashMap::default(),
            backlog: NONE,
        };
        Self {
            nodes: Vec::new(),
            free: NONE,
            order: Ends {
                first: NONE,
                last: NONE,
            },
            indexes: std::array::from_fn(index),
            len: 0,
            pushed: 0,
        }
    }
}

impl<T, const INDEXES: usize> Queue<T, INDEXES> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The oldest entry.
    #[inline]
    pub fn head(&self) -> Option<(Position, Envelope)> {
        let node = self.nodes.get(self.order.first.0 as usize)?;
        Some((self.order.first, node.envelope))
    }

    /// Orders entries from the oldest to the newest.
    pub fn age(&self, position: Position) -> u64 {
        self.nodes[position.0 as usize].age
    }

    pub fn get(&self, position: Position) -> Option<(Envelope, &T)> {
        let node = self.nodes.get(position.0 as usize)?;
        Some((node.envelope, node.value.as_ref()?))
    }

    #[inline]
    pub fn push(&mut self, envelope: Envelope, value: T) -> Position {
        if self.free == NONE {
            self.grow(envelope);
        }
        let (position, previous, age) = (self.free, self.order.last, self.pushed);
        let node = &mut self.nodes[position.0 as usize];
        self.free = node.order.next;
        (node.envelope, node.value, node.age) = (envelope, Some(value), age);
        (node.order, node.indexed) = (
            Links {
                previous,
                next: NONE,
            },
            0,
        );
        match previous {
            NONE => self.order.first = position,
            _ => self.node(previous).order.next = position,
        }
        self.order.last = position;
        for index in &mut self.indexes {
            if index.backlog == NONE {
                index.backlog = position;
            }
        }
        self.pushed += 1;
        self.len += 1;
        position
    }

    #[inline]
    pub fn remove(&mut self, position: Position) -> (Envelope, T) {
        let free = std::mem::replace(&mut self.free, position);
        let node = self.node(position);
        let value = node.value.take().expect("the position names an entry");
        let (envelope, Links { previous, next }, indexed) =
            (node.envelope, node.order, node.indexed);
        node.order.next = free;
        match previous {
            NONE => self.order.first = next,
            _ => self.node(previous).order.next = next,
        }
        match next {
            NONE => self.order.last = previous,
            _ => self.node(next).order.previous = previous,
        }
        for index in 0..INDEXES {
            if indexed & (1 << index) != 0 {
                self.unchain(index, position);
            } else if self.indexes[index].backlog == position {
                self.indexes[index].backlog = next;
            }
        }
        self.len -= 1;
        (envelope, value)
    }

    /// The oldest entry that `index` files under `key`.
    #[inline(never)]
    pub fn find(&mut self, index: usize, key: Envelope) -> Option<Position> {
        self.catch_up(index);
        Some(self.indexes[index].chains.get(&key)?.first)
    }

    /// Files every entry that `index` lacks.
    pub fn catch_up(&mut self, index: usize) {
        let Index { chains, backlog } = &mut self.indexes[index];
        while *backlog != NONE {
            let position = *backlog;
            let node = &mut self.nodes[position.0 as usize];
            let empty = Ends {
                first: position,
                last: NONE,
            };
            let chain = chains.entry(widened(node.envelope, index)).or_insert(empty);
            let previous = std::mem::replace(&mut chain.last, position);
            node.chains[index] = Links {
                previous,
                next: NONE,
            };
            node.indexed |= 1 << index;
            *backlog = node.order.next;
            if previous != NONE {
                self.nodes[previous.0 as usize].chains[index].next = position;
            }
        }
    }

    fn unchain(&mut self, index: usize, position: Position) {
        let node = self.node(position);
        let (key, Links { previous, next }) = (widened(node.envelope, index), node.chains[index]);
        if previous != NONE {
            self.node(previous).chains[index].next = next;
        }
        if next != NONE {
            self.node(next).chains[index].previous = previous;
        }
        if (previous == NONE || next == NONE)
            && let Entry::Occupied(mut chain) = self.indexes[index].chains.entry(key)
        {
            match (previous, next) {
                (NONE, NONE) => drop(chain.remove()),
                (NONE, _) => chain.get_mut().first = next,
                _ => chain.get_mut().last = previous,
            }
        }
    }

    #[cold]
    fn grow(&mut self, envelope: Envelope) {
        let unlinked = Links {
            previous: NONE,
            next: NONE,
        };
        self.free = Position(self.nodes.len() as u32);
        self.nodes.push(Node {
            envelope,
            value: None,
            age: 0,
            order: unlinked,
            indexed: 0,
            chains: [unlinked; INDEXES],
        });
    }

    #[inline]
    fn node(&mut self, position: Position) -> &mut Node<T, INDEXES> {
        &mut self.nodes[position.0 as usize]
    }
}

impl<T> Queue<T, 1> {
    /// Removes the oldest entry with exactly this envelope, by one look into an index that has
    /// caught up.
    #[inline]
    pub fn take_oldest(&mut self, key: Envelope) -> Option<T> {
        let chains = &mut self.indexes[0].chains;
        let Ends { first, last } = chains.remove(&key)?;
        let node = &mut self.nodes[first.0 as usize];
        node.indexed = 0;
        if first != last {
            let next = node.chains[0].next;
            self.nodes[next.0 as usize].chains[0].previous = NONE;
            chains.insert(key, Ends { first: next, last });
        }
        Some(self.remove(first).1)
    }
}
