//! Help, completions and settings.

use testkit::Run;

use crate::{SECONDS, farside};

#[test]
fn every_subcommand_has_help_with_an_example() {
    let help = farside("--help").succeeds_within(SECONDS).stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed
        .take_while(|line| !line.is_empty())
        .filter(|line| !line.starts_with("   "));
    let names: Vec<_> = names
        .filter_map(|line| line.split_whitespace().next())
        .collect();
    assert!(names.contains(&"mpirun"), "{help}");
    for name in names.into_iter().filter(|name| *name != "help") {
        let help = farside("help").arg(name).succeeds_within(SECONDS);
        help.says("Example").says(&format!("\n  farside {name}"));
        assert!(!help.stdout.contains('\u{1b}'), "{help}");
    }
    farside("--version")
        .succeeds_within(SECONDS)
        .says(env!("CARGO_PKG_VERSION"));
}

#[test]
fn bash_completes_the_values_of_a_setting() {
    let script = r#"
        source <("$1" completions bash)
        COMP_WORDS=(farside mpirun --rendezvous w) COMP_CWORD=3
        set +eu; _farside farside w --rendezvous; echo "${COMPREPLY[@]}""#;
    let completed = testkit::shell(script)
        .arg(farside("").get_program())
        .succeeds_within(SECONDS);
    assert_eq!(completed.stdout, "write\n");
}

#[test]
fn a_bad_setting_lists_the_good_values_and_starts_nothing() {
    let by_flag = farside("mpirun --eager fast echo started").finishes_within(SECONDS);
    let by_variable = farside("mpirun echo started")
        .env("FARSIDE_EAGER", "fast")
        .finishes_within(SECONDS);
    for refused in [by_flag, by_variable] {
        refused.says("auto, send, write, datagram");
        assert!(
            !refused.status.success() && refused.stdout.is_empty(),
            "{refused}"
        );
    }
}

#[test]
fn a_flag_overrides_its_variable() {
    let mut command = farside("mpirun --link tcp printenv FARSIDE_LINK");
    assert_eq!(
        command
            .env("FARSIDE_LINK", "shm")
            .succeeds_within(SECONDS)
            .stdout,
        "tcp\n"
    );
}

#[test]
fn soft0_is_listed_in_both_forms() {
    let list = |words| {
        farside(words)
            .env("FARSIDE_DEVICE", "soft0")
            .succeeds_within(SECONDS)
    };
    list("devices")
        .says("* soft0")
        .says("active  4096  127.0.0.1");
    let devices: Vec<serde_json::Value> =
        serde_json::from_str(&list("devices --json").stdout).unwrap();
    let soft0 = devices.last().unwrap();
    assert!(
        soft0["name"] == "soft0" && soft0["default"] == true && soft0["ports"][0]["mtu"] == 4096
    );
    assert!(
        soft0["capabilities"]
            .as_array()
            .unwrap()
            .contains(&"Atomics".into())
    );
}

#[test]
fn the_first_of_a_list_of_devices_is_the_default() {
    farside("devices")
        .env("FARSIDE_DEVICE", "soft0,absent0")
        .succeeds_within(SECONDS)
        .says("* soft0");
}

#[test]
fn flags_take_everyday_spellings() {
    farside("doctor --device soft0 --link TCP --addr localhost --eager-limit 64k --progress auto")
        .succeeds_within(SECONDS)
        .says("serves every peer");
}
