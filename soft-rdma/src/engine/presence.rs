//! Whether the program is polling or away, and so which packets should wake the background thread.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::link::Links;
use crate::memory::{Directory, Interest};
use crate::os::Lock;

/// So many polls make a run: a program that arms a queue, looks once more and sleeps makes fewer.
/// The clock is read once in a run, and so are sockets beside rings, as an empty poll of a ring takes only 30 ns.
pub const RUN_OF_POLLS: u32 = 8;
/// The most polls that it takes to come back, for a program that keeps leaving packets until a tick.
/// `ib_write_lat` on `tcp` polls for its own completion, and then watches memory for the peer's WRITE.
const MOST_POLLS_TO_RETURN: u32 = 128;

struct State {
    polls_to_return: u32,
    /// How many queues are armed for any completion, and for solicited ones. A queue's event can be
    /// counted a moment before its arming is.
    armed: [i32; 2],
    published: Interest,
}

pub struct Presence {
    /// How many more polls bring the program back; zero while it is there. It changes under `state`.
    absence: AtomicU32,
    state: Lock<State>,
    directory: Arc<Directory>,
    links: Arc<Links>,
}

impl Presence {
    /// The program starts away.
    pub fn new(directory: Arc<Directory>, links: Arc<Links>) -> Self {
        let state = State {
            polls_to_return: RUN_OF_POLLS,
            armed: [0; 2],
            published: Interest::empty(),
        };
        let presence = Self {
            absence: 0.into(),
            state: Lock::new(state),
            directory,
            links,
        };
        presence.leave();
        presence
    }

    #[inline(always)]
    pub fn is_away(&self) -> bool {
        self.absence.load(SeqCst) > 0
    }

    /// Notes that the program is away. Every link must then be looked at once more.
    pub fn leave(&self) {
        let mut state = self.state.lock();
        self.absence.store(state.polls_to_return, SeqCst);
        self.publish(&mut state);
        self.links.watch_sockets(true);
    }

    /// Counts a poll of a program that is away, and says whether it is now back.
    #[cold]
    pub fn count_poll(&self) -> bool {
        let mut state = self.state.lock();
        let left = self.absence.load(Relaxed).saturating_sub(1);
        self.absence.store(left, SeqCst);
        if left == 0 {
            self.publish(&mut state);
            self.links.watch_sockets(false);
        }
        left == 0
    }

    /// Applies the present state to links that are new.
    pub fn refresh(&self) {
        let _state = self.state.lock();
        self.links.watch_sockets(self.is_away());
    }

    /// The background thread has done the program's work. If that had waited for a tick, the program
    /// left with no warning, and must poll for longer to come back.
    pub fn note_served(&self, has_waited: bool) {
        let mut state = self.state.lock();
        if has_waited {
            state.polls_to_return = MOST_POLLS_TO_RETURN.min(4 * state.polls_to_return);
        }
        if self.is_away() {
            self.absence.store(state.polls_to_return, SeqCst);
        }
    }

    /// The program has polled throughout a tick.
    pub fn note_steady(&self) {
        let mut state = self.state.lock();
        state.polls_to_return = RUN_OF_POLLS.max(state.polls_to_return / 2);
    }

    /// A completion queue that was armed for `earlier` is now armed for `armed`. If that is more, every
    /// link must then be looked at once more.
    pub fn count_armed(&self, earlier: Interest, armed: Interest) {
        let mut state = self.state.lock();
        for (kind, count) in [Interest::ANY, Interest::SOLICITED]
            .into_iter()
            .zip(&mut state.armed)
        {
            *count += i32::from(armed == kind) - i32::from(earlier == kind);
        }
        self.publish(&mut state);
    }

    /// Tells same-host peers which packets to ring for.
    fn publish(&self, state: &mut State) {
        let mut interest = Interest::empty();
        interest.set(Interest::ANY, state.armed[0] > 0);
        interest.set(Interest::SOLICITED, state.armed[1] > 0);
        interest.set(Interest::SERVICE, self.is_away());
        if std::mem::replace(&mut state.published, interest) != interest {
            self.directory.doorbell().set_interest(interest);
        }
    }
}
