//! The same tests on SoftRoCE and Soft-iWARP, under every mapping that each supports.
//!
//! To run others there, set `FARSIDE_DEVICE` for the test binary under `cargo xtask vm`.

use testkit::Run;

/// Run on both devices.
const TESTS: &str = "messages_of_every_size what_is_put_can_be_got a_mapping_starts_or";

/// The delay keeps Soft-iWARP's bytes in TCP's hands after their requests have completed, as a real
/// network would.
#[test]
#[ignore = "boots a guest"]
fn every_mapping_that_the_guest_supports_works() {
    let script = format!(
        r#"FARSIDE_DEVICE=rxe0 "$1" {TESTS} more_atomics_than_a_queue
           tc qdisc add dev lo root netem delay 1ms
           FARSIDE_DEVICE=siw0 "$1" {TESTS}"#
    );
    let mut guest = testkit::guest(&script);
    guest.arg(std::env::current_exe().unwrap());
    guest.succeeds_within(600).says("4 passed").says("3 passed");
}

/// Runs the tests of this binary that `filter` selects, on hosts of two ranks that `rxe0` joins.
fn passes_on_hosts_of_two_ranks(filter: &str, seconds: u64) {
    let script = format!(
        r#"FARSIDE_DEVICE=rxe0,soft0 FARSIDE_RANKS_PER_HOST=2 \
           "$1" {filter} --skip under_a_model --skip every_card"#
    );
    let mut guest = testkit::guest(&script);
    let finished = (guest.arg(std::env::current_exe().unwrap())).succeeds_within(seconds);
    assert!(!finished.stdout.contains(" 0 passed"), "{finished}");
}

#[test]
#[ignore = "boots a guest"]
fn a_job_that_mixes_the_card_with_shared_memory_passes_a_sample() {
    passes_on_hosts_of_two_ranks("a_split_orders an_intercommunicator_can", 600);
}

#[test]
#[ignore = "is long, and boots a guest"]
fn mixed_in_full() {
    passes_on_hosts_of_two_ranks("tests::collectives tests::comm tests::point", 3600);
}
