//! The ways in which a build finds Farside's MPI, from a tree that has been moved.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use testkit::{Run, dist, scratch, shell};

use crate::{Program, SECONDS, all_passed, source};

/// A copy of `target/dist`, called `name`, in `folder`.
pub fn copy_dist(folder: &Path, name: &str) -> PathBuf {
    let copy = folder.join(name);
    let mut cp = Command::new("cp");
    cp.arg("--archive")
        .args([&dist(), &copy])
        .succeeds_within(SECONDS);
    copy
}

/// With no launcher and no library path, a program is a job of one rank.
fn runs_alone(program: &Path) {
    let mut command = Command::new(program);
    all_passed(
        &command
            .env_remove("LD_LIBRARY_PATH")
            .succeeds_within(SECONDS),
        1,
    );
}

#[test]
#[ignore = "needs `cargo xtask dist` and g++"]
fn the_command_that_a_wrapper_shows_builds_a_program() {
    let folder = scratch();
    let tree = copy_dist(folder.path(), "my $tools");
    for (wrapper, standard) in [("bin/mpicc", "-std=c99"), ("bin/mpicxx", "-std=c++11")] {
        let mut show = Command::new(tree.join(wrapper));
        show.args([
            "-show",
            standard,
            "-pedantic",
            "-Wall",
            "-Wextra",
            "-Werror",
        ]);
        let shown = show.arg(source("job.c")).succeeds_within(SECONDS).stdout;
        runs_alone(&Program::build(&mut shell(&format!(r#"{} "$@""#, shown.trim()))).path);
    }
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn mpicc_answers_the_queries_of_build_scripts() {
    let ask = |flags: &str| {
        let mut mpicc = Command::new(dist().join("bin/mpicc"));
        mpicc.env_remove("MPICH_CC").args(flags.split(' '));
        mpicc.succeeds_within(SECONDS).stdout
    };
    let (compile, link) = (ask("-show-compile-info"), ask("-show-link-info"));
    assert!(compile.starts_with("-I") && !compile.contains(" -l"));
    assert!(link.starts_with("-L") && link.ends_with(" -lmpi\n"));
    let whole = format!("{} {link}", compile.trim());
    for flag in ["-show", "-compile-info", "-link-info", "-link_info"] {
        assert_eq!(ask(flag), format!("cc {whole}"));
    }
    assert_eq!(ask("-cc=clang -show"), format!("clang {whole}"));
    assert_eq!(ask("-nativelinking -show"), format!("cc {compile}"));
    assert!(ask("-cc=echo -c a.c").ends_with("/include -c a.c\n"));
    assert!(ask("-v").starts_with("mpicc for farside "));
    assert!(ask("-help").contains("-link-info"));
}

#[test]
#[ignore = "needs `cargo xtask dist` and pkg-config"]
fn pkg_config_gives_the_flags() {
    let folder = scratch();
    let mut build = shell(r#"cc "$@" $(pkg-config --cflags --libs farside-mpi)"#);
    build.env(
        "PKG_CONFIG_PATH",
        copy_dist(folder.path(), "moved").join("lib/pkgconfig"),
    );
    runs_alone(&Program::build(build.arg(source("job.c"))).path);
}

#[test]
#[ignore = "needs `cargo xtask dist` and cmake"]
fn cmake_finds_the_library_and_the_launcher() {
    let folder = scratch();
    let tree = copy_dist(folder.path(), "my tools");
    shell(r#"cmake -S "$1" -B . -DMPI_HOME="$2"; cmake --build ."#)
        .args([&source(""), &tree])
        .current_dir(&folder)
        .succeeds_within(SECONDS);
    let launcher = fs::read_to_string(folder.path().join("launcher")).unwrap();
    assert_eq!(Path::new(&launcher), tree.join("bin/mpiexec"));
    let mut job = Command::new(launcher);
    job.args(["-n", "2"]).arg(folder.path().join("job"));
    all_passed(&job.succeeds_within(SECONDS), 2);
}
