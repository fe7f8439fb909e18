//! The same tests on SoftRoCE and Soft-iWARP, under every mapping that each supports.

use testkit::Run;

use super::DEVICE;

/// Run on both devices.
const TESTS: &str = "messages_of_every_size active_messages_run_in_order what_is_put_can_be_got \
    a_large_send_finishes ranks_that_all_call_each_other a_mapping_starts_or";

#[test]
#[ignore = "boots a guest"]
fn every_mapping_that_the_guest_supports_works() {
    let script = format!(
        r#"{DEVICE}=rxe0 "$1" {TESTS} more_atomics
           {DEVICE}=siw0 "$1" {TESTS}"#
    );
    let output = testkit::guest(&script)
        .arg(std::env::current_exe().unwrap())
        .succeeds_within(600)
        .stdout;
    assert!(
        output.contains("7 passed") && output.contains("6 passed"),
        "{output}"
    );
}
