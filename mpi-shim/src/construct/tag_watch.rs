//! Turns the hang of ranks that make a communicator under different tags into an error.
//!
//! A rank's wait for a peer has stalled, and it holds that peer's message with another tag. Messages
//! arrive in order, so the peer is in another call, which needs this rank. Only a second thread
//! could end either wait. So a rank that has none tells the peer, which fails if it has none either.
#![forbid(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{bytes_of, try_pod_read_unaligned};

use crate::comm::{Channel, Process};
use crate::engine::{
    ActiveMessage, Core, Envelope, Failure, Handler, HandlerId, Lent, MatchTag, Unmatched,
};

const TAG_MISMATCH: HandlerId = HandlerId(5);
const WATCHED: [Channel; 2] = [Channel::Subgroup, Channel::Leaders];

/// Has this rank report such tags, and act on reports.
pub(crate) fn watch_tags(process: &Process) {
    let is_serial = Arc::clone(&process.is_serial);
    let watch = Box::new(TagWatch { is_serial });
    process.engine().lock().set_handler(TAG_MISMATCH, watch);
}

struct TagWatch {
    is_serial: Arc<AtomicBool>,
}

fn is_watched(transfer: &Unmatched) -> bool {
    transfer.is_receive && WATCHED.iter().any(|it| it.carries(transfer.envelope))
}

impl Handler for TagWatch {
    fn handle(&mut self, core: &mut Core, message: ActiveMessage<'_>) {
        if let Ok([theirs, own]) = try_pod_read_unaligned::<[u32; 2]>(message.header)
            && self.is_serial.load(Relaxed)
        {
            let reason = format!(
                "the ranks disagree on the tag of a new communicator: this one gave {own}, \
                 and world rank {} gave {theirs}",
                message.source
            );
            // A peer that loses contact with this rank may end the job before the call returns.
            runtime::error!("{reason}");
            core.fail(Failure::Handler(reason));
        }
    }

    fn on_stall(&mut self, core: &mut Core) {
        if !self.is_serial.load(Relaxed) {
            return;
        }
        for Unmatched { envelope, .. } in core.unmatched().into_iter().filter(is_watched) {
            let tag = MatchTag::ANY;
            if let Some(held) = core.probe(Envelope { tag, ..envelope }) {
                let tags = [envelope.tag.0, held.tag.0];
                core.send_active(envelope.peer, TAG_MISMATCH, bytes_of(&tags), Lent::EMPTY);
            }
        }
    }
}
