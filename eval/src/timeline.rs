//! Writes each rank's calls and messages in the Trace Event format, which Perfetto opens.

use anyhow::Result;
use replay::Waiting;
use serde_json::{Value, json};

use crate::units::Unit;

/// The file's name in the report's folder.
pub const FILE: &str = "timeline.json";
/// The most calls, and the most messages. Both together make about 40 MB, which a browser opens in seconds.
const MOST_EVENTS: usize = 100_000;

struct Call {
    rank: usize,
    name: String,
    end: f64,
    waiting: Waiting,
}

struct Message {
    from: usize,
    to: usize,
    received: f64,
    bytes: u64,
}

/// The earliest of events that come in any order, each with its time in seconds.
struct Earliest<T> {
    events: Vec<(f64, T)>,
    most: usize,
    /// Every event before this is kept.
    cut: f64,
}

impl<T> Earliest<T> {
    fn new(most: usize) -> Self {
        Self {
            events: Vec::new(),
            most,
            cut: f64::INFINITY,
        }
    }

    fn add(&mut self, time: f64, event: impl FnOnce() -> T) {
        if time < self.cut {
            self.events.push((time, event()));
        }
        if self.events.len() > 2 * self.most {
            self.trim();
        }
    }

    fn trim(&mut self) {
        self.events.sort_by(|a, b| a.0.total_cmp(&b.0));
        if let Some(&(time, _)) = self.events.get(self.most) {
            self.cut = time;
            self.events.truncate(self.most);
        }
    }

    fn before(&self, cut: f64) -> impl Iterator<Item = &(f64, T)> {
        self.events.iter().take_while(move |(time, _)| *time < cut)
    }
}

/// The start of a run, or all of it. Times are in seconds.
pub struct Timeline {
    is_predicted: bool,
    calls: Earliest<Call>,
    messages: Earliest<Message>,
    ranks: usize,
    end: f64,
}

impl Timeline {
    pub fn new(is_predicted: bool) -> Self {
        Self::holding(MOST_EVENTS, is_predicted)
    }

    fn holding(most: usize, is_predicted: bool) -> Self {
        Self {
            is_predicted,
            calls: Earliest::new(most),
            messages: Earliest::new(most),
            ranks: 0,
            end: 0.0,
        }
    }

    /// The file, and what it covers if that is not the whole run.
    pub fn finish(mut self) -> Result<(Vec<u8>, Option<String>)> {
        self.calls.trim();
        self.messages.trim();
        let cut = self.calls.cut.min(self.messages.cut);
        let covered = cut.is_finite().then(|| {
            let [cut, end] = [cut, self.end].map(|time| Unit::Seconds.show(time));
            format!("the first {cut} of {end}")
        });
        let kind = if self.is_predicted {
            "predicted"
        } else {
            "measured"
        };
        let titles = (0..self.ranks).flat_map(|rank| {
            let about = |what, args| json!({"ph": "M", "name": what, "pid": track(rank), "tid": track(rank), "args": args});
            [
                about("process_name", json!({"name": format!("Rank {rank}")})),
                about("process_sort_index", json!({"sort_index": rank})),
                about("thread_name", json!({"name": format!("MPI, {kind}")})),
            ]
        });
        let marks = covered.iter().flat_map(|covered| {
            let name = format!("Cut here: this file holds {covered}");
            [json!({"ph": "i", "s": "g", "name": name, "pid": track(0), "tid": track(0), "ts": microseconds(cut)})]
        });
        let calls = self
            .calls
            .before(cut)
            .map(|(start, call)| call.event(*start));
        let messages = self.messages.before(cut).enumerate();
        let messages = messages.flat_map(|(id, (sent, message))| message.events(id + 1, *sent));

        let mut file = Vec::from(r#"{"displayTimeUnit":"ns","traceEvents":["#);
        for (index, event) in titles.chain(marks).chain(calls).chain(messages).enumerate() {
            file.extend(if index == 0 { "\n" } else { ",\n" }.bytes());
            serde_json::to_writer(&mut file, &event)?;
        }
        file.extend(b"\n]}\n");
        Ok((file, covered))
    }
}

impl replay::Observer for Timeline {
    fn call(&mut self, rank: usize, name: &str, start: f64, end: f64, waiting: Waiting) {
        (self.ranks, self.end) = (self.ranks.max(rank + 1), self.end.max(end));
        self.calls.add(start, || Call {
            rank,
            name: name.into(),
            end,
            waiting,
        });
    }

    fn message(&mut self, from: usize, sent: f64, to: usize, received: f64, bytes: u64) {
        self.messages.add(sent, || Message {
            from,
            to,
            received,
            bytes,
        });
    }
}

impl Call {
    fn event(&self, start: f64) -> Value {
        let mut event = slice(self.rank, &self.name, start, self.end);
        for (cause, seconds) in self.waiting.causes().into_iter().filter(|it| it.1 > 0.0) {
            event["args"][format!("{cause}, µs")] = microseconds(seconds).into();
        }
        event
    }
}

impl Message {
    /// A slice of no length at each end, so that the arrow has something to hold even between calls.
    fn events(&self, id: usize, sent: f64) -> [Value; 2] {
        // An arrow that ends before it starts would be dropped.
        let received = self.received.max(sent + 1e-9);
        [
            (self.from, format!("to {}", self.to), sent, "flow_out"),
            (self.to, format!("from {}", self.from), received, "flow_in"),
        ]
        .map(|(rank, name, time, direction)| {
            let mut event = slice(rank, &name, time, time);
            event["bind_id"] = id.into();
            event[direction] = true.into();
            event["args"]["bytes"] = self.bytes.into();
            event
        })
    }
}

fn slice(rank: usize, name: &str, start: f64, end: f64) -> Value {
    // From rounded ends, so that neighbours do not overlap.
    let length = (nanoseconds(end) - nanoseconds(start)).max(0.0) / 1e3;
    json!({"ph": "X", "name": name, "pid": track(rank), "tid": track(rank), "ts": microseconds(start), "dur": length})
}

/// Perfetto takes process 0 for the kernel's idle task.
fn track(rank: usize) -> usize {
    rank + 1
}

fn nanoseconds(seconds: f64) -> f64 {
    (seconds * 1e9).round()
}

fn microseconds(seconds: f64) -> f64 {
    nanoseconds(seconds) / 1e3
}

#[cfg(test)]
mod tests {
    use replay::Observer;

    use super::*;

    /// Ten calls of a second on each of two ranks, one rank after the other, and a message from each of the first's.
    fn events(most: usize) -> (Vec<Value>, Option<String>) {
        let mut timeline = Timeline::holding(most, false);
        for (rank, name) in ["MPI_Send", "\"}]"].into_iter().enumerate() {
            for start in (0..10).map(f64::from) {
                timeline.call(rank, name, start, start + 1.0, Waiting::default());
                if rank == 0 {
                    timeline.message(0, start, 1, start + 0.5, 64);
                }
            }
        }
        let (file, covered) = timeline.finish().unwrap();
        let file: Value = serde_json::from_slice(&file).unwrap();
        (file["traceEvents"].as_array().unwrap().clone(), covered)
    }

    fn times(events: &[Value], name: &str) -> Vec<f64> {
        let named = events.iter().filter(|event| event["name"] == name);
        named.map(|it| it["ts"].as_f64().unwrap() / 1e6).collect()
    }

    #[test]
    fn each_message_is_an_arrow_between_its_ranks() {
        let (events, covered) = events(20);
        assert_eq!((times(&events, "\"}]").len(), covered), (10, None));
        let ends = events.iter().filter(|event| event["bind_id"] == 3);
        let ends = ends.map(|it| json!([it["pid"], it["ts"], it["flow_out"], it["flow_in"]]));
        let expected = [json!([1, 2e6, true, null]), json!([2, 2.5e6, null, true])];
        assert_eq!(Vec::from_iter(ends), expected);
    }

    #[test]
    fn a_long_run_is_cut_at_one_time_on_every_rank_and_says_so() {
        let (events, covered) = events(5);
        for name in ["MPI_Send", "\"}]", "to 1"] {
            assert_eq!(times(&events, name), [0.0, 1.0], "{name}");
        }
        assert_eq!(covered.unwrap(), "the first 2 s of 10 s");
        let mark = "Cut here: this file holds the first 2 s of 10 s";
        assert_eq!(times(&events, mark), [2.0]);
    }
}
