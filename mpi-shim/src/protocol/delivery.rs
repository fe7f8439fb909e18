//! Gives active messages to their handlers, in the order in which each peer sent them.

use record::Key;

use super::active::{ActiveMessage, HandlerId, Stage};
use super::core::{Core, Handler};
use super::requests::After;
use crate::base::WorldRank;
use crate::mapping::Packet;

/// Runs an active message that came in one packet, or keeps it if it must wait.
#[inline(never)]
pub(super) fn run_in_place(core: &mut Core, packet: &Packet) {
    let (source, id) = (packet.source, HandlerId(packet.header.handler));
    core.recorder().handles_active(source.0, id.0);
    // SAFETY: a packet stays as it is until it is released, which comes after this.
    let bytes =
        unsafe { std::slice::from_raw_parts(packet.payload.as_ptr(), packet.payload.len()) };
    let parts = bytes.split_at_checked(packet.header.tag.0 as usize);
    let message = parts.map(|(header, payload)| ActiveMessage {
        source,
        header,
        payload,
        placed: false,
    });
    let next = message.filter(|_| core.messages.active.waiting(source) == 0);
    if !next.is_some_and(|message| with_handler(core, id, |it, core| it.handle(core, message))) {
        core.messages.queue_active(packet);
    }
}

/// Runs the active messages from `source` that waited, and says whether no more can run now. Those
/// that a handler adds are left for the next round, so that none can hold the rank for ever.
#[inline(never)]
pub(super) fn run_waiting(core: &mut Core, source: WorldRank) -> bool {
    for _ in 0..core.messages.active.waiting(source) {
        let Some(waiting) = core.messages.active.pop(source, |id| core.handlers.has(id)) else {
            return true;
        };
        core.activity().events += 1;
        let (id, message) = (waiting.handler, waiting.message(source));
        let key = Key::Active {
            from: source.0,
            handler: id.0,
        };
        let _step = core.recorder().following(key);
        core.recorder().handles_active(source.0, id.0);
        let Stage::Offered(offer) = waiting.stage else {
            with_handler(core, id, |handler, core| handler.handle(core, message));
            core.transport().outbox.spare.give(waiting.bytes);
            continue;
        };
        let handler = core.handlers.get_mut(id);
        let place = handler.and_then(|it| it.place(source, message.header, offer.len as usize));
        let messages = &mut core.messages;
        let (transport, requests) = (&mut messages.transport, &mut messages.tagged.requests);
        let request = requests.start();
        requests.slot(request).after = After::RunActive(source);
        transport.outbox.recorder().fetches(request.0, key);
        (messages.active).fetch(transport, (source, offer), waiting, place, request);
    }
    core.messages.active.waiting(source) == 0
}

/// Tells the handlers that nothing has happened for a long time.
pub fn report_stall(core: &mut Core) {
    for id in HandlerId::all() {
        with_handler(core, id, |handler, core| handler.on_stall(core));
    }
}

/// Says whether there was such a handler.
fn with_handler(
    core: &mut Core,
    id: HandlerId,
    call: impl FnOnce(&mut dyn Handler, &mut Core),
) -> bool {
    let Some(mut handler) = core.handlers.take(id) else {
        return false;
    };
    core.call_up(|core| call(&mut *handler, core));
    core.handlers.put_back(id, handler);
    true
}
