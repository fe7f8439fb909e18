//! Cargo's view of the last commit: installing the command, and depending on the libraries.

use std::fs;
use std::process::Command;

use testkit::{Confined, Run, repository, scratch};

const SECONDS: u64 = 1800;

fn url() -> String {
    format!("file://{}", repository().display())
}

#[test]
#[ignore = "needs root, and builds everything again; `cargo xtask ci from-git`"]
fn cargo_install_gives_a_working_command() {
    let prefix = scratch();
    Command::new(env!("CARGO"))
        .args(["install", "--locked", "--git", &url(), "farside", "--root"])
        .arg(prefix.path())
        .current_dir(&prefix)
        .succeeds_within(SECONDS);

    let container = Confined::start();
    let farside = container.share(prefix.path().join("bin")).join("farside");
    let run = |arguments: &str| {
        let mut command = container.command(&farside);
        command.args(arguments.split(' ')).finishes_within(SECONDS)
    };
    for (arguments, expected) in [
        ("devices", "soft0"),
        ("doctor", "cargo xtask dist"),
        ("mpirun -n 2 echo hello", "hello\nhello"),
        ("eval --quick --out report", "index.html"),
    ] {
        assert!(
            run(arguments).says(expected).status.success(),
            "{arguments}"
        );
    }
    let without_libraries = run("run -- ibv_devices");
    assert!(!without_libraries.says("cargo xtask dist").status.success());
}

#[test]
#[ignore = "builds the libraries again; `cargo xtask ci from-git`"]
fn an_outside_project_can_depend_on_the_libraries() {
    let project = scratch();
    let (folder, url) = (project.path(), url());
    let manifest = format!(
        r#"[package]
           name = "outside"
           edition = "2024"

           [lib]
           path = "lib.rs"

           [dependencies]
           farside-verbs = {{ git = "{url}" }}
           mpi-shim = {{ git = "{url}" }}"#
    );
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    fs::write(folder.join("lib.rs"), include_str!("outside/lib.rs")).unwrap();
    Command::new(env!("CARGO"))
        .args(["test", "--lib"])
        .current_dir(folder)
        .succeeds_within(SECONDS)
        .says("1 passed");
}
