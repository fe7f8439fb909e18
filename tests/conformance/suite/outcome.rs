//! All that two sides see of a fault, as one line that a case can state for each device.
//!
//! `"REM_ACCESS_ERR in ERR / nothing in ERR with QP_ACCESS_ERR"` says that A polled one completion
//! with that status and ended in ERR, and that B polled none, ended in ERR and had that
//! asynchronous event.

use std::thread;
use std::time::{Duration, Instant};

use verbs::{EventSource, Memory, Service};

use crate::rig::{PAUSE, Side};
use crate::subject::{by_model, patience};

#[derive(Default)]
struct Seen {
    statuses: Vec<String>,
    events: Vec<String>,
}

/// Waits for the outcome that is expected of the device, and checks that nothing follows it, and
/// that each completion gave its memory back. The three are the strict one, `rxe`'s and `siw`'s.
#[track_caller]
pub fn assert_outcome<T: Service>(a: &mut Side<T>, b: &mut Side<T>, [strict, rxe, siw]: [&str; 3]) {
    let (expected, start) = (by_model(strict, rxe, siw), Instant::now());
    let (mut sides, mut seen) = ([a, b], Default::default());
    while look(&mut sides, &mut seen) != expected && start.elapsed() < patience() {
        thread::sleep(Duration::from_millis(2));
    }
    thread::sleep(PAUSE);
    assert_eq!(look(&mut sides, &mut seen), expected);
}

/// Adds what is new to `seen`, and describes it all.
fn look<T: Service>(sides: &mut [&mut Side<T>; 2], seen: &mut [Seen; 2]) -> String {
    for at in 0..2 {
        while let Some(completion) = sides[at].cq.poll().unwrap() {
            assert!(
                !matches!(completion.memory(), Memory::None),
                "{completion:?}"
            );
            seen[at].statuses.push(completion.status().to_string());
        }
        // The two may share a device.
        while let Some(event) = sides[at].device().poll_event().unwrap() {
            let is_source = |side: &&mut Side<T>| event.source == EventSource::Qp(side.qp.id());
            let owner = sides.iter().position(is_source).unwrap_or(at);
            seen[owner].events.push(event.kind.to_string());
        }
    }
    let describe = |at: usize| {
        let Seen { statuses, events } = &seen[at];
        let polled = match statuses[..] {
            [] => "nothing".into(),
            _ => statuses.join(" "),
        };
        let events: String = events.iter().flat_map(|kind| [" with ", kind]).collect();
        format!("{polled} in {}{events}", sides[at].state())
    };
    format!("{} / {}", describe(0), describe(1))
}
