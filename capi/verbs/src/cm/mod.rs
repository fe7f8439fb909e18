//! librdmacm. The device's connection manager speaks the protocol; this module keeps the C structs
//! in step with it, and moves the queue pairs that programs make on their ids.
//!
//! From the bottom: `channel`, `id` and `event` are the C objects, `queues` is what is made on an id,
//! `manager` owns the ids, and `dispatch` applies events to them. The rest are the calls that use these.

mod addrinfo;
mod channel;
mod connection;
mod dispatch;
mod endpoint;
mod event;
mod id;
mod manager;
mod multicast;
mod queues;
