//! The connection manager: connecting [`Rc`](crate::Rc) queue pairs by address or name and port, on
//! every device. Its peers may be programs that use librdmacm.
//!
//! [`Listener`] and [`Connection`] wait for each step. A [`Channel`] never waits, and serves any
//! number of connections from one descriptor, which a [`Table`] can hold. On iWARP the side that connected must send first.
//!
//! ```
//! use std::time::Duration;
//! use verbs::cm::{Connection, Listener, Options};
//! use verbs::{Device, Peer, QpOptions};
//!
//! let device = Device::open_default()?;
//! let listener = Listener::bind(&device, (device.ip_address()?, 0))?;
//! let (address, server) = (listener.local_addr(), Peer::new(&device, QpOptions::new)?);
//! let accepting = std::thread::spawn(move || {
//!     let incoming = listener.next(Duration::from_secs(60))?;
//!     assert!(incoming.private_data().starts_with(b"hello"));
//!     let mut connection = incoming.accept(&server.qp, &Options::new())?;
//!     connection.wait_disconnect(Duration::from_secs(60))
//! });
//! let client = Peer::new(&device, QpOptions::new)?;
//! let connection = Connection::connect(&client.qp, address, &Options::new().private_data(b"hello"))?;
//! connection.disconnect()?;
//! accepting.join().unwrap()?;
//! # Ok::<(), verbs::Error>(())
//! ```

mod address;
mod channel;
mod connection;
mod endpoint;
mod options;
mod table;

pub use address::ToAddress;
pub use channel::{Channel, Event};
pub use connection::{Connection, Incoming, Listener};
pub use endpoint::{ConnectRequest, Endpoint, EndpointId};
pub use options::Options;
pub use provider::cm::{MAX_ACCEPT_DATA, MAX_CONNECT_DATA, MAX_REJECT_DATA};
pub use table::{Entry, Key, Table};
