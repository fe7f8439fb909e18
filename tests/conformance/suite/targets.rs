//! Runs all the cases again on each other device and link. By themselves they run on `soft0` over
//! shared memory, or on what the `FARSIDE_*` variables choose.

use std::env;
use std::process::Command;

use testkit::{Run, farside, guest};

use crate::subject::VARIANT;

const CASES: &str = "cases::";
const SECONDS: u64 = 900;

/// Runs the cases through `launcher`, a command that runs its arguments. Each case checks that it
/// is on `device`, and this checks that each of them ran.
fn passes_through(launcher: &mut Command, device: &str, variables: &[&str]) {
    let suite = env::current_exe().unwrap();
    let mut list = Command::new(&suite);
    let list = list.args([CASES, "--list"]).succeeds_within(SECONDS).stdout;
    let count = list.matches(": test").count();
    launcher
        .args(["env", &format!("FARSIDE_DEVICE={device}")])
        .args(variables)
        .arg(suite)
        // Much of a case's time is a pause in which nothing more may happen.
        .args([CASES, "--test-threads=4"])
        .succeeds_within(SECONDS)
        .says(&format!(" {count} passed; 0 failed; 0 ignored"));
}

fn passes_on_soft0(variables: &[&str]) {
    passes_through(&mut Command::new("env"), "soft0", variables);
}

fn passes_in_the_guest(device: &str) {
    passes_through(&mut guest(r#"exec "$@""#), device, &[]);
}

#[test]
fn soft0_over_shm_with_heap_memory() {
    passes_on_soft0(&["FARSIDE_LINK=shm", &format!("{VARIANT}=heap")]);
}

#[test]
fn soft0_within_one_open_device() {
    passes_on_soft0(&[&format!("{VARIANT}=one-device")]);
}

#[test]
fn soft0_over_tcp() {
    passes_on_soft0(&["FARSIDE_LINK=tcp"]);
}

#[test]
fn soft0_over_tcp_without_io_uring() {
    passes_on_soft0(&["FARSIDE_LINK=tcp", "FARSIDE_IO=sockets"]);
}

/// A report would give the cases' process another exit status.
#[test]
#[ignore = "is long"]
fn checked_in_full() {
    passes_on_soft0(&["FARSIDE_CHECK=on"]);
    passes_on_soft0(&["FARSIDE_CHECK=on", "FARSIDE_CARD=chelsio-t6"]);
}

/// The two ends of what cards do. The step `cards` runs the others.
#[test]
fn soft0_as_connectx6_ib() {
    passes_on_soft0(&["FARSIDE_CARD=connectx6-ib"]);
}

#[test]
fn soft0_as_chelsio_t6() {
    passes_on_soft0(&["FARSIDE_CARD=chelsio-t6"]);
}

#[test]
fn soft0_as_the_guests_siw0() {
    let file = concat!("FARSIDE_CARD=", env!("CARGO_MANIFEST_DIR"), "/siw0.toml");
    passes_on_soft0(&[file]);
}

/// Each card over both links, and through the hardware back end, as a real one would be reached.
mod every_card {
    use super::*;

    fn passes_as(card: &str) {
        let (card, variant) = (format!("FARSIDE_CARD={card}"), format!("{VARIANT}=drop-in"));
        passes_on_soft0(&[&card]);
        passes_on_soft0(&[&card, "FARSIDE_LINK=tcp"]);
        passes_through(farside().args(["run", "--"]), "soft0", &[&card, &variant]);
    }

    macro_rules! tests {
        ($($name:ident: $card:literal,)*) => {$(
            #[test]
            #[ignore = "is long, and needs `cargo xtask dist`"]
            fn $name() {
                passes_as($card);
            }
        )*};
    }

    tests! {
        connectx6_ib: "connectx6-ib",
        connectx6_roce: "connectx6-roce",
        e810_iwarp: "e810-iwarp",
        chelsio_t6: "chelsio-t6",
        broadcom_roce: "broadcom-roce",
    }
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn soft0_through_the_drop_in_libibverbs() {
    let variant = format!("{VARIANT}=drop-in");
    passes_through(farside().args(["run", "--"]), "soft0", &[&variant]);
}

#[test]
#[ignore = "needs QEMU"]
fn guest_rxe0() {
    passes_in_the_guest("rxe0");
}

#[test]
#[ignore = "needs QEMU"]
fn guest_siw0() {
    passes_in_the_guest("siw0");
}

#[cfg(feature = "rdma-sys")]
#[test]
#[ignore = "needs QEMU"]
fn guest_rxe0_linked_through_rdma_sys() {
    let mut libraries = Command::new("ldd");
    let libraries = libraries.arg(env::current_exe().unwrap());
    libraries.succeeds_within(SECONDS).says("libibverbs.so.1");
    passes_in_the_guest("rxe0");
}
