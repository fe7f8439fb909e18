//! The experiments and the quantities that they measure.

use serde::{Deserialize, Serialize};

use crate::units::Unit;

/// One of the questions that `eval` answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Experiment {
    Messages,
    Matching,
    Overlap,
    OneSided,
    Collectives,
    Algorithms,
    Memory,
    Prediction,
    Program,
}

/// The names of the built-in experiments.
pub const EXPERIMENTS: [&str; 7] = [
    "messages",
    "matching",
    "overlap",
    "one-sided",
    "collectives",
    "algorithms",
    "memory",
];

impl Experiment {
    pub const ALL: [Self; 9] = {
        use Experiment::*;
        [
            Messages,
            Matching,
            Overlap,
            OneSided,
            Collectives,
            Algorithms,
            Memory,
            Prediction,
            Program,
        ]
    };

    pub fn name(self) -> &'static str {
        match self {
            Self::Prediction => "prediction",
            Self::Program => "program",
            built_in => EXPERIMENTS[built_in as usize],
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Messages => "Latency and bandwidth",
            Self::Matching => "Matching",
            Self::Overlap => "Overlap",
            Self::OneSided => "Put and get",
            Self::Collectives => "Collectives",
            Self::Algorithms => "Algorithms",
            Self::Memory => "Memory at scale",
            Self::Prediction => "Prediction",
            Self::Program => "Your program",
        }
    }

    /// How it is measured.
    pub fn method(self) -> &'static str {
        match self {
            Self::Messages => {
                "Latency is half a round trip between two ranks. Bandwidth and the rate of 8 B \
                 messages come from windows of up to 64 non-blocking sends, each with a buffer of \
                 its own. N½ is the size that reaches half of the peak bandwidth."
            }
            Self::Matching => {
                "The latency of 8 B while both ranks hold a queue of posted receives, or of \
                 unexpected messages, that do not match. With wildcards, receives take any source."
            }
            Self::Overlap => {
                "One rank starts a transfer of 1 MiB, computes for four times as long as the transfer \
                 takes alone, and then waits. The share hidden is the part of the transfer's time \
                 that this rank did not lose, and CPU time is what its process spent beyond the \
                 computation. With tests, it calls MPI_Test 16 times on the way."
            }
            Self::OneSided => {
                "One rank moves data to or from another, and waits until it has arrived. Counts are \
                 for 1 MiB, over both ranks; copies are those made outside the device, and a \
                 server's are not counted."
            }
            Self::Collectives => {
                "The time of one call, in a loop of them. The root of a broadcast moves on with each \
                 call, a reduction sums 64-bit integers, and the size of an all-to-all is that for \
                 each peer."
            }
            Self::Algorithms => {
                "Each algorithm is written twice, and checked against a serial run. The halo \
                 exchange is one sweep of a Jacobi solver. The contraction multiplies block-sparse \
                 matrices in tasks of uneven size, handed out by a shared counter. The hash table \
                 inserts keys and then looks them up."
            }
            Self::Memory => {
                "Every rank exchanges a message with every other, and the largest count of any rank \
                 is shown. Ranks that talk to fewer peers need less, and a larger job gives each \
                 peer smaller buffers."
            }
            Self::Prediction => {
                "Each mapping runs under the card's rules, while every rank records its operations \
                 and its CPU time between them. The record is replayed under the card's costs, from \
                 MPI_Init to MPI_Finalize. The curves replay it with more latency on every request, \
                 or with another bandwidth."
            }
            Self::Program => {
                "Wall time runs from the launcher's start to its end. Time in MPI is the mean over \
                 the ranks. Message sizes are those under the defaults, with one-sided operations \
                 and the messages inside collectives."
            }
        }
    }

    /// What a result on `soft0` says about a card.
    pub fn carries_over(self) -> &'static str {
        match self {
            Self::Messages => {
                "Times do not carry over, and rankings need not: soft0 moves data with the CPU, and \
                 registers memory far more cheaply than a card."
            }
            Self::Matching => {
                "The shape of the curves carries over: the host matches on any device."
            }
            Self::Overlap => {
                "Whether a progress mode lets a transfer start carries over. The share hidden does \
                 not: a card moves data without a core, and soft0 needs one."
            }
            Self::OneSided => {
                "Counts hold for a card only if they were taken under its model (--card): plain \
                 soft0 registers and copies less. Times do not carry over: on shm, a shared or \
                 native put or get is one memcpy."
            }
            Self::Collectives | Self::Algorithms => {
                "Times do not carry over. Waiting for a busy peer does."
            }
            Self::Memory => {
                "Counts hold for a card only if they were taken under its model (--card), since \
                 buffers are sized to the device. Its own memory for each queue pair comes on top."
            }
            Self::Prediction => {
                "These times come from a model, and are no better than the card's costs. Nothing \
                 ran on the card."
            }
            Self::Program => {
                "Message sizes carry over, and measured times do not. Counters hold for a card only \
                 if they were taken under its model (--card): plain soft0 registers and copies less."
            }
        }
    }
}

/// Which way a quantity improves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Better {
    Lower,
    Higher,
    Neither,
}

macro_rules! metrics {
    ($($name:ident: $experiment:ident, $unit:ident, $better:ident, $title:literal;)*) => {
        /// A measured quantity.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Metric { $($name,)* }

        impl Metric {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub fn experiment(self) -> Experiment {
                match self { $(Self::$name => Experiment::$experiment,)* }
            }

            pub fn unit(self) -> Unit {
                match self { $(Self::$name => Unit::$unit,)* }
            }

            pub fn better(self) -> Better {
                match self { $(Self::$name => Better::$better,)* }
            }

            pub fn title(self) -> &'static str {
                match self { $(Self::$name => $title,)* }
            }
        }
    };
}

metrics! {
    Latency: Messages, Seconds, Lower, "Latency";
    Bandwidth: Messages, BytesPerSecond, Higher, "Bandwidth";
    MessageRate: Messages, PerSecond, Higher, "Message rate";
    PeakBandwidth: Messages, BytesPerSecond, Higher, "Peak bandwidth";
    HalfBandwidthSize: Messages, Bytes, Lower, "N½";
    ProtocolLatency: Messages, Seconds, Lower, "Eager against rendezvous";
    MatchingLatency: Matching, Seconds, Lower, "Latency past a queue";
    Overlap: Overlap, Fraction, Higher, "Share of a transfer hidden";
    OverlapCpu: Overlap, Seconds, Lower, "CPU time for a transfer";
    PeerWait: Overlap, Seconds, Lower, "Wait for a computing peer";
    ProgressLatency: Overlap, Seconds, Lower, "Latency by progress mode";
    SegmentOverlap: Overlap, Fraction, Higher, "Share hidden, by segments";
    SegmentTime: Overlap, Seconds, Lower, "Transfer time, by segments";
    TransferBandwidth: OneSided, BytesPerSecond, Higher, "Peak transfer bandwidth";
    TransferTime: OneSided, Seconds, Lower, "Time to move 8 B";
    CopiesPerByte: OneSided, Count, Lower, "Copies per byte";
    RequestsPerTransfer: OneSided, Count, Lower, "Work requests per transfer";
    RegistrationsPerTransfer: OneSided, Count, Lower, "Registrations per transfer";
    BarrierTime: Collectives, Seconds, Lower, "Barrier";
    BroadcastTime: Collectives, Seconds, Lower, "Broadcast";
    AllReduceTime: Collectives, Seconds, Lower, "All-reduce";
    AllToAllTime: Collectives, Seconds, Lower, "All-to-all";
    HaloTime: Algorithms, Seconds, Lower, "Halo exchange";
    ContractionTime: Algorithms, Seconds, Lower, "Irregular contraction";
    HashTableRate: Algorithms, PerSecond, Higher, "Distributed hash table";
    QueuePairs: Memory, Count, Lower, "Queue pairs per rank";
    BufferMemory: Memory, Bytes, Lower, "Packet buffers per rank";
    PredictedTime: Prediction, Seconds, Lower, "Predicted time";
    PredictedMpiTime: Prediction, Seconds, Lower, "Predicted time in MPI";
    ToleratedLatency: Prediction, Seconds, Neither, "Added latency that costs 5%";
    TimeByLatency: Prediction, Seconds, Lower, "Predicted time, by added latency";
    TimeByBandwidth: Prediction, Seconds, Lower, "Predicted time, by bandwidth";
    WallTime: Program, Seconds, Lower, "Wall time";
    RunTime: Program, Seconds, Lower, "Time from MPI_Init to MPI_Finalize";
    MpiTime: Program, Seconds, Lower, "Time in MPI";
    MessageSizes: Program, Count, Neither, "Message sizes";
    OneSidedSizes: Program, Count, Neither, "Sizes of one-sided operations that were no messages";
    Counter: Program, Count, Neither, "Counter";
}

impl Metric {
    /// What its measurements' `x` is.
    pub fn x_title(self) -> &'static str {
        match self.experiment() {
            _ if self == Self::TimeByLatency => "Added latency",
            _ if self == Self::TimeByBandwidth => "Bandwidth",
            Experiment::Matching => "Entries in the queue",
            Experiment::Overlap => "Segments",
            Experiment::Memory => "Ranks",
            _ => "Message size",
        }
    }

    /// A measurement's `x` in [`Self::x_unit`]. It is a whole number, so a time is in nanoseconds.
    pub fn x_value(self, x: u64) -> f64 {
        match self.x_unit() {
            Unit::Seconds => x as f64 / 1e9,
            _ => x as f64,
        }
    }

    /// What its measurements' `x` counts.
    pub fn x_unit(self) -> Unit {
        match self {
            Self::Latency
            | Self::Bandwidth
            | Self::ProtocolLatency
            | Self::MessageSizes
            | Self::OneSidedSizes => Unit::Bytes,
            Self::BroadcastTime | Self::AllReduceTime | Self::AllToAllTime => Unit::Bytes,
            Self::TimeByLatency => Unit::Seconds,
            Self::TimeByBandwidth => Unit::BytesPerSecond,
            _ => Unit::Count,
        }
    }
}

/// The size of a small message, wherever one size stands for all.
pub const SMALL: usize = 8;
/// The variant that runs the user's program on the system's MPI.
pub const BASELINE: &str = "baseline";
/// The variant of the user's program that changes no setting.
pub const DEFAULTS: &str = "defaults";
/// The variant that has all of the advised settings.
pub const ADVISED: &str = "advised";
/// The case of the overlap experiment that tells the progress modes apart.
pub const BUSY_RECEIVER: &str = "receiver";
/// The case of the overlap experiment in which the sender computes.
pub const BUSY_SENDER: &str = "sender";
/// The case of an experiment that writes to windows.
pub const PUT: &str = "put";
/// The case of an experiment that uses no one-sided call.
pub const TWO_SIDED: &str = "send/receive";
