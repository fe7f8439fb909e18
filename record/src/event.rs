//! What a record holds.

use cards::Verb;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// A time in nanoseconds.
pub type Nanos = u64;

/// Whose record it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    /// What tells the ranks of one job from those of another.
    pub job: u64,
    /// The rank, among all the job's processes.
    pub rank: u32,
    /// How many of those there are.
    pub ranks: u32,
    /// The host that it runs on, or pretends to.
    pub host: u32,
    /// Whether the job has more ranks than cores.
    pub is_crowded: bool,
    /// Who handles what arrives.
    pub progress: Progress,
    /// What carries packets between hosts.
    pub packet_verb: Verb,
}

/// The values of `FARSIDE_PROGRESS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    /// Only the application, while it waits or tests.
    Poll,
    /// That too, and a thread that a peer wakes when an urgent packet goes unanswered.
    Hybrid {
        /// How long a peer with a core of its own waits before it does.
        nudge_after: Nanos,
        /// How long it waits for anything but an active message, if it has done so `lately`.
        patience: Nanos,
        /// How long after one wake that lasts.
        lately: Nanos,
        /// How long the thread polls before it sleeps again.
        spin: Nanos,
    },
    /// Only a thread, which completion events wake.
    Thread,
}

/// A stretch of the application's time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Time {
    /// By the clock.
    pub wall: Nanos,
    /// The part of it that another machine or fabric would not repeat: waiting for a core, the
    /// device's own work, steps, and recording.
    pub excluded: Nanos,
}

/// Something that a step, or the application, cannot go on without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Cause {
    /// The application has passed so many [`Event::Mark`]s.
    Mark(u64),
    /// This step of the rank's is done. Steps count from 0.
    Step(u64),
    /// A packet has arrived. Exactly one step names each.
    Packet {
        /// Its sender.
        from: u32,
        /// Its place among that rank's packets to this one, from 1.
        number: u64,
    },
    /// An operation has completed. One step names each transfer, and only the application a ticket.
    Completion(Completion),
}

/// Names an operation's completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Completion {
    /// That of a rendezvous' READ or WRITE, by its place among the rank's.
    Transfer(u64),
    /// That of a one-sided operation, and of all those before it on its link.
    Ticket {
        /// The link.
        link: u32,
        /// Its place there, from 1.
        number: u64,
    },
}

/// Which side of a message is to blame if the application waits for a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Awaited {
    /// The one that sends.
    Sender,
    /// The one that receives, or the target of a one-sided operation.
    Receiver,
}

/// What a packet is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// A tagged message, or the first piece of one.
    Eager,
    /// The same of an active message.
    Active,
    /// A later piece of any message.
    More,
    /// A message whose payload waits at the sender.
    Offer,
    /// A step of a rendezvous that the peer must take even while it computes.
    Urgent,
    /// Anything else.
    Notice,
}

impl Purpose {
    /// Whether its sender has the peer's progress thread woken for it.
    pub fn is_urgent(self) -> bool {
        matches!(self, Self::Active | Self::Offer | Self::Urgent)
    }

    /// Whether it is the first packet of a message.
    pub fn starts_message(self) -> bool {
        matches!(self, Self::Eager | Self::Active | Self::Offer)
    }

    /// Whether its bytes are a message's.
    pub fn has_payload(self) -> bool {
        matches!(self, Self::Eager | Self::Active | Self::More)
    }
}

/// A WRITE, READ or atomic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    /// Whose memory it reaches.
    pub peer: u32,
    /// Whether it goes through the card, which one to a rank of this host may too.
    pub uses_card: bool,
    /// Its kind.
    pub verb: Verb,
    /// Its bytes.
    pub len: u64,
    /// How many work requests it is cut into.
    pub requests: u64,
}

/// Something that is asked of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// Sends a packet of the eager mapping's.
    Packet {
        /// Its receiver.
        to: u32,
        /// As in [`Cause::Packet`].
        number: u64,
        /// What it is for.
        purpose: Purpose,
        /// Its bytes, without the header.
        len: u64,
    },
    /// Starts an operation.
    Operation(Operation, Completion),
    /// Registers memory with the card.
    Register {
        /// Its bytes.
        len: u64,
        /// How long that took here.
        wall: Nanos,
    },
}

/// What the library does once all of some causes have come about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// The causes.
    pub after: SmallVec<[Cause; 2]>,
    /// The processor's time, without the device's own work.
    pub work: Nanos,
    /// What it then asks of the device.
    pub actions: SmallVec<[Action; 1]>,
}

/// What makes a record less true of another fabric.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// Receives and probes from `MPI_ANY_SOURCE`.
    pub wildcards: u64,
    /// How often a window's lock was found taken.
    pub contended_locks: u64,
    /// Whether several threads were in MPI at once.
    pub has_threads: bool,
}

/// An entry of a record. All but `Name`, `Step` and `End` are the application's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// `MPI_Init` returns, so long after 1970.
    Begin(Nanos),
    /// Gives the next number, from 0, to an MPI function.
    Name(String),
    /// The program computes, or within a call the library works.
    Run(Time),
    /// A call of the function with this number starts.
    Enter(u32),
    /// It returns.
    Leave,
    /// A point that steps may name.
    Mark,
    /// It asks something of the device.
    Act(Action),
    /// It waits until something has come about.
    Wait {
        /// For what.
        cause: Cause,
        /// For whom.
        awaited: Awaited,
        /// How long it did here.
        wall: Nanos,
    },
    /// It waited so long for room to send or for a lock, which a prediction leaves out.
    Stall(Nanos),
    /// It makes one round of progress, which took so long here.
    Poll(Nanos),
    /// It tests again and again, finds nothing, and does next to nothing between.
    Spin {
        /// The function that it calls.
        name: u32,
        /// How often.
        calls: u64,
        /// For how long.
        wall: Nanos,
    },
    /// Calls of a function that were too brief to time, and whose time is part of the computation.
    Untimed {
        /// The function.
        name: u32,
        /// How many there were in the whole run.
        calls: u64,
        /// Their time, by a sample.
        wall: Nanos,
    },
    /// One-sided operations by loads or stores on a peer's window, whose time is part of their calls.
    Mapped {
        /// The peer, which may be the rank itself.
        peer: u32,
        /// Whether the bytes came from there.
        are_loads: bool,
        /// How many there were in the whole run.
        operations: u64,
        /// Their bytes.
        bytes: u64,
    },
    /// It calls `MPI_Finalize`, and from now on only serves its peers.
    Finalize,
    /// The rank's next step.
    Step(Step),
    /// The last entry.
    End(Summary),
}
