//! The same tests on SoftRoCE and Soft-iWARP, under every mapping that each supports.
//!
//! To run others there, set `FARSIDE_DEVICE` for the test binary under `cargo xtask vm`.

use testkit::Run;

/// Run on both devices.
const TESTS: &str = "messages_of_every_size what_is_put_can_be_got a_mapping_starts_or";

#[test]
#[ignore = "boots a guest"]
fn every_mapping_that_the_guest_supports_works() {
    let script = format!(
        r#"FARSIDE_DEVICE=rxe0 "$1" {TESTS} more_atomics_than_a_queue
           FARSIDE_DEVICE=siw0 "$1" {TESTS}"#
    );
    let mut guest = testkit::guest(&script);
    guest.arg(std::env::current_exe().unwrap());
    guest.succeeds_within(600).says("4 passed").says("3 passed");
}
