//! A server's connections, found by whatever names them.

use rustc_hash::FxHashMap;

use super::{Endpoint, EndpointId};
use crate::{Completion, QpId, QpNumber, QueuePair, WorkCompletion};

/// What names a connection in a completion, a connection event or an asynchronous event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Key {
    /// As an [`Event`](super::Event) does.
    Endpoint(EndpointId),
    /// As an [`AsyncEvent`](crate::AsyncEvent) does.
    Qp(QpId),
    /// As a completion does.
    Number(QpNumber),
}

macro_rules! keys {
    ($($name:ident: $given:ty => $key:expr,)*) => {$(
        impl From<$given> for Key {
            #[inline]
            fn from($name: $given) -> Self {
                $key
            }
        }
    )*};
}

keys! {
    id: EndpointId => Self::Endpoint(id),
    id: QpId => Self::Qp(id),
    number: QpNumber => Self::Number(number),
    completion: &Completion => Self::Number(completion.qp_number()),
    completion: &WorkCompletion => Self::Number(completion.qp_number()),
}

/// One connection of a [`Table`]. Dropping it ends the connection, and then destroys the queue pair.
#[derive(Debug)]
pub struct Entry<T> {
    endpoint: Endpoint,
    qp: QueuePair,
    /// What the program keeps with it.
    pub state: T,
}

impl<T> Entry<T> {
    /// Its queue pair.
    #[inline]
    pub fn qp(&self) -> &QueuePair {
        &self.qp
    }

    /// Its endpoint.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Takes it apart.
    pub fn into_parts(self) -> (QueuePair, Endpoint, T) {
        (self.qp, self.endpoint, self.state)
    }
}

/// Owns connections of one device, each with a `T`, and finds them by a completion or by any other [`Key`].
///
/// A device may use a queue pair's number again. Only a shared queue's receives complete after their queue pair
/// has gone, so with such a queue poll until there are none before removing a connection.
#[derive(Debug)]
pub struct Table<T = ()> {
    entries: FxHashMap<QpNumber, Entry<T>>,
    numbers: FxHashMap<Key, QpNumber>,
}

impl<T> Table<T> {
    /// An empty one.
    pub fn new() -> Self {
        Self {
            entries: FxHashMap::default(),
            numbers: FxHashMap::default(),
        }
    }

    /// Adds the connection of `qp`, which is an [`Endpoint`] or a [`Connection`](super::Connection).
    ///
    /// # Panics
    ///
    /// If it has a queue pair of the same number, which must be another device's.
    #[track_caller]
    pub fn insert(
        &mut self,
        qp: QueuePair,
        connection: impl Into<Endpoint>,
        state: T,
    ) -> &mut Entry<T> {
        let (endpoint, number) = (connection.into(), qp.number());
        let is_new = !self.entries.contains_key(&number);
        assert!(is_new, "a table holds the connections of one device");
        let keys = [endpoint.id().into(), qp.id().into()];
        self.numbers.extend(keys.map(|key: Key| (key, number)));
        let entry = Entry {
            endpoint,
            qp,
            state,
        };
        self.entries.entry(number).or_insert(entry)
    }

    #[inline]
    fn number(&self, key: Key) -> Option<QpNumber> {
        match key {
            Key::Number(number) => Some(number),
            _ => self.numbers.get(&key).copied(),
        }
    }

    /// The connection that `key` names.
    #[inline]
    pub fn get(&self, key: impl Into<Key>) -> Option<&Entry<T>> {
        self.entries.get(&self.number(key.into())?)
    }

    /// As [`Self::get`], to change its state.
    #[inline]
    pub fn get_mut(&mut self, key: impl Into<Key>) -> Option<&mut Entry<T>> {
        self.entries.get_mut(&self.number(key.into())?)
    }

    /// Takes out the connection that `key` names.
    pub fn remove(&mut self, key: impl Into<Key>) -> Option<Entry<T>> {
        let entry = self.entries.remove(&self.number(key.into())?)?;
        self.numbers.remove(&entry.endpoint.id().into());
        self.numbers.remove(&entry.qp.id().into());
        Some(entry)
    }

    /// Every connection, in no order.
    pub fn iter(&self) -> impl Iterator<Item = &Entry<T>> {
        self.entries.values()
    }

    /// How many connections it has.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self::new()
    }
}
