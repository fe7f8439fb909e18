//! Addresses, given as numbers or by name.

use std::net::{SocketAddr, ToSocketAddrs};

use crate::error::Call;
use crate::{ErrorKind, Result};

/// An address and a port: a [`SocketAddr`] or whatever converts into one, `"host:port"`, or `("host", port)`.
///
/// A name goes to the system's resolver, which may take time, and stands for its first IPv4 address, or else its
/// first. `Form` only keeps the implementations apart, and is always inferred.
pub trait ToAddress<Form>: sealed::Sealed<Form> {}
impl<Form, T: sealed::Sealed<Form>> ToAddress<Form> for T {}

mod sealed {
    pub trait Sealed<Form> {
        fn into_address(self) -> super::Address;
    }

    pub enum Number {}
    pub enum Name {}

    pub enum Address {
        Known(std::net::SocketAddr),
        Joined(String),
        Apart(String, u16),
    }
}
pub(super) use sealed::Address;

impl<T: Into<SocketAddr>> sealed::Sealed<sealed::Number> for T {
    fn into_address(self) -> Address {
        Address::Known(self.into())
    }
}

macro_rules! names {
    ($($text:ty),*) => {$(
        impl sealed::Sealed<sealed::Name> for $text {
            fn into_address(self) -> Address {
                Address::Joined(self.into())
            }
        }

        impl sealed::Sealed<sealed::Name> for ($text, u16) {
            fn into_address(self) -> Address {
                Address::Apart(self.0.into(), self.1)
            }
        }
    )*};
}
names!(&str, String, &String);

impl Address {
    pub(super) fn of<Form>(given: impl ToAddress<Form>) -> Self {
        given.into_address()
    }

    pub(super) fn resolve(self, call: Call) -> Result<SocketAddr> {
        let (found, name) = match self {
            Self::Known(address) => return Ok(address),
            Self::Joined(name) => (name.to_socket_addrs(), name),
            Self::Apart(host, port) => ((&*host, port).to_socket_addrs(), host),
        };
        let found = found.map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidInput => call.invalid(format!("{name:?} is not HOST:PORT")),
            _ => call.error(ErrorKind::NotFound, format!("{name:?}: {error}")),
        })?;
        let best = found.min_by_key(SocketAddr::is_ipv6);
        best.ok_or_else(|| call.error(ErrorKind::NotFound, format!("{name:?} has no address")))
    }

    /// As [`Self::resolve`], without holding up the runtime's other tasks.
    #[cfg(feature = "tokio")]
    pub(super) async fn resolve_async(self, call: Call) -> Result<SocketAddr> {
        if let Self::Known(address) = self {
            return Ok(address);
        }
        let lookup = tokio::task::spawn_blocking(move || self.resolve(call)).await;
        lookup.map_err(|error| call.error(ErrorKind::Other, error.to_string()))?
    }
}
