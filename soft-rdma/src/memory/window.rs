//! Memory windows: keys that are bound to part of a region, and unbound, by work requests.

use provider::Result;
use provider::abi::{Access, MwType};

use super::keys::{Entry, Kind};
use super::{Domain, Keys};
use crate::wire::{Key, Qpn};

/// What a bind request asks for.
#[derive(Clone, Copy, Debug)]
pub struct Binding {
    /// The window's key from now on, which also says which window it is.
    pub key: Key,
    /// The type that the call used for the bind is meant for.
    pub mw_type: MwType,
    pub region: Key,
    pub rights: Access,
    pub address: u64,
    pub len: u64,
}

impl Keys {
    pub fn create_window(&mut self, domain: Domain, mw_type: MwType) -> Result<Key> {
        let kind = Kind::Window {
            mw_type,
            region: None,
        };
        self.insert(Entry {
            domain,
            kind,
            ..Entry::default()
        })
    }

    /// Removes the window that `key` has ever named, and returns its domain.
    pub fn destroy_window(&mut self, key: Key) -> Option<Domain> {
        let domain = self.window(key)?.0.domain;
        self.unbind(key.index());
        self.remove(key);
        Some(domain)
    }

    /// Binds a window, or says why it cannot be.
    pub fn bind(
        &mut self,
        binding: &Binding,
        domain: Domain,
        qp: Qpn,
    ) -> std::result::Result<(), String> {
        let (window, mw_type, bound) = self
            .window(binding.key)
            .ok_or("the window has been deallocated")?;
        let is_type_2 = mw_type == MwType::TYPE_2;
        let zero_based = binding.rights.contains(Access::ZERO_BASED);
        if window.domain != domain {
            return Err("the window is of another protection domain".into());
        } else if mw_type != binding.mw_type {
            return Err(
                "a type 1 window is bound by ibv_bind_mw, and a type 2 by a posted request".into(),
            );
        } else if is_type_2 && bound {
            return Err("a type 2 window must be invalidated before it is bound again".into());
        } else if is_type_2 && binding.len == 0 {
            return Err("a type 2 window cannot be bound to zero bytes".into());
        } else if zero_based && !is_type_2 {
            return Err("a type 1 window cannot be zero-based".into());
        }

        let mut entry = Entry {
            key: binding.key,
            domain,
            kind: Kind::Window {
                mw_type,
                region: None,
            },
            ..Entry::default()
        };
        if binding.len > 0 {
            let mut needed = Access::MW_BIND;
            needed.set(
                Access::LOCAL_WRITE,
                binding
                    .rights
                    .intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC),
            );
            let span = self
                .check(
                    binding.region,
                    domain,
                    qp,
                    needed,
                    binding.address,
                    binding.len,
                )
                .map_err(|error| error.explain("lkey", "bind").to_string())?;
            entry.memory = span.start();
            entry.len = binding.len;
            entry.iova = if zero_based { 0 } else { binding.address };
            entry.rights = binding.rights & Access::REMOTE;
            entry.qp = is_type_2.then_some(qp);
            entry.kind = Kind::Window {
                mw_type,
                region: Some(binding.region),
            };
            self.count_window(binding.region, 1);
        }
        self.unbind(binding.key.index());
        self.entries[binding.key.index()] = entry;
        Ok(())
    }

    /// Unbinds a type 2 window. A peer may do so only through the queue pair that it is bound to.
    pub fn invalidate(
        &mut self,
        key: Key,
        domain: Domain,
        through: Option<Qpn>,
    ) -> std::result::Result<(), String> {
        match self.window(key) {
            Some((window, MwType::TYPE_2, bound))
                if window.key == key && window.domain == domain =>
            {
                if bound && through.is_some_and(|qp| window.qp != Some(qp)) {
                    return Err(format!(
                        "rkey {key} is a window bound to another queue pair"
                    ));
                }
                self.unbind(key.index());
                Ok(())
            }
            _ => Err(format!(
                "rkey {key} is no type 2 window of this protection domain, so it cannot be invalidated"
            )),
        }
    }

    /// Unbinds the type 2 windows of a queue pair that is going away.
    pub fn unbind_all(&mut self, qp: Qpn) {
        for index in 0..self.entries.len() {
            if self.entries[index].qp == Some(qp) {
                self.unbind(index);
            }
        }
    }

    /// A window's entry, its type and whether it is bound.
    fn window(&self, key: Key) -> Option<(&Entry, MwType, bool)> {
        let entry = self
            .entries
            .get(key.index())
            .filter(|entry| entry.key.same_window(key))?;
        match entry.kind {
            Kind::Window { mw_type, region } => Some((entry, mw_type, region.is_some())),
            _ => None,
        }
    }

    fn unbind(&mut self, index: usize) {
        let entry = &mut self.entries[index];
        if let Kind::Window { region, .. } = &mut entry.kind
            && let Some(region) = region.take()
        {
            (entry.rights, entry.qp) = (Access::empty(), None);
            self.count_window(region, -1);
        }
    }

    fn count_window(&mut self, region: Key, change: i32) {
        if let Kind::Region { windows } = &mut self.entries[region.index()].kind {
            *windows = windows.wrapping_add_signed(change);
        }
    }
}
