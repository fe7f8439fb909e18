//! `cargo xtask ci`: every check, in order, with the time that each took.

use std::process::Command;
use std::time::{Instant, SystemTime};

use crate::shell::{Run, cargo, command, is_root, root};
use crate::{Result, dist, layers, packages, scripts};

/// Every step that covers the workspace asks for the same features, so that they share one build.
/// `rdma-sys` is not among them: it would link every test against the system's libibverbs.
const WORKSPACE: &str = "--workspace --features farside-verbs/tokio";

type Step = (&'static str, fn() -> Result);

const STEPS: &[Step] = &[
    ("install", install),
    ("format", || cargo("fmt --all --check").run()),
    ("layers", layers::run),
    ("scripts", scripts::lint),
    ("clippy", || clippy(WORKSPACE)),
    ("doc", doc),
    ("dist", || dist::run(&[])),
    ("test", test),
    ("ignored", || {
        ignored_tests(
            "--skip guest --skip from_git --skip every_card --skip checked_in_full --skip whole_applications",
        )
    }),
    ("guest", guest),
    ("rdma-sys", rdma_sys),
    ("package", package),
];

/// Steps that run only when named, since each takes minutes.
const LONG_STEPS: &[Step] = &[
    ("applications", || ignored_tests("conda::")),
    ("cards", || ignored_tests("every_card")),
    ("checker", || ignored_tests("checked_in_full")),
    ("from-git", || ignored_tests("from_git")),
    ("guest-mixed", || ignored_tests("mixed_in_full")),
    ("guest-nwchem", || {
        ignored_tests("water_has_its_energy_on_rxe")
    }),
];

/// The crates that other projects can depend on.
const LIBRARIES: &str = "--package farside-provider --package farside-runtime --package farside-settings \
    --package farside-cards --package farside-checker --package farside-record --package farside-replay \
    --package farside-soft-rdma --package farside-verbs --package mpi-shim";

/// The names that [`run`] takes.
pub fn step_names() -> String {
    let names: Vec<_> = STEPS.iter().chain(LONG_STEPS).map(|step| step.0).collect();
    names.join(", ")
}

/// Runs the steps called `names`, or all of them. A failure does not stop the later ones.
pub fn run(names: &[&str]) -> Result {
    let find = |name: &&str| {
        let mut steps = STEPS.iter().chain(LONG_STEPS).copied();
        let step = steps.find(|step| step.0 == *name);
        step.ok_or_else(|| format!("no step is called {name:?}; there are {}", step_names()))
    };
    let steps = match names {
        [] => STEPS.to_vec(),
        _ => names
            .iter()
            .map(find)
            .collect::<std::result::Result<_, _>>()?,
    };

    let (mut summary, mut failed) = (String::new(), Vec::new());
    for (name, step) in steps {
        eprintln!("=== {name}");
        let start = Instant::now();
        let verdict = match step() {
            Ok(()) => "ok".to_owned(),
            Err(error) => {
                failed.push(name);
                format!("FAILED: {error}")
            }
        };
        let line = format!("{name:13}{:5} s  {verdict}\n", start.elapsed().as_secs());
        eprint!("=== {line}");
        summary += &line;
    }
    eprint!("\n{summary}");
    match failed[..] {
        [] => Ok(()),
        _ => Err(format!(
            "repeat what failed with `cargo xtask ci {}`",
            failed.join(" ")
        )
        .into()),
    }
}

fn install() -> Result {
    packages::install(&[packages::GUEST, packages::TESTS].concat())?;
    command(root().join("tools/rxe-vm")).arg("--prepare").run()
}

/// Packs each library as for a registry, and builds it from what was packed.
fn package() -> Result {
    // Cargo would build against the copies of the same version that it unpacked from this folder before.
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
    let folder = root().join(format!("target/packing-{now}"));
    let mut package = cargo(&format!("package {LIBRARIES} --allow-dirty --target-dir"));
    package.arg(&folder).run()?;
    Ok(std::fs::remove_dir_all(folder)?)
}

fn clippy(selection: &str) -> Result {
    cargo(&format!("clippy {selection} --all-targets -- -D warnings")).run()
}

fn doc() -> Result {
    cargo(&format!("doc {WORKSPACE} --no-deps"))
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()
}

fn test() -> Result {
    cargo(&format!("test {WORKSPACE} --no-fail-fast")).run()
}

fn guest() -> Result {
    cargo(&format!("build {WORKSPACE} --examples")).run()?;
    ignored_tests("guest --skip water_has_its_energy --skip mixed_in_full")
}

fn ignored_tests(filter: &str) -> Result {
    privileged_tests(&format!("{WORKSPACE} --tests"))?
        .args(["--", "--ignored"])
        .args(filter.split(' '))
        .run()
}

/// `cargo test`, which builds as this user and runs the tests as root.
fn privileged_tests(selection: &str) -> Result<Command> {
    let mut test = cargo(&format!("test {selection} --no-fail-fast"));
    if !is_root()? {
        let path = std::env::var("PATH")?;
        let runner = format!(
            r#"["sudo", "--preserve-env", "env", {:?}]"#,
            format!("PATH={path}")
        );
        test.args(["--config", &format!("target.'cfg(all())'.runner={runner}")]);
    }
    Ok(test)
}

/// The back end linked through the `rdma-sys` crate: its layouts, and the suite on `rxe0`.
fn rdma_sys() -> Result {
    let selection = format!("{WORKSPACE} --features conformance/rdma-sys --test conformance");
    let lint = format!("clippy {selection} -- -D warnings");
    let test = format!("test {selection} -- --include-ignored rdma_sys");
    [lint, test].iter().try_for_each(|arguments| {
        // The crate's bindgen cannot read what libclang 16 and later make of the headers.
        cargo(arguments)
            .env("LIBCLANG_PATH", "/usr/lib/llvm-14/lib")
            .run()
    })
}
