//! The second rank, which plays whatever role the first orders.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cards::Verb;

use super::endpoint::{Endpoint, Note};

/// The verbs that can be echoed, by their numbers in a note.
const ECHOED: [Verb; 3] = [Verb::Send, Verb::Write, Verb::Datagram];

/// What the responder does until its next order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// It polls, and sends nothing.
    Poll,
    /// Likewise, after it has timed polls that find nothing.
    TimePolls,
    /// It answers each message of this verb and length with another.
    Echo(Verb, usize),
    /// It answers each SEND with one of this length, and sleeps between them.
    EchoAsleep(usize),
    /// It keeps away from its device for this long, and then polls.
    Compute(Duration),
    Quit,
}

impl Role {
    pub fn to_note(self) -> Note {
        match self {
            Self::Poll => [0; 3],
            Self::Echo(verb, bytes) => {
                let number = ECHOED.iter().take_while(|&&echoed| echoed != verb).count();
                [1, bytes as u32, number as u32]
            }
            Self::EchoAsleep(bytes) => [2, bytes as u32, 0],
            Self::Compute(time) => [3, time.as_micros() as u32, 0],
            Self::Quit => [4, 0, 0],
            Self::TimePolls => [5, 0, 0],
        }
    }

    fn from_note([kind, amount, verb]: Note) -> Option<Self> {
        Some(match kind {
            0 => Self::Poll,
            1 => Self::Echo(*ECHOED.get(verb as usize)?, amount as usize),
            2 => Self::EchoAsleep(amount as usize),
            3 => Self::Compute(Duration::from_micros(amount.into())),
            4 => Self::Quit,
            5 => Self::TimePolls,
            _ => return None,
        })
    }
}

/// Answers each order with the nanoseconds that its polls have worked since the one before.
pub fn serve(endpoint: &mut Endpoint) -> Result<()> {
    let mut role = Role::Poll;
    while role != Role::Quit {
        let (order, working) = play(endpoint, role)?;
        role = Role::from_note(order).context("a garbled order")?;
        match role {
            // What lies there is left from other trials.
            Role::Echo(Verb::Write, _) => _ = endpoint.take_stamp(),
            Role::TimePolls => _ = endpoint.time_idle_polls()?,
            _ => {}
        }
        endpoint.send_note([working.as_nanos().try_into().unwrap_or(u32::MAX), 0, 0])?;
    }
    Ok(())
}

/// Returns the next order, and the time that polls worked before the one that brought it.
fn play(endpoint: &mut Endpoint, role: Role) -> Result<(Note, Duration)> {
    (endpoint.arrivals, endpoint.working) = (0, Duration::ZERO);
    if let Role::Compute(time) = role {
        let start = Instant::now();
        while start.elapsed() < time {
            std::hint::spin_loop();
        }
    }
    loop {
        let (mut working, mut stamp) = (Duration::ZERO, None);
        let is_over = |it: &mut Endpoint| {
            working = it.working;
            it.note.is_some()
                || match role {
                    Role::Echo(Verb::Write, _) => {
                        stamp = it.take_stamp();
                        stamp.is_some()
                    }
                    Role::Echo(..) | Role::EchoAsleep(_) => std::mem::take(&mut it.arrivals) > 0,
                    _ => false,
                }
        };
        match role {
            Role::EchoAsleep(_) => endpoint.sleep(is_over)?,
            _ => endpoint.wait(is_over)?,
        }
        match (endpoint.note.take(), role) {
            (Some(order), _) => return Ok((order, working)),
            (_, Role::Echo(verb, bytes)) => {
                stamp.inspect(|&stamp| endpoint.stamp(bytes, stamp));
                endpoint.post(verb, bytes)?;
            }
            (_, Role::EchoAsleep(bytes)) => _ = endpoint.post(Verb::Send, bytes)?,
            _ => {}
        }
    }
}
