//! What is expected of `soft0` under each card model, stated apart from the models' own files.

use std::env;
use std::path::Path;

use verbs::Capability::{self, *};
use verbs::Mtu;

/// What the conformance cases need to know of a card.
pub struct Card {
    /// The built-in card's name, or the name of the file in `tests/conformance`.
    pub name: &'static str,
    pub fabric: Fabric,
    /// Its capabilities, beyond those of every card on its fabric.
    pub has: &'static [Capability],
    /// What a send, receive and shared queue hold when 16 were asked for, and a completion queue for 4.
    pub depths: [u32; 4],
    pub mtu: Mtu,
    /// Whether it takes a request in ERR.
    pub flushes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fabric {
    InfiniBand,
    Roce,
    Iwarp,
}

const CONNECTX6_ROCE: Card = Card {
    name: "connectx6-roce",
    fabric: Fabric::Roce,
    has: &[Uc, Atomics, Srq, WindowType1, WindowType2],
    depths: [16, 16, 31, 7],
    mtu: Mtu::MTU_1024,
    flushes: true,
};

const E810: Card = Card {
    name: "e810-iwarp",
    fabric: Fabric::Iwarp,
    has: &[],
    depths: [31, 31, 0, 8],
    ..CONNECTX6_ROCE
};

const CARDS: [Card; 6] = [
    Card {
        name: "connectx6-ib",
        fabric: Fabric::InfiniBand,
        has: &[Uc, Atomics, Srq, WindowType1, WindowType2, WriteInOrder],
        mtu: Mtu::MTU_4096,
        ..CONNECTX6_ROCE
    },
    CONNECTX6_ROCE,
    E810,
    Card {
        name: "chelsio-t6",
        has: &[Srq],
        depths: [16, 16, 16, 32],
        flushes: false,
        ..E810
    },
    Card {
        name: "broadcom-roce",
        has: &[Atomics, GlobalAtomics, Srq],
        depths: [31, 31, 31, 7],
        ..CONNECTX6_ROCE
    },
    // These are the figures that the cases expect of the guest's `siw0`.
    Card {
        name: "siw0.toml",
        has: &[Srq],
        depths: [16, 16, 16, 4],
        mtu: Mtu::MTU_4096,
        ..E810
    },
];

/// The card that `FARSIDE_CARD` has the device act as.
pub fn card() -> Option<&'static Card> {
    let chosen = env::var_os("FARSIDE_CARD")?;
    let is_chosen = |card: &&Card| Path::new(&chosen).ends_with(card.name);
    let card = CARDS.iter().find(is_chosen);
    Some(card.expect("the suite knows what to expect of FARSIDE_CARD"))
}

/// Whether the device acts as a card on `fabric`.
pub fn acts_on(fabric: Fabric) -> bool {
    card().is_some_and(|card| card.fabric == fabric)
}

impl Card {
    pub fn supports(&self, capability: Capability) -> bool {
        match capability {
            Ud
            | Multicast
            | ManualConnect
            | Immediate
            | RnrRetry
            | CqResize
            | WriteCompletionPlaces => self.fabric != Fabric::Iwarp,
            _ => self.has.contains(&capability),
        }
    }
}
