//! The device under test, and which of the known behaviours it is held to.

use std::io::{self, Write};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, process, thread};

use verbs::{Capability, Device, ErrorKind, Settings};

use crate::card::{Fabric, acts_on, card};

/// Chooses a way of using `soft0`: `heap`, `one-device` or `drop-in`.
pub const VARIANT: &str = "CONFORMANCE_VARIANT";

/// How long anything may take that must happen. `CONFORMANCE_SECONDS` shortens it for debugging.
pub fn patience() -> Duration {
    let seconds = env::var("CONFORMANCE_SECONDS").map_or(120, |text| text.parse().unwrap());
    Duration::from_secs(seconds)
}

thread_local! {
    /// Ends the run, with the case's name, if a call on a device never returns.
    static WATCHDOG: mpsc::Sender<()> = {
        let ((alive, watcher), case) = (mpsc::channel(), thread::current());
        thread::spawn(move || {
            if watcher.recv_timeout(5 * patience()) == Err(mpsc::RecvTimeoutError::Timeout) {
                // The harness would capture `eprintln!`, and lose it.
                let _ = writeln!(io::stderr(), "{:?} hangs", case.name());
                process::abort();
            }
        });
        alive
    };
}

/// The behaviours that differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Model {
    /// The InfiniBand specification's, as `soft0` and a strict card apply it.
    Strict,
    /// SoftRoCE's.
    Rxe,
    /// Soft-iWARP's, to which the models of iWARP cards are held too, but for [`siw_fault`].
    Siw,
}

pub fn name() -> String {
    env::var("FARSIDE_DEVICE").unwrap_or_else(|_| "soft0".into())
}

/// Whether the checker is on, which gives data only with its completion and has no direct path.
pub fn is_checked() -> bool {
    Settings::from_env().unwrap().check.is_on()
}

pub fn model() -> Model {
    match name().get(..3) {
        Some("rxe") => Model::Rxe,
        Some("siw") => Model::Siw,
        _ if acts_on(Fabric::Iwarp) => Model::Siw,
        _ => Model::Strict,
    }
}

/// What is expected of the device under test.
pub fn by_model<T>(strict: T, rxe: T, siw: T) -> T {
    match model() {
        Model::Strict => strict,
        Model::Rxe => rxe,
        Model::Siw => siw,
    }
}

/// Where Soft-iWARP's driver is at fault: what it does, and what is expected of every other device.
/// `docs/cards.md` lists these.
pub fn siw_fault<T>(driver: T, others: T) -> T {
    match name().starts_with("siw") {
        true => driver,
        false => others,
    }
}

/// Whether it is `soft0` with no card model.
pub fn is_plain_soft0() -> bool {
    name() == "soft0" && card().is_none()
}

/// What a send, receive and shared queue hold when 16 were asked for, and a completion queue for 4.
pub fn depths() -> [u32; 4] {
    let exact = [16, 16, 16, 4];
    card().map_or(by_model(exact, [31, 31, 31, 7], exact), |card| card.depths)
}

pub fn is_variant(variant: &str) -> bool {
    env::var(VARIANT).is_ok_and(|chosen| chosen == variant)
}

/// Opens it afresh, which on `soft0` is like another process doing so.
pub fn open() -> Device {
    WATCHDOG.with(|_| ());
    let mut settings = Settings::from_env().unwrap().with_device(name());
    if env::var_os("FARSIDE_LINK").is_none() {
        settings.set("link", "shm").unwrap();
    }
    let device = Device::with_settings(&settings).unwrap();
    assert_eq!(device.name(), name());
    device
}

/// The devices of A and B.
pub fn open_two() -> [Device; 2] {
    let first = open();
    let shared = is_variant("one-device").then(|| first.clone());
    [first, shared.unwrap_or_else(open)]
}

/// Whether the device is expected to have `capability`.
pub fn has(capability: Capability) -> bool {
    use Capability as C;
    if let Some(card) = card() {
        return card.supports(capability);
    }
    // libibverbs has no way to tell the features that only this has.
    let native = name() == "soft0" && !is_variant("drop-in");
    match capability {
        C::Srq => true,
        C::CheapRegistration | C::ExactPosting | C::ImplicitRegion | C::WriteInOrder => native,
        C::GlobalAtomics => name() == "soft0",
        _ => model() != Model::Siw,
    }
}

/// Whether the device is expected to lack `capability`; if so, checks that it says so.
pub fn lacks(capability: Capability) -> bool {
    if !has(capability) {
        let error = open().require(capability).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported(capability));
    }
    !has(capability)
}
