//! What both kinds of set-up do, and what they report.

use std::os::fd::RawFd;
use std::time::Instant;

use verbs::QueuePair;

use crate::base::Result;
use crate::path::directory::Contact;
use crate::path::link::LinkId;

/// What has become of a call. The bytes are those that the other rank sent, perhaps padded.
#[derive(Debug)]
pub enum Notice {
    /// Someone calls. It must be accepted or refused before the next notice is taken.
    Call(Vec<u8>),
    /// The queue pair is ready to send.
    Established(LinkId, Vec<u8>),
    Refused(LinkId, Vec<u8>),
    /// One side has waited too long for the other, which may only be busy.
    Unanswered(LinkId),
    Failed(LinkId, String),
    /// The peer has ended the connection.
    Closed(LinkId),
}

/// Finds the queue pair of a link.
pub type QueuePairs<'a> = &'a dyn Fn(LinkId) -> Option<&'a QueuePair>;

/// Connects the queue pairs of one device.
pub trait Setup: Send {
    /// Enters where others call this rank.
    fn describe(&self, contact: &mut Contact);
    /// It is readable when there may be a notice.
    fn descriptor(&self) -> RawFd;
    fn dial(&mut self, link: LinkId, qp: &QueuePair, peer: &Contact, hello: &[u8]) -> Result<()>;
    /// Accepts the last call.
    fn accept(&mut self, link: LinkId, qp: &QueuePair, hello: &[u8]) -> Result<()>;
    /// Refuses the last call.
    fn refuse(&mut self, reason: &[u8]);
    /// Ends the attempt or the connection of `link`, which no later notice names.
    fn forget(&mut self, link: LinkId);
    /// Takes the calls as far as they go, until there is a notice or nothing to do.
    fn next(&mut self, now: Instant, qps: QueuePairs<'_>) -> Result<Option<Notice>>;
}
