//! A round of progress: polls the devices, takes the packets, and runs what they have made ready.

use record::Key;

use super::core::Core;
use super::delivery::{run_in_place, run_waiting};
use super::messages::Next;
use super::requests::After;

/// Where packets land without the device's help, a waiter polls it only once in this many rounds,
const ROUNDS_PER_POLL: u32 = 64;
/// and looks at memory this often in each of the others.
const LOOKS: usize = 8;
/// A rank that is never idle runs its timers once in this many rounds.
const ROUNDS_PER_CLOCK: u32 = 4096;
/// A sender that never pauses is left after this many packets, so that a round ends.
const PACKETS_PER_ROUND: usize = 1 << 14;

/// Who makes a round of progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Round {
    /// A thread that will make the next one at once.
    Spinning,
    /// A thread of the application that needs everything looked at.
    Full,
    /// The progress thread.
    Background,
}

impl Round {
    /// Does what can be done without waiting. The caller stops the rank if this unwinds.
    #[inline(never)]
    pub fn run(self, core: &mut Core) {
        if core.activity().has_failed() {
            return;
        }
        core.rounds = core.rounds.wrapping_add(1);
        let transport = &mut core.messages.transport;
        let is_thorough = self != Round::Spinning
            || core.rounds.is_multiple_of(ROUNDS_PER_POLL)
            || !transport.transfers.is_empty();
        let (mut looks, mut may_stop_early) = (LOOKS, true);
        if transport.paths().poll(is_thorough) || transport.has_follow_up() {
            if core.rounds.is_multiple_of(ROUNDS_PER_CLOCK) {
                transport.run_timers(std::time::Instant::now());
            }
            // A look beyond the last packet that anyone waits for costs a cache miss. But a
            // completion may be a nudge, which stands for every packet before it.
            (looks, may_stop_early) = (
                0,
                self == Round::Spinning && !transport.paths().completions.has_arrivals(),
            );
        }
        for _ in 0..PACKETS_PER_ROUND {
            let Some(packet) = core.transport().channel().next(std::mem::take(&mut looks)) else {
                break;
            };
            let _step = core.recorder().handling(packet.source.0);
            match core.messages.handle(&packet) {
                Next::Nothing => {}
                Next::RunInPlace => run_in_place(core, &{ packet }),
                Next::RunWaiting => _ = run_waiting(core, packet.source),
            }
            core.transport().channel().release(&packet);
            let is_awaited = core.messages.tagged.receives > 0 || core.messages.is_reassembling();
            if (may_stop_early && !is_awaited) || core.activity().has_failed() {
                break;
            }
        }
        let followers = core.tasks.len() | core.messages.tagged.requests.due.len();
        if followers != 0 || core.messages.transport.has_follow_up() {
            self.follow_up(core);
        }
    }

    /// The part of a round that needs nothing from the devices.
    #[inline(never)]
    pub fn follow_up(self, core: &mut Core) {
        core.transport().finish_transfers();
        let mut index = 0;
        while let Some(link) = core.transport().paths().pending.get(index)
            && !core.activity().has_failed()
        {
            let peer = core.transport().paths().carried_by(link);
            let has_run_all = peer.is_none_or(|peer| run_waiting(core, peer));
            match core.transport().resume(link) && has_run_all {
                true => core.transport().paths().pending.remove(index),
                false => index += 1,
            }
        }
        core.messages.tagged.collect(&mut core.messages.transport);
        while !core.activity().has_failed()
            && let Some((after, outcome)) = core.messages.tagged.requests.due.pop_front()
        {
            match after {
                After::Call(number) => {
                    let callback = core.callbacks.remove(number as usize);
                    core.call_up(|core| callback(core, outcome));
                }
                After::RunActive(peer) => core
                    .messages
                    .active
                    .on_fetched(&mut core.messages.transport, peer),
                After::Keep | After::Forget => {}
            }
            core.activity().events += 1;
        }
        if core.tasks.len() > 0 && !core.activity().has_failed() {
            run_tasks(
                core,
                self == Round::Background || crate::base::os::is_helper(),
            );
        }
    }
}

/// Runs the tasks, oldest first, if anything has happened since they last ran.
fn run_tasks(core: &mut Core, in_background: bool) {
    let events = core.activity().events;
    // If one unwinds, the rank stops before any is dropped with the memory that it owns.
    let Some(mut tasks) = core.tasks.take_if_due(events, in_background) else {
        return;
    };
    tasks.retain_mut(|(task, request)| {
        let may_run = !in_background || task.runs_in_background();
        let _step = core.recorder().following(Key::Request(request.0));
        let is_finished = may_run && core.call_up(|core| task.advance(core));
        core.recorder().completes(request.0);
        if is_finished {
            // No one can see this before the task has been dropped, as the lock is held.
            core.messages.tagged.requests.complete(*request);
            core.activity().note_work();
        }
        !is_finished
    });
    core.tasks.put_back(tasks);
}
