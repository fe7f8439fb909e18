//! Each misuse in `misuse.rs` is refused by the compiler, on its line and for its reason.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use testkit::Run;

/// The latest build of the library, which is at least as new as this test.
fn library(dependencies: &Path) -> PathBuf {
    let files = fs::read_dir(dependencies)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let builds = files.filter(|path| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.starts_with("libverbs-") && name.ends_with(".rlib")
    });
    builds
        .max_by_key(|path| path.metadata().unwrap().modified().unwrap())
        .unwrap()
}

#[test]
fn misuse_does_not_compile() {
    let (test, output) = (env::current_exe().unwrap(), testkit::scratch());
    let dependencies = test.parent().unwrap();
    let compiled = Command::new(Path::new(env!("CARGO")).with_file_name("rustc"))
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/api"))
        .args([
            "misuse.rs",
            "--edition=2024",
            "--crate-type=lib",
            "--emit=metadata",
        ])
        .args(["--error-format=short", "--allow=warnings", "--out-dir"])
        .arg(output.path())
        .arg(format!("-Ldependency={}", dependencies.display()))
        .arg(format!(
            "--extern=verbs={}",
            library(dependencies).display()
        ))
        .finishes_within(120);

    let reported = compiled.stderr.lines().filter_map(|line| {
        let (number, rest) = line.strip_prefix("misuse.rs:")?.split_once(':')?;
        let code = rest
            .split_once("error[")
            .and_then(|(_, code)| code.get(..5));
        Some((number.parse().unwrap(), code.unwrap_or("other")))
    });
    let lines = (1..).zip(include_str!("misuse.rs").lines());
    let marked =
        lines.filter_map(|(number, line)| Some((number, line.split_once("// fails: ")?.1)));
    let marked: BTreeSet<(usize, _)> = marked.collect();
    assert!(!marked.is_empty());
    assert_eq!(reported.collect::<BTreeSet<_>>(), marked, "{compiled}");
}

#[test]
fn every_handle_can_be_shared_between_threads() {
    use verbs::*;
    fn shared<T: Send + Sync>() {}
    shared::<(
        Device,
        ProtectionDomain,
        CompletionQueue,
        CompletionChannel,
        SharedReceiveQueue,
    )>();
    shared::<(
        QueuePair<Rc>,
        QueuePair<Uc>,
        QueuePair<Ud>,
        AddressHandle,
        Window,
        raw::Region,
    )>();
    shared::<(
        Memory,
        Completion,
        Error,
        Refused,
        Peer,
        QpOptions,
        Scope<'_>,
    )>();
    shared::<(
        cm::Channel,
        cm::Endpoint,
        cm::Listener,
        cm::Incoming,
        cm::Connection,
    )>();
    fn moved<T: Send>() {}
    moved::<Request<'_, Ud>>();
}
