//! The key table, and the checks on every use of a key.

use std::collections::VecDeque;
use std::fmt;

use provider::abi::{Access, MwType, Sge};
use provider::{Error, Result};

use super::{Span, guard};
use crate::limits::MAX_KEYS;
use crate::os::placement;
use crate::wire::{Key, Qpn};

/// The right to use a key as a local one. Regions have it and windows do not.
const LOCAL: Access = Access::from_bits_retain(1 << 31);

/// A protection domain's number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Domain(pub u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Kind {
    #[default]
    Free,
    Region {
        /// Windows bound to it.
        windows: u32,
    },
    Window {
        mw_type: MwType,
        region: Option<Key>,
    },
}

#[derive(Clone, Copy, Default)]
pub(super) struct Entry {
    pub key: Key,
    pub domain: Domain,
    /// Empty while the entry is free or an unbound window, so that every check fails.
    pub rights: Access,
    /// The only queue pair that may use the key, for a type 2 window.
    pub qp: Option<Qpn>,
    pub iova: u64,
    pub len: u64,
    pub memory: *mut u8,
    pub kind: Kind,
}

/// Why a key does not allow an access.
#[derive(Clone, Copy, Debug)]
pub struct KeyError {
    key: Key,
    problem: Problem,
}

#[derive(Clone, Copy, Debug)]
enum Problem {
    Unknown,
    Unbound,
    OtherDomain,
    OtherQp(Qpn),
    Lacks(Access),
    Outside {
        iova: u64,
        covers: u64,
        address: u64,
        len: u64,
    },
}

impl KeyError {
    /// Says what is wrong, given which key it was (`lkey` or `rkey`) and what it was used for.
    pub fn explain(self, which: &'static str, operation: &'static str) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            write!(f, "{which} {} ", self.key)?;
            match self.problem {
                Problem::Unknown => write!(f, "of the {operation} is not registered"),
                Problem::Unbound => {
                    write!(f, "of the {operation} names a window that is not bound")
                }
                Problem::OtherDomain => {
                    write!(f, "of the {operation} is of another protection domain")
                }
                Problem::OtherQp(qp) => write!(f, "of the {operation} is a window bound to {qp}"),
                Problem::Lacks(LOCAL) => write!(f, "of the {operation} is a window's remote key"),
                Problem::Lacks(rights) => {
                    let name = rights
                        .iter_names()
                        .next()
                        .map_or("a right", |(name, _)| name);
                    write!(f, "lacks {name}, which the {operation} needs")
                }
                Problem::Outside {
                    iova,
                    covers,
                    address,
                    len,
                } => {
                    write!(f, "covers {covers} bytes at {iova:#x}; the {operation} ")?;
                    match address.checked_sub(iova) {
                        None => write!(f, "starts {} bytes before it", iova - address),
                        Some(start) => {
                            let past = u128::from(start) + u128::from(len) - u128::from(covers);
                            write!(f, "ends {past} bytes past it")
                        }
                    }
                }
            }
        })
    }
}

pub struct Keys {
    /// Entry 0 is never used, so no key is zero.
    pub(super) entries: Vec<Entry>,
    /// Oldest first, so that a stale key stays invalid for as long as it can.
    free: VecDeque<usize>,
    random: fastrand::Rng,
}

// SAFETY: the pointers name registered memory, which any thread may touch.
unsafe impl Send for Keys {}
// SAFETY: as for `Send`.
unsafe impl Sync for Keys {}

impl Keys {
    pub fn new(seed: u64) -> Self {
        Self {
            entries: vec![Entry::default()],
            free: VecDeque::new(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub(super) fn insert(&mut self, mut entry: Entry) -> Result<Key> {
        let index = self.free.pop_front().unwrap_or(self.entries.len());
        if index == MAX_KEYS {
            let reason = format!("soft0 holds at most {} regions and windows", MAX_KEYS - 1);
            return Err(Error::new(libc::ENOMEM, reason));
        } else if index == self.entries.len() {
            self.entries.push(Entry::default());
        }
        let earlier = self.entries[index].key;
        entry.key = earlier;
        while entry.key == earlier {
            entry.key = Key::new(index, self.random.u32(..));
        }
        self.entries[index] = entry;
        Ok(entry.key)
    }

    /// Makes a key's entry available again.
    pub fn remove(&mut self, key: Key) {
        let entry = &mut self.entries[key.index()];
        (entry.kind, entry.rights) = (Kind::Free, Access::empty());
        self.free.push_back(key.index());
    }

    /// # Safety
    /// The memory must stay valid for `rights` until the key is revoked, or else be guarded.
    pub unsafe fn register(
        &mut self,
        domain: Domain,
        memory: *mut u8,
        len: u64,
        iova: u64,
        rights: Access,
    ) -> Result<Key> {
        let key = self.insert(Entry::default())?;
        // SAFETY: the caller's promise.
        unsafe { self.reinstate(key, domain, memory, len, iova, rights) };
        Ok(key)
    }

    /// Makes a revoked key cover a region.
    ///
    /// # Safety
    /// As for [`Self::register`].
    pub unsafe fn reinstate(
        &mut self,
        key: Key,
        domain: Domain,
        memory: *mut u8,
        len: u64,
        iova: u64,
        rights: Access,
    ) {
        if guard::is_installed() && len > 0 && !rights.contains(Access::ON_DEMAND) {
            placement::add_region(memory.addr(), key.0, len as usize);
        }
        let (kind, rights) = (Kind::Region { windows: 0 }, rights | LOCAL);
        self.entries[key.index()] = Entry {
            key,
            domain,
            rights,
            qp: None,
            iova,
            len,
            memory,
            kind,
        };
    }

    /// Takes every right from a region, and returns its domain. It must then be removed or reinstated.
    pub fn revoke(&mut self, key: Key) -> Result<Domain> {
        match self
            .entries
            .get_mut(key.index())
            .filter(|entry| entry.key == key)
        {
            Some(
                entry @ Entry {
                    kind: Kind::Region { windows: 0 },
                    ..
                },
            ) => {
                entry.rights = Access::empty();
                placement::remove_region(entry.memory.addr(), key.0);
                Ok(entry.domain)
            }
            Some(Entry {
                kind: Kind::Region { windows },
                ..
            }) => Err(Error::new(
                libc::EBUSY,
                format!("{windows} memory windows are still bound to the region"),
            )),
            _ => Err(Error::invalid(format!("key {key} is not registered"))),
        }
    }

    /// Whether the region behind `key`, which may be a window's, has relaxed ordering.
    pub fn is_relaxed(&self, key: Key) -> bool {
        self.entries
            .get(key.index())
            .is_some_and(|entry| match entry.kind {
                Kind::Window { region, .. } => region.is_some_and(|region| self.is_relaxed(region)),
                _ => entry.rights.contains(Access::RELAXED_ORDERING),
            })
    }

    /// The memory behind `len` bytes at `address`, if `key` gives `qp` the `rights` to them.
    #[inline(always)]
    pub fn check(
        &self,
        key: Key,
        domain: Domain,
        qp: Qpn,
        rights: Access,
        address: u64,
        len: u64,
    ) -> std::result::Result<Span<'_>, KeyError> {
        if let Some(entry) = self.entries.get(key.index()) {
            let start = address.wrapping_sub(entry.iova);
            if entry.key == key
                && entry.domain == domain
                && entry.rights.contains(rights)
                && entry.qp.is_none_or(|only| only == qp)
                && address >= entry.iova
                && start <= entry.len
                && len <= entry.len - start
            {
                let memory = entry.memory.expose_provenance() + start as usize;
                // SAFETY: the range lies in a region, which cannot be revoked while the table is
                // borrowed. Its address is exposed, as an implicit region has no pointer of its own.
                return Ok(unsafe {
                    Span::new(std::ptr::with_exposed_provenance_mut(memory), len as usize)
                });
            }
        }
        Err(self.diagnose(key, domain, qp, rights, address, len))
    }

    #[cold]
    fn diagnose(
        &self,
        key: Key,
        domain: Domain,
        qp: Qpn,
        rights: Access,
        address: u64,
        len: u64,
    ) -> KeyError {
        let problem = match self
            .entries
            .get(key.index())
            .filter(|entry| entry.key == key)
        {
            Some(Entry {
                kind: Kind::Window { region: None, .. },
                ..
            }) => Problem::Unbound,
            None
            | Some(Entry {
                kind: Kind::Free, ..
            }) => Problem::Unknown,
            Some(entry) if entry.domain != domain => Problem::OtherDomain,
            Some(entry) if rights.contains(LOCAL) && !entry.rights.contains(LOCAL) => {
                Problem::Lacks(LOCAL)
            }
            Some(entry) if !entry.rights.contains(rights) => Problem::Lacks(rights - entry.rights),
            Some(&Entry { qp: Some(only), .. }) if only != qp => Problem::OtherQp(only),
            Some(entry) => Problem::Outside {
                iova: entry.iova,
                covers: entry.len,
                address,
                len,
            },
        };
        KeyError { key, problem }
    }

    /// The memory behind one entry of a scatter/gather list. `rights` is empty or `LOCAL_WRITE`.
    #[inline(always)]
    pub fn check_local(
        &self,
        sge: &Sge,
        domain: Domain,
        rights: Access,
    ) -> std::result::Result<Span<'_>, KeyError> {
        self.check(
            Key(sge.lkey),
            domain,
            Qpn::default(),
            rights | LOCAL,
            sge.addr,
            sge.length.into(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_is_explained() {
        let mut keys = Keys::new(1);
        let mut memory = [0u8; 4096];
        let (domain, qp) = (Domain(1), Qpn::new(7));
        // SAFETY: `memory` outlives the table.
        let key = unsafe {
            keys.register(
                domain,
                memory.as_mut_ptr(),
                4096,
                0x1000,
                Access::REMOTE_WRITE,
            )
        }
        .unwrap();
        let why = |keys: &Keys, domain, right, address, len| {
            let error = keys
                .check(key, domain, qp, right, address, len)
                .unwrap_err();
            error
                .explain("rkey", "WRITE")
                .to_string()
                .replace(&key.to_string(), "K")
        };
        let write = Access::REMOTE_WRITE;
        assert_eq!(
            keys.check(key, domain, qp, write, 0x1008, 4088)
                .unwrap()
                .len(),
            4088
        );
        assert_eq!(
            why(&keys, domain, write, 0x1008, 4096),
            "rkey K covers 4096 bytes at 0x1000; the WRITE ends 8 bytes past it"
        );
        assert_eq!(
            why(&keys, domain, write, 0xff0, 1),
            "rkey K covers 4096 bytes at 0x1000; the WRITE starts 16 bytes before it"
        );
        assert!(why(&keys, domain, write, u64::MAX, u64::MAX).ends_with("bytes past it"));
        assert_eq!(
            why(&keys, domain, Access::REMOTE_READ, 0x1000, 1),
            "rkey K lacks REMOTE_READ, which the WRITE needs"
        );
        assert_eq!(
            why(&keys, Domain(2), write, 0x1000, 1),
            "rkey K of the WRITE is of another protection domain"
        );
        keys.revoke(key).unwrap();
        keys.remove(key);
        assert_eq!(
            why(&keys, domain, write, 0x1000, 1),
            "rkey K of the WRITE is not registered"
        );
    }
}
