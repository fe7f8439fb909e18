//! What Farside aims at in each row.

/// How far a figure may fall behind another: 1 is level, and less is ahead.
#[derive(Clone, Copy)]
pub enum Target {
    BestPeer(f64),
    Floor(f64),
    /// A bound on the figure itself.
    Under(f64),
}

/// The start of a yardstick row, and its target on `shm` and on `tcp`.
const YARDSTICK: [(&str, f64, f64); 10] = [
    ("latency_64KiB", 1.0, 1.0),
    ("latency", 0.9, 1.0),
    ("allreduce", 0.8, 1.0),
    ("rate", 1.0 / 1.3, 1.0 / 15.0),
    ("bandwidth", 1.0 / 1.1, 1.0),
    ("match", 1.0, 0.05),
    ("send", 0.05, 2.0),
    ("get", 1.25, 0.02),
    ("put_flush", 1.0, 1.0),
    ("put_bandwidth", 1.0 / 0.95, 1.0),
];

/// For the geometric mean of the application-like rows, each against its best peer.
pub const MEAN_OF_PATTERNS: f64 = 0.85;

fn yardstick(row: &str) -> Option<(&str, f64, f64)> {
    YARDSTICK
        .into_iter()
        .find(|(start, ..)| row.starts_with(start))
}

pub fn yardstick_shm(row: &str) -> Option<Target> {
    Some(Target::BestPeer(yardstick(row)?.1))
}

pub fn yardstick_tcp(row: &str) -> Option<Target> {
    Some(Target::BestPeer(yardstick(row)?.2))
}

pub fn pattern(_: &str) -> Option<Target> {
    Some(Target::BestPeer(1.15))
}

pub fn within_twice(_: &str) -> Option<Target> {
    Some(Target::BestPeer(2.0))
}

pub fn within_3_percent(_: &str) -> Option<Target> {
    Some(Target::BestPeer(1.03))
}

pub fn within_a_quarter(_: &str) -> Option<Target> {
    Some(Target::BestPeer(1.25))
}

pub fn perftest_shm(row: &str) -> Option<Target> {
    (row == "ib_send_lat").then_some(Target::Floor(2.5))
}

pub fn application(_: &str) -> Option<Target> {
    Some(Target::BestPeer(1.0))
}

pub fn instructions(row: &str) -> Option<Target> {
    (row == "send_8B").then_some(Target::Under(220.0))
}

pub fn idle(_: &str) -> Option<Target> {
    Some(Target::Under(0.1))
}

pub fn none(_: &str) -> Option<Target> {
    None
}
