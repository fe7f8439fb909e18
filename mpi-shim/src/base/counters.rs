//! What a rank has asked of its device.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What one rank has done since it started.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Counters {
            $($(#[$doc])* pub $name: u64,)*
            /// Messages sent and one-sided operations issued, by size: entry 0 counts empty ones,
            /// and entry `i` those of 2<sup>`i` − 1</sup> to 2<sup>`i`</sup> − 1 bytes.
            pub message_sizes: [u64; 65],
            /// Those of them that were no message: WRITEs, READs, atomics, and loads and stores.
            pub one_sided_sizes: [u64; 65],
        }

        impl Default for Counters {
            fn default() -> Self {
                Self { $($name: 0,)* message_sizes: [0; 65], one_sided_sizes: [0; 65] }
            }
        }

        impl Counters {
            /// Each counter with its name, the histograms aside.
            pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($name), self.$name),)*].into_iter()
            }

            /// What has been counted since `earlier`.
            #[must_use]
            pub fn since(&self, earlier: &Self) -> Self {
                let less = |now: [u64; 65], then: [u64; 65]| {
                    std::array::from_fn(|i| now[i].saturating_sub(then[i]))
                };
                Self {
                    $($name: self.$name.saturating_sub(earlier.$name),)*
                    message_sizes: less(self.message_sizes, earlier.message_sizes),
                    one_sided_sizes: less(self.one_sided_sizes, earlier.one_sided_sizes),
                }
            }
        }
    };
}

counters! {
    /// Tagged messages sent with their payload, those of collectives included.
    eager_messages,
    /// Tagged messages whose payload waited for the receiver.
    rendezvous_messages,
    /// Active messages sent.
    active_messages,
    /// Payload bytes of tagged and active messages sent, and of one-sided operations issued.
    payload_bytes,
    /// Messages that arrived before their receive.
    unexpected_messages,
    /// The most payload bytes that waited for their receives at one time.
    unexpected_peak_bytes,
    /// SENDs posted on connected queue pairs.
    sends,
    /// RDMA WRITEs posted.
    writes,
    /// RDMA READs posted.
    reads,
    /// Atomic requests posted.
    atomics,
    /// SENDs posted on the datagram queue pair.
    datagrams,
    /// Datagrams that were sent again.
    retransmissions,
    /// Bytes that work requests carried, headers included.
    wire_bytes,
    /// Times that this rank asked a peer, or its device, for an answer that an operation needed.
    round_trips,
    /// Copies of payload by this rank's CPU, outside the device.
    copies,
    /// Bytes in those copies.
    copied_bytes,
    /// Memory registrations.
    registrations,
    /// Bytes in those registrations.
    registered_bytes,
    /// Queue pairs in use.
    queue_pairs,
    /// Bytes of registered memory allocated for packets.
    buffer_bytes,
    /// Packets that waited for a credit or for room in a queue.
    stalls,
    /// One-sided MPI operations done by loads and stores, on this rank's own part too. Threads that
    /// do them at the same moment may be counted as one.
    rma_shared,
    /// One-sided MPI operations carried by WRITE, READ and atomics.
    rma_native,
    /// One-sided MPI operations carried by active messages to their target.
    rma_message,
    /// One-sided MPI operations carried by active messages to a server.
    rma_server,
    /// Times that the progress thread found work.
    background_wakeups,
    /// Nanoseconds that the application spent waiting or testing in MPI; counted only under the `stats` setting.
    mpi_nanoseconds,
    /// Nanoseconds since start-up.
    wall_nanoseconds,
    /// Nanoseconds from the end of start-up to the call that finalizes; 0 until then.
    application_nanoseconds,
}

impl Counters {
    /// Work requests posted to send queues.
    pub fn wire_messages(&self) -> u64 {
        self.sends + self.writes + self.reads + self.atomics + self.datagrams
    }

    /// Counts a message or one-sided operation of `len` bytes.
    #[inline]
    pub(crate) fn count_payload(&mut self, len: usize) {
        self.payload_bytes += len as u64;
        self.message_sizes[bucket(len)] += 1;
    }

    /// Counts a WRITE, READ or atomic of `len` bytes that a one-sided operation starts.
    #[inline]
    pub(crate) fn count_one_sided(&mut self, len: usize) {
        self.count_payload(len);
        self.one_sided_sizes[bucket(len)] += 1;
    }

    /// Counts a WRITE of `len` bytes.
    #[inline]
    pub(crate) fn count_write(&mut self, len: usize) {
        self.writes += 1;
        self.wire_bytes += len as u64;
    }

    /// Counts a copy of `len` bytes of payload.
    #[inline]
    pub(crate) fn count_copy(&mut self, len: usize) {
        self.copies += u64::from(len != 0);
        self.copied_bytes += len as u64;
    }
}

/// One-sided operations by loads and stores, by size. They take no lock, and so cannot afford an
/// exact count.
pub struct SharedOperations([AtomicU64; 65]);

impl SharedOperations {
    pub fn new() -> Self {
        Self([const { AtomicU64::new(0) }; 65])
    }

    #[inline(always)]
    pub fn count(&self, len: usize) {
        let count = &self.0[bucket(len)];
        count.store(count.load(Relaxed).wrapping_add(1), Relaxed);
    }

    pub fn report(&self, counters: &mut Counters) {
        for (bucket, count) in self.0.iter().map(|it| it.load(Relaxed)).enumerate() {
            counters.rma_shared += count;
            counters.message_sizes[bucket] += count;
            counters.one_sided_sizes[bucket] += count;
        }
    }
}

/// The number of bits in `len`, which is below 2^63, with no case for 0.
#[inline(always)]
fn bucket(len: usize) -> usize {
    (len << 1 | 1).ilog2() as usize
}
