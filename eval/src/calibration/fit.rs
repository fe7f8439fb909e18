//! Turns samples into a card's costs: a straight line between each two lengths that were measured.

use std::time::Duration;

use cards::{Costs, Range, Verb};

use super::endpoint::is_answered;
use super::samples::{Point, Samples, Series};

/// A time as a fixed part and a part for each byte, neither of them negative.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Line {
    us: f64,
    ns_per_byte: f64,
}

impl Line {
    /// Through two lengths with their seconds, or as near to both as it may come.
    fn through([(short, first), (long, second)]: [(usize, f64); 2]) -> Self {
        let (short, long) = (short as f64, long as f64);
        let slope = (second - first) / (long - short);
        let (fixed, slope) = match first - slope * short {
            _ if long <= short || slope <= 0.0 => (first.midpoint(second), 0.0),
            ..0.0 => (0.0, (first / short).midpoint(second / long)),
            fixed => (fixed, slope),
        };
        Self {
            us: rounded(fixed * 1e6),
            ns_per_byte: rounded(slope * 1e9),
        }
    }
}

/// To four significant digits, which is more than any measurement has.
fn rounded(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}

pub fn costs(samples: &Samples, first_contact: Duration) -> Costs {
    let registration = samples.registration.each_ref();
    let registration = Line::through(registration.map(|(bytes, times)| (*bytes, times.usual())));
    let mut assumed = Vec::new();
    let mut added = |name: &str, slow: &Series, usual: &Series| {
        if slow.is_empty() {
            assumed.push(name.into());
        }
        rounded((slow.usual() - usual.usual()).max(0.0) * 1e6)
    };
    let trips = &samples.round_trips;
    let wakeup_us = added("wakeup_us", &trips.sleeping, &trips.polling);
    let [service_us, takeover_us] = match samples.needs_peer_cpu {
        true => [
            added("service_us", &trips.later_read, &trips.read),
            added("takeover_us", &trips.first_read, &trips.read),
        ],
        false => [0.0; 2],
    };
    let verbs = crate::results::distinct(samples.points.iter().map(|point| point.verb));
    let ranges = verbs.into_iter().map(|verb| ranges(verb, &samples.points));
    Costs {
        registration_us: registration.us,
        registration_ns_per_byte: registration.ns_per_byte,
        connection_us: rounded(first_contact.as_secs_f64() * 1e6),
        poll_us: rounded(samples.poll.usual() * 1e6),
        wakeup_us,
        service_us,
        takeover_us,
        assumed,
        range: ranges.flatten().collect(),
    }
}

/// The ranges of a verb that the fabric has. The shortest SEND must have been measured.
fn ranges(verb: Verb, points: &[Point]) -> Vec<Range> {
    let of_verb = || points.iter().filter(|point| point.verb == verb);
    let mut measured: Vec<_> = of_verb().filter(|it| !it.latency.is_empty()).collect();
    measured.sort_by_key(|point| point.bytes);
    let (&[first, ..], &[.., last]) = (&measured[..], &measured[..]) else {
        return like_sends(verb, points);
    };
    let mut ranges: Vec<_> = (measured.windows(2).map(|pair| range([pair[0], pair[1]]))).collect();
    // Noise tilts a line between near lengths, which must therefore not be followed far.
    let beyond = Range {
        from_bytes: last.bytes as u64 + 1,
        ..range([first, last])
    };
    ranges.push(match of_verb().any(|point| point.bytes > last.bytes) {
        true => assumed(beyond),
        false => beyond,
    });
    ranges[0].from_bytes = 0;
    ranges
}

fn range(ends: [&Point; 2]) -> Range {
    let line = |time: fn(&Point) -> f64| Line::through(ends.map(|end| (end.bytes, time(end))));
    // The latency includes both overheads, so only a stall can have made one longer.
    let latency = line(|it| it.latency.usual());
    let overhead = line(|it| it.overhead.usual().min(it.latency.usual()));
    let peer_overhead = line(|it| it.peer_overhead.usual().min(it.latency.usual()));
    let gap = line(Point::gap);
    Range {
        verbs: vec![ends[0].verb],
        from_bytes: ends[0].bytes as u64,
        latency_us: latency.us,
        latency_ns_per_byte: Some(latency.ns_per_byte),
        overhead_us: overhead.us,
        overhead_ns_per_byte: overhead.ns_per_byte,
        peer_overhead_us: peer_overhead.us,
        peer_overhead_ns_per_byte: peer_overhead.ns_per_byte,
        gap_us: gap.us,
        gap_ns_per_byte: gap.ns_per_byte,
        assumed: Vec::new(),
    }
}

/// The costs of SENDs, there and back if need be, for a verb that could not be measured.
fn like_sends(verb: Verb, points: &[Point]) -> Vec<Range> {
    let trips = if is_answered(verb) { 2.0 } else { 1.0 };
    let adapt = |range: Range| Range {
        verbs: vec![verb],
        latency_us: trips * range.latency_us,
        ..assumed(range)
    };
    ranges(Verb::Send, points).into_iter().map(adapt).collect()
}

fn assumed(range: Range) -> Range {
    let names = range.figures().into_iter().map(|(name, _)| name.into());
    Range {
        assumed: names.collect(),
        ..range
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A point of a fabric with 2 µs of latency and 1 ns for each byte, in which one sample stalled.
    fn measured(verb: Verb, bytes: usize) -> Point {
        let mut point = Point::new(verb, bytes);
        for stall in [0, 5_000_000, 0] {
            let time = |nanoseconds| Duration::from_nanos(nanoseconds as u64 + stall);
            point.latency.push(time(2000 + bytes));
            point.overhead.push(time(100));
            point.single.push(time(4000));
            point.bursts.push((11, time(4000 + 10 * (300 + bytes))));
        }
        point
    }

    #[test]
    fn a_fabrics_figures_are_found_in_spite_of_stalls() {
        let points = [8, 16384, 1024].map(|bytes| measured(Verb::Write, bytes));
        let found = ranges(Verb::Write, &points);
        let expected = [0, 1024, 16385].map(|from_bytes| Range {
            verbs: vec![Verb::Write],
            from_bytes,
            latency_us: 2.0,
            latency_ns_per_byte: Some(1.0),
            overhead_us: 0.1,
            gap_us: 0.3,
            gap_ns_per_byte: 1.0,
            ..Range::default()
        });
        assert_eq!(found, expected);
    }

    #[test]
    fn what_there_was_no_time_for_is_marked_as_assumed() {
        let points = vec![
            measured(Verb::Send, 8),
            measured(Verb::Send, 1024),
            Point::new(Verb::Send, 16384),
            Point::new(Verb::Read, 8),
        ];
        let samples = Samples {
            points,
            ..Samples::default()
        };
        let costs = costs(&samples, Duration::ZERO);
        let found = (costs.range.iter())
            .map(|it| (it.verbs[0], it.from_bytes, it.latency_us, it.assumed.len()));
        let expected = [
            (Verb::Send, 0, 2.0, 0),
            (Verb::Send, 1025, 2.0, 8),
            (Verb::Read, 0, 4.0, 8),
            (Verb::Read, 1025, 4.0, 8),
        ];
        assert_eq!(Vec::from_iter(found), expected);
        assert_eq!(costs.assumed, ["wakeup_us"]);
    }

    #[test]
    fn no_part_of_a_line_is_negative() {
        let line = |us, ns_per_byte| Line { us, ns_per_byte };
        assert_eq!(Line::through([(1000, 3e-6), (2000, 1e-6)]), line(2.0, 0.0));
        assert_eq!(Line::through([(1000, 1e-6), (2000, 4e-6)]), line(0.0, 1.5));
        assert_eq!(Line::through([(8, 1e-6), (8, 1e-6)]), line(1.0, 0.0));
    }
}
