//! The times that the trials have taken, from all rounds together.

use std::time::Duration;

use anyhow::Result;
use cards::Verb;

/// A time of more than so many medians is a stall: a rank has lost its core.
const STALL: f64 = 3.0;

/// Times of one thing.
#[derive(Clone, Debug, Default)]
pub struct Series(Vec<f64>);

impl Series {
    pub fn of(count: usize, mut sample: impl FnMut() -> Result<Duration>) -> Result<Self> {
        let times = (0..count).map(|_| Ok(sample()?.as_secs_f64()));
        times.collect::<Result<_>>().map(Self)
    }

    pub fn push(&mut self, time: Duration) {
        self.0.push(time.as_secs_f64());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In seconds, and 0 if there are none. Stalls do not move it while they are the minority.
    pub fn median(&self) -> f64 {
        self.quantile(2)
    }

    /// The mean, without stalls. A program's time is a sum, so the slower of the usual cases count
    /// too, such as a receive from a socket that also sends an acknowledgement.
    pub fn usual(&self) -> f64 {
        let longest = STALL * self.median();
        let times = self.0.iter().copied().filter(|&time| time <= longest);
        Self(times.collect()).mean()
    }

    /// The time that one in `parts` stays below.
    fn quantile(&self, parts: usize) -> f64 {
        let mut times = self.0.clone();
        let place = times.len().checked_sub(1).map(|last| last / parts);
        place.map_or(0.0, |place| {
            *times.select_nth_unstable_by(place, f64::total_cmp).1
        })
    }

    fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / self.0.len().max(1) as f64
    }
}

/// One verb at one length. The first three series are the figures of the same name in [`cards::Range`].
#[derive(Clone, Debug)]
pub struct Point {
    pub verb: Verb,
    pub bytes: usize,
    pub latency: Series,
    pub overhead: Series,
    pub peer_overhead: Series,
    /// A burst of one request, and longer ones with their lengths.
    pub single: Series,
    pub bursts: Vec<(u32, Duration)>,
}

impl Point {
    pub fn new(verb: Verb, bytes: usize) -> Self {
        Self {
            verb,
            bytes,
            latency: Series::default(),
            overhead: Series::default(),
            peer_overhead: Series::default(),
            single: Series::default(),
            bursts: Vec::new(),
        }
    }

    /// The seconds that each further request adds to a burst. Bursts are long enough for stalls to
    /// hit most of them on a busy machine, so this takes lower quartiles.
    pub fn gap(&self) -> f64 {
        let single = self.single.quantile(4);
        let gap = |&(length, time): &(u32, Duration)| {
            (time.as_secs_f64() - single).max(0.0) / f64::from(length - 1)
        };
        Series(self.bursts.iter().map(gap).collect()).quantile(4)
    }
}

/// How the time of a short round trip depends on what the responder is doing.
#[derive(Clone, Debug, Default)]
pub struct RoundTrips {
    /// SENDs, a while apart, to a responder that polls and to one that sleeps.
    pub polling: Series,
    pub sleeping: Series,
    /// READs from one that polls, one that has just begun to compute, and one that has done so for long.
    pub read: Series,
    pub first_read: Series,
    pub later_read: Series,
}

#[derive(Clone, Debug, Default)]
pub struct Samples {
    /// Every point that the fabric allows. Those that there was no time for have no samples.
    pub points: Vec<Point>,
    pub round_trips: RoundTrips,
    /// Whether the peer's processor serves one-sided requests.
    pub needs_peer_cpu: bool,
    pub poll: Series,
    /// The share of the time in which the first rank did not have its core.
    pub descheduled: f64,
    /// Registering and deregistering, by the region's length.
    pub registration: [(usize, Series); 2],
}

impl Samples {
    /// Whether the first rank often lost its core, or stalls took more time than the work itself
    /// for over a third of the points.
    pub fn is_noisy(&self) -> bool {
        let measured = self.points.iter().filter(|it| !it.latency.is_empty());
        let (noisy, calm): (Vec<_>, Vec<_>) =
            measured.partition(|it| it.latency.mean() > 2.0 * it.latency.median());
        self.descheduled > 0.2 || 2 * noisy.len() > calm.len()
    }
}

#[test]
fn the_usual_time_has_the_slower_cases_in_it_and_no_stall() {
    let times = Series(vec![4.0, 4.0, 7.0, 4.0, 3000.0, 4.0, 7.0]);
    assert_eq!([times.median(), times.usual()], [4.0, 5.0]);
    assert_eq!(Series::default().usual(), 0.0);
}
