//! Turns what the application's threads do into one sequence of events.

use rustc_hash::FxHashMap;

use super::brief::Tallies;
use crate::{Action, Awaited, Cause, Event, Nanos, Time, Writer};

/// Fruitless tests with less than this between them are a spin: the program waits, and does not compute.
const SPIN_GAP: Nanos = 1_000;

/// The start of a call that may yet turn out to be part of a spin, and so is not written yet.
struct Opening {
    computed: Time,
    name: u32,
    /// The library's work before its round of progress, and the round's time.
    poll: Option<(Time, Nanos)>,
}

struct Spin {
    name: u32,
    calls: u64,
    wall: Nanos,
}

#[derive(Default)]
pub struct Application {
    names: Vec<&'static str>,
    /// Their places, by their addresses.
    numbers: FxHashMap<usize, u32>,
    marks: u64,
    /// The time since the last event. If it has waited, that came first.
    waited: Nanos,
    spent: Time,
    opening: Option<Opening>,
    /// By function, the fruitless tests that have followed one. It is empty unless the last call was one.
    spins: Vec<Spin>,
    /// By peer and by whether they are loads, the operations on mapped windows and their bytes.
    mapped: FxHashMap<(u32, bool), (u64, u64)>,
}

impl Application {
    #[inline]
    pub fn spend(&mut self, wall: Nanos, excluded: Nanos) {
        self.spent.wall += wall;
        self.spent.excluded += excluded.min(wall);
    }

    pub fn enter(&mut self, out: &mut Writer, name: &'static str) {
        let number = self.numbers.entry(name.as_ptr().addr()).or_insert_with(|| {
            out.write(&Event::Name(name.into()));
            self.names.push(name);
            self.names.len() as u32 - 1
        });
        self.opening = Some(Opening {
            name: *number,
            computed: std::mem::take(&mut self.spent),
            poll: None,
        });
    }

    pub fn leave(&mut self, out: &mut Writer, tallies: &Tallies) {
        if let Some(Opening {
            name, poll: None, ..
        }) = self.opening
        {
            tallies.note(
                self.names[name as usize],
                self.spent.wall - self.spent.excluded,
            );
        }
        let Some(Opening {
            computed,
            name,
            poll: Some((before, round)),
        }) = self.opening
        else {
            return self.write(out, &Event::Leave);
        };
        let is_tight = computed.wall - computed.excluded < SPIN_GAP;
        let (calls, wall) = if is_tight && !self.spins.is_empty() {
            self.opening = None;
            let after = std::mem::take(&mut self.spent);
            (1, computed.wall + before.wall + round + after.wall)
        } else {
            self.write(out, &Event::Leave);
            (0, 0)
        };
        match self.spins.iter_mut().find(|it| it.name == name) {
            Some(spin) => (spin.calls, spin.wall) = (spin.calls + calls, spin.wall + wall),
            None => self.spins.push(Spin { name, calls, wall }),
        }
    }

    /// It stops working, and polls until something happens. With no event since it last did, this
    /// is still the same wait.
    pub fn start_waiting(&mut self, out: &mut Writer) {
        if self.waited == 0 {
            self.catch_up(out);
        }
    }

    /// Whether it has waited since its last event.
    pub fn has_waited(&self) -> bool {
        self.waited > 0
    }

    pub fn stop_waiting(&mut self) {
        self.waited += std::mem::take(&mut self.spent).wall;
    }

    pub fn start_poll(&mut self, out: &mut Writer) {
        match &mut self.opening {
            Some(Opening {
                poll: poll @ None, ..
            }) => {
                *poll = Some((std::mem::take(&mut self.spent), 0));
            }
            _ => self.catch_up(out),
        }
    }

    pub fn stop_poll(&mut self, out: &mut Writer) {
        let wall = std::mem::take(&mut self.spent).wall;
        match self.opening.as_mut().and_then(|it| it.poll.as_mut()) {
            Some((_, round)) => *round = wall,
            None => self.write(out, &Event::Poll(wall)),
        }
    }

    /// It could not have come this far without `cause`.
    pub fn need(&mut self, out: &mut Writer, cause: Cause, awaited: Awaited) {
        if self.waited == 0 {
            self.catch_up(out);
        }
        let wall = std::mem::take(&mut self.waited);
        out.write(&Event::Wait {
            cause,
            awaited,
            wall,
        });
    }

    pub fn mark(&mut self, out: &mut Writer) -> Cause {
        self.write(out, &Event::Mark);
        self.marks += 1;
        Cause::Mark(self.marks)
    }

    pub fn act(&mut self, out: &mut Writer, action: Action) {
        self.write(out, &Event::Act(action));
    }

    pub fn count_mapped(&mut self, peer: u32, is_load: bool, len: u64) {
        let (operations, bytes) = self.mapped.entry((peer, is_load)).or_default();
        (*operations, *bytes) = (*operations + 1, *bytes + len);
    }

    pub fn finalize(mut self, out: &mut Writer, tallies: &Tallies) {
        self.catch_up(out);
        for (name, text) in (0..).zip(self.names) {
            if let Some((calls, wall)) = tallies.total(text) {
                out.write(&Event::Untimed { name, calls, wall });
            }
        }
        for ((peer, are_loads), (operations, bytes)) in self.mapped {
            out.write(&Event::Mapped {
                peer,
                are_loads,
                operations,
                bytes,
            });
        }
        out.write(&Event::Finalize);
    }

    /// Writes an event behind all that came before it.
    fn write(&mut self, out: &mut Writer, event: &Event) {
        self.catch_up(out);
        out.write(event);
    }

    fn catch_up(&mut self, out: &mut Writer) {
        while let Some(Spin { name, calls, wall }) = self.spins.pop() {
            if calls > 0 {
                out.write(&Event::Spin { name, calls, wall });
            }
        }
        if let Some(opening) = self.opening.take() {
            write_run(out, opening.computed);
            out.write(&Event::Enter(opening.name));
            if let Some((before, round)) = opening.poll {
                write_run(out, before);
                out.write(&Event::Poll(round));
            }
        }
        if self.waited > 0 {
            out.write(&Event::Stall(std::mem::take(&mut self.waited)));
        }
        write_run(out, std::mem::take(&mut self.spent));
    }
}

fn write_run(out: &mut Writer, time: Time) {
    if time.wall > 0 {
        out.write(&Event::Run(time));
    }
}

#[test]
fn a_loop_that_tests_with_two_functions_in_turn_is_one_spin() {
    use crate::file::tests::{HEADER, events_in};
    let (folder, tallies) = (tempfile::tempdir().unwrap(), Tallies::new());
    let mut out = Writer::create(folder.path(), &HEADER).unwrap();
    let mut application = Application::default();
    for name in ["MPI_Test", "MPI_Iprobe"].repeat(500) {
        application.spend(SPIN_GAP / 10, 0);
        application.enter(&mut out, name);
        application.start_poll(&mut out);
        application.stop_poll(&mut out);
        application.leave(&mut out, &tallies);
    }
    application.finalize(&mut out, &tallies);
    out.finish().unwrap();
    let events = events_in(folder.path()).unwrap();
    for (name, calls) in [(0, 499), (1, 500)] {
        let wall = calls * SPIN_GAP / 10;
        assert!(events.contains(&Event::Spin { name, calls, wall }));
    }
}
