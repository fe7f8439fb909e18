//! Card models: listing them, choosing one, and writing the file of a device.

use std::fs;

use cards::Card;
use testkit::{Run, scratch};

use crate::{SECONDS, farside};

#[test]
fn devices_lists_the_models_and_shows_soft0_as_the_chosen_one() {
    let listed = farside("devices --card Connectx6-IB").succeeds_within(SECONDS);
    listed.says("* soft0      1  InfiniBand  active  4096  LID 1");
    listed
        .says("* connectx6-ib")
        .says("  chelsio-t6      iWARP");
    let mut json = farside("devices --json");
    let json = json
        .env("FARSIDE_CARD", "e810-iwarp")
        .succeeds_within(SECONDS);
    let devices: Vec<serde_json::Value> = serde_json::from_str(&json.stdout).unwrap();
    let port = &devices.last().unwrap()["ports"][0];
    assert!(port["fabric"] == "iWARP" && port["address"] == "127.0.0.1");
}

#[test]
fn the_file_written_for_a_device_has_its_figures() {
    for name in cards::built_in_names() {
        let command = format!("devices --card {name} --card-file soft0");
        let written = farside(&command).succeeds_within(SECONDS).stdout;
        let (found, mut card) = (
            Card::parse(name, &written).unwrap(),
            Card::load(name).unwrap(),
        );
        // What no probe tells, as the file's head says, or what it spells out.
        card.limits.max_send_sge = None;
        let max_srq_wr = card.limits.max_srq_wr.unwrap_or(card.limits.max_qp_wr);
        card.limits.max_srq_wr = card.features.srq.then_some(max_srq_wr);
        if card.fabric == cards::Fabric::Iwarp {
            (card.features.cq_resize, card.features.write_with_imm) = (false, false);
        }
        let flushes = |card: &Card| card.behaviour.flushes_posts_in_error;
        assert_eq!(
            (flushes(&found), found.fabric),
            (flushes(&card), card.fabric)
        );
        assert_eq!((found.limits, found.features), (card.limits, card.features));
        assert_eq!((found.port, found.rounding), (card.port, card.rounding));
    }
}

#[test]
fn a_built_in_cards_file_comes_with_its_sources() {
    let file = farside("devices --card-file chelsio-t6").succeeds_within(SECONDS);
    assert_eq!(Some(&*file.stdout), Card::built_in_text("chelsio-t6"));
}

#[test]
fn a_mistake_in_a_card_file_stops_each_command_before_it_starts_anything() {
    let folder = scratch();
    let text = "format = 1\nextends = \"e810-iwarp\"\n\n[limits]\nmax_qps = 9\n";
    fs::write(folder.path().join("my.toml"), text).unwrap();
    for command in [
        "run --card my.toml -- echo started",
        "mpirun --card my.toml -n 1 echo started",
        "eval --card my.toml",
        "devices --card my.toml",
    ] {
        let mut farside = farside(command);
        let failed = farside.current_dir(&folder).finishes_within(SECONDS);
        failed.says("my.toml, line 5 (`max_qps = 9`): unknown field");
        assert!(
            !failed.status.success() && failed.stdout.is_empty(),
            "{failed}"
        );
    }
}

#[test]
fn a_card_file_is_found_by_a_program_that_changes_its_folder() {
    let folder = scratch();
    let text = "format = 1\nextends = \"connectx6-ib\"\nport.mtu = 512\n";
    fs::write(folder.path().join("my.toml"), text).unwrap();
    let mut job = farside("mpirun --card my.toml -n 1 env --chdir=/");
    job.args([env!("CARGO_BIN_EXE_farside"), "devices"]);
    let listed = job.current_dir(&folder).succeeds_within(SECONDS);
    listed.says("InfiniBand  active   512");
}
