//! Turns the hang of a collective that the ranks disagree on into an error.
//!
//! A rank whose wait has stalled asks each peer that it waits for about the call, once. The peer
//! answers when it knows that it will never do its part: it has left that call, or made another in
//! its place. The answer travels behind all that the peer has sent, so what is still unmatched
//! then is cancelled. A correct program pays for one question after a second of waiting.
#![forbid(unsafe_code)]

use bytemuck::{Pod, Zeroable, bytes_of, try_pod_read_unaligned};
use rustc_hash::{FxHashMap, FxHashSet};

use super::label::belongs_to;
use crate::comm::{Call, Channel, Contexts, Route};
use crate::engine::{self, ActiveMessage, Core, Engine, Handler, HandlerId, WorldRank};

const INQUIRY: HandlerId = HandlerId(3);
const WATCHED: [Channel; 3] = [
    Channel::Collective,
    Channel::PersistentCollective,
    Channel::Library,
];

#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
struct Inquiry {
    /// The waiter's call.
    call: Call,
    /// The number that the peer has for the communicator.
    context: u32,
    is_answer: u32,
}

/// Has this rank ask and answer such questions.
pub(crate) fn watch_for_mismatches(engine: &Engine, contexts: &Contexts) {
    let watch = Watch {
        contexts: contexts.clone(),
        asked: FxHashSet::default(),
        unanswered: FxHashSet::default(),
    };
    engine.lock().set_handler(INQUIRY, Box::new(watch));
}

struct Watch {
    contexts: Contexts,
    /// What this rank has asked, and whom.
    asked: FxHashSet<(WorldRank, Inquiry)>,
    /// What it has been asked, and by whom.
    unanswered: FxHashSet<(WorldRank, Inquiry)>,
}

impl Watch {
    /// Each unmatched transfer of a collective, with its peer and what to ask that.
    fn stalled(&self, core: &mut Core) -> Vec<(engine::RequestId, (WorldRank, Inquiry))> {
        let (running, mut stalled) = (self.contexts.running(), Vec::new());
        if running.is_empty() {
            return stalled;
        }
        let unmatched = core.unmatched();
        for (own, routes, calls) in running {
            let routes = routes.iter().map(|cell| cell.get());
            let routes: FxHashMap<_, _> = routes.map(|it| (it.process, it)).collect();
            for transfer in &unmatched {
                let (envelope, peer) = (transfer.envelope, transfer.envelope.peer);
                let Some(&route) = routes.get(&peer) else {
                    continue;
                };
                let context = if transfer.is_receive {
                    own
                } else {
                    route.context
                };
                let is_in = |channel| Route { context, ..route }.envelope(channel, envelope.tag);
                if let Some(channel) = WATCHED.into_iter().find(|&it| is_in(it) == envelope)
                    && let Some(&call) = calls
                        .iter()
                        .find(|&&it| belongs_to(channel, envelope.tag, it))
                {
                    let inquiry = Inquiry {
                        call,
                        context: route.context,
                        is_answer: 0,
                    };
                    stalled.push((transfer.request, (peer, inquiry)));
                }
            }
        }
        stalled
    }

    fn answer_those_passed(&mut self, core: &mut Core) {
        let has_passed = |(_, it): &(_, Inquiry)| self.contexts.has_passed(it.context, it.call);
        for (waiter, inquiry) in self.unanswered.extract_if(has_passed) {
            let answer = Inquiry {
                is_answer: 1,
                ..inquiry
            };
            core.send_active(waiter, INQUIRY, bytes_of(&answer), engine::Lent::EMPTY);
        }
    }
}

impl Handler for Watch {
    fn handle(&mut self, core: &mut Core, message: ActiveMessage<'_>) {
        let Ok(mut inquiry) = try_pod_read_unaligned::<Inquiry>(message.header) else {
            return;
        };
        let is_answer = std::mem::take(&mut inquiry.is_answer) != 0;
        let subject = (message.source, inquiry);
        if !is_answer {
            self.unanswered.insert(subject);
            self.answer_those_passed(core);
        } else if self.asked.remove(&subject) {
            for (request, _) in self.stalled(core).into_iter().filter(|it| it.1 == subject) {
                core.cancel(request);
            }
        }
    }

    /// A rank that has left a question open, and is part of a hang, comes here sooner or later.
    fn on_stall(&mut self, core: &mut Core) {
        self.answer_those_passed(core);
        let due: FxHashSet<_> = self.stalled(core).into_iter().map(|it| it.1).collect();
        for (peer, inquiry) in due.difference(&self.asked) {
            core.send_active(*peer, INQUIRY, bytes_of(inquiry), engine::Lent::EMPTY);
        }
        self.asked = due;
    }
}
