//! The settings whose value is one of a few words.

use crate::value::{Value, means, one_of};

/// Declares an enum with its spellings. The first variant is the default, which `auto` also means.
macro_rules! choices {
    ($(#[$doc:meta])* $name:ident {
        $(#[$first_doc:meta])* $first:ident = $first_word:literal,
        $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $(#[$first_doc])*
            #[default]
            $first,
            $($(#[$variant_doc])* $variant,)*
        }

        impl $name {
            /// Every value, the default first.
            pub const ALL: &'static [Self] = &[Self::$first, $(Self::$variant),*];

            /// The word that selects this value.
            pub fn as_str(self) -> &'static str {
                Self::CHOICES[self as usize]
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl Value for $name {
            const CHOICES: &'static [&'static str] = &[$first_word, $($word),*];

            fn parse(text: &str) -> Result<Self, String> {
                let found = Self::ALL.iter().find(|value| means(text, value.as_str()));
                let default = means(text, "auto").then(Self::default);
                found.copied().or(default).ok_or_else(|| one_of(Self::CHOICES))
            }
        }
    };
}

choices! {
    /// What carries the software device's packets.
    Link {
        /// Shared memory where the peer is reachable by it, else TCP.
        Auto = "auto",
        /// Shared memory only.
        Shm = "shm",
        /// TCP only.
        Tcp = "tcp",
        /// RoCEv2 over UDP, which cards and SoftRoCE speak. It has no connection manager.
        Roce = "roce",
    }
}

choices! {
    /// How the `tcp` link reaches its sockets.
    Io {
        /// io_uring where the kernel allows it, else plain socket calls.
        Auto = "auto",
        /// io_uring, or an error.
        Uring = "uring",
        /// Plain socket calls.
        Sockets = "sockets",
    }
}

choices! {
    /// How MPI carries small messages.
    Eager {
        /// The fastest that the device supports.
        Auto = "auto",
        /// SEND and RECV with credits.
        Send = "send",
        /// RDMA WRITE into a polled ring.
        Write = "write",
        /// A reliable protocol over one UD queue pair.
        Datagram = "datagram",
    }
}

choices! {
    /// How MPI carries large messages.
    Rendezvous {
        /// The fastest that the device supports.
        Auto = "auto",
        /// The receiver pulls with RDMA READ.
        Read = "read",
        /// The sender pushes with RDMA WRITE after clear-to-send.
        Write = "write",
        /// Pipelined segments through registered buffers.
        Copy = "copy",
    }
}

choices! {
    /// How MPI carries one-sided operations.
    Rma {
        /// The fastest that the device supports.
        Auto = "auto",
        /// Loads, stores and CPU atomics where the origin has mapped the memory; else as `native`.
        Shared = "shared",
        /// RDMA WRITE, READ and atomics.
        Native = "native",
        /// Active messages run by the target.
        Message = "message",
        /// Extra ranks, hidden from the application, serve window memory.
        Server = "server",
    }
}

choices! {
    /// When MPI makes progress.
    Progress {
        /// Polling inside MPI calls, and a thread while the application computes.
        Hybrid = "hybrid",
        /// Only inside MPI calls.
        Poll = "poll",
        /// On a thread woken by completion events.
        Thread = "thread",
    }
}

choices! {
    /// How long MPI keeps the registration of a large message's buffer.
    Registration {
        /// On a card it is kept once the buffer comes again; where it cannot be, a message is copied
        /// if that costs less than registering.
        Auto = "auto",
        /// Each message registers its buffer.
        Each = "each",
        /// It is kept from the first message on, on any device, or else start-up fails.
        Cache = "cache",
    }
}
